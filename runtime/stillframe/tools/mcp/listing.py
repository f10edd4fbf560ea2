"""From what a server lists to what a model is offered. No I/O."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from stillframe_actors.values.events import Notice
from stillframe_actors.values.snapshot import ToolSpec
from stillframe_actors.values.text import clean, digest, shorten

from .. import former
from ..coercion import coerce
from ..schema import Schema, encode
from .config import ServerConfig, notice
from .mending import mend, with_plain_names

MAX_TOOLS = 1000
DESCRIPTION_CHARS = 10_000
SCHEMA_CHARS = 100_000

_NAME_CHARS = 64  # the most that every provider takes


class Listed(Struct, frozen=True):
    """A tool as its server describes it."""

    name: str
    description: str
    schema: Any  # as it came, well formed or not
    read_only: bool


class Offer(Struct, frozen=True):
    spec: ToolSpec
    former_spec: ToolSpec
    schema: Schema  # of `spec`
    remote_name: str
    renamed: dict[str, str]  # the server's name for each argument that the model knows by another
    read_only: bool

    def remote_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Put the model's arguments in the form that the server expects."""
        return {self.renamed.get(name, name): value for name, value in coerce(arguments, self.schema).items()}


def prefix(server: str) -> str:
    """Make the start of a server's tool names. No prefix starts another, so a frozen tool's name says whose it is."""
    return f"mcp__{_fit(server, re.sub(r'[^a-zA-Z0-9-]+', '_', server).strip('_'), 24)}__"


def offers(config: ServerConfig, listed: list[Listed]) -> tuple[dict[str, Offer], tuple[Notice, ...]]:
    """Choose and mend the tools to offer, by the name that the model sees and in an order of our own."""
    found, start = {}, prefix(config.name)
    problems = [
        f"tools.{key} names {pattern!r}, but there is no such tool"
        for key, patterns in (("include", config.include), ("exclude", config.exclude))
        for pattern in patterns
        if not any(fnmatchcase(tool.name, pattern) for tool in listed)
    ]
    for tool in sorted(listed, key=lambda tool: tool.name):
        if not _matches(tool.name, config.include or ("*",)) or _matches(tool.name, config.exclude):
            continue
        name = start + _fit(tool.name, re.sub(r"[^a-zA-Z0-9_-]", "_", tool.name), _NAME_CHARS - len(start))
        try:
            schema, renamed = with_plain_names(mend(tool.schema))
            if len(parameters := clean(encode(schema))) > SCHEMA_CHARS:
                raise ValueError(f"its schema is over {SCHEMA_CHARS:,} characters")
            before = clean(former.encode(tool.schema or {}))
        except (ValueError, RecursionError) as error:
            problems.append(f"{name} is left out: {error}")
            continue
        if len(tool.description) > DESCRIPTION_CHARS:
            problems.append(f"the description of {name} was cut to {DESCRIPTION_CHARS:,} characters")
        description = clean(shorten(tool.description, DESCRIPTION_CHARS, "this description")).strip()
        specs = ToolSpec(name, description, parameters), ToolSpec(name, description, before)
        found[name] = Offer(*specs, schema, tool.name, renamed, tool.read_only)
    return found, tuple(notice(config.name, problem) for problem in problems)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _fit(name: str, safe: str, room: int) -> str:
    """Fit a name into `room`. One that has to change gets a digest, to keep it apart from others that changed alike."""
    return name if safe == name and len(name) <= room else f"{safe[: room - 7]}-{digest(clean(name))[:6]}"
