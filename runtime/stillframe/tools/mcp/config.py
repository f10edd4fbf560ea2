"""Reading `mcp_servers`. A bad entry is named in a notice, and the others still load."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from os.path import expanduser
from typing import Any

import msgspec
from msgspec import Struct

from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import Seconds

from ...config.invalid import locate
from ...config.variables import VARIABLE

MAX_SERVERS = 32

# Other clients' keys, which change nothing that matters here.
_IGNORED = ("description", "sampling", "supports_parallel_tool_calls", "resources", "prompts")
_HTTP = ("http", "streamable-http", "streamable_http", "streamablehttp")
_SWITCH = {"yes": True, "on": True, "no": False, "off": False}

_Word = str | int | bool  # not float: YAML has already turned 3.10 into 3.1


class _Filter(Struct):
    include: str | list[str] = []
    exclude: str | list[str] = []


class _Entry(Struct):
    command: str = ""
    args: list[Any] = []
    env: dict[str, Any] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, Any] = {}
    type: str = ""
    transport: str = ""
    auth: str = ""
    timeout: Seconds | None = None
    connect_timeout: Seconds = 30
    tools: _Filter = msgspec.field(default_factory=_Filter)


class ServerConfig(Struct, frozen=True):
    """One server's checked entry. Profiles whose entries are equal share one connection."""

    name: str
    command: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    cwd: str
    url: str
    headers: tuple[tuple[str, str], ...]
    timeout: float | None
    connect_timeout: float
    include: tuple[str, ...]
    exclude: tuple[str, ...]

    def __repr__(self) -> str:  # any other field can hold a key
        return f"ServerConfig({self.name!r})"


def notice(server: str, message: str) -> Notice:
    return Notice(f"mcp:{server}", f"mcp_servers.{server}: {message}")


def parse(entries: Mapping[str, Mapping[str, Any]]) -> tuple[list[ServerConfig], list[Notice]]:
    configs: list[ServerConfig] = []
    notices: list[Notice] = []
    for name, given in entries.items():
        values = _without_nulls(given)
        try:
            if not _switch(values, "enabled", True) or _switch(values, "disabled", False):
                continue
            notices += (notice(name, message) for message in _unknown_keys(values))
            if len(configs) == MAX_SERVERS:
                raise ValueError(f"a profile can have {MAX_SERVERS} servers")
            configs.append(_server(name, msgspec.convert(values, _Entry, strict=False)))
        except (msgspec.ValidationError, ValueError) as error:
            problem = ": ".join(filter(None, locate(error)))
            notices.append(notice(name, f"{problem}; the server is left out"))
    return configs, notices


def _server(name: str, entry: _Entry) -> ServerConfig:
    if bool(entry.command) == bool(entry.url):
        raise ValueError("give either command or url")
    if entry.url and not re.match(r"https?://|\$\{", entry.url):
        raise ValueError("url must start with http:// or https://")
    if (kind := entry.transport or entry.type).lower() not in ("", *(_HTTP if entry.url else ("stdio",))):
        raise ValueError(f"the transport {kind!r} is not supported: command is for stdio, and url for streamable HTTP")
    if entry.auth:
        raise ValueError("auth is not supported: put a token in headers")
    words = tuple(_word("args", word) for word in entry.args)
    return ServerConfig(
        name=name,
        command=(expanduser(_word("command", entry.command)), *words) if entry.command else (),
        env=tuple(sorted((key, _word(f"env.{key}", value)) for key, value in entry.env.items())),
        cwd=expanduser(_word("cwd", entry.cwd)),
        url=_word("url", entry.url),
        headers=tuple(sorted((key, _header(key, value)) for key, value in entry.headers.items())),
        timeout=entry.timeout,
        connect_timeout=entry.connect_timeout,
        include=_names(entry.tools.include),
        exclude=_names(entry.tools.exclude),
    )


def _word(key: str, value: object) -> str:
    if not isinstance(value, _Word):
        raise ValueError(f"{key} must be text: put it in quotes")
    if not isinstance(value, str):
        return str(value).lower()
    if unset := VARIABLE.search(value):
        raise ValueError(f"{key} needs the variable {unset[1]}, which is not set")
    return value


def _header(key: str, value: object) -> str:
    """Check a header's value, since the HTTP library's own complaint would quote it."""
    text = _word(f"headers.{key}", value).strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError(f"headers.{key} must be one line of ASCII")
    return text


def _names(given: str | list[str]) -> tuple[str, ...]:
    return tuple(given.replace(",", " ").split() if isinstance(given, str) else given)


def _switch(values: dict[str, Any], key: str, default: bool) -> bool:
    value = values.pop(key, default)
    try:
        return msgspec.convert(_SWITCH.get(str(value).lower(), value), bool, strict=False)
    except msgspec.ValidationError:
        raise ValueError(f"{key} must be true or false") from None


def _without_nulls(entry: Mapping[str, Any]) -> dict[str, Any]:
    values = {key: value for key, value in entry.items() if value is not None}
    return values | {"tools": _without_nulls(values["tools"])} if isinstance(values.get("tools"), dict) else values


def _unknown_keys(values: Mapping[str, Any]) -> Iterator[str]:
    yield from _unknown_among("", values, (*_Entry.__struct_fields__, "enabled"))
    if isinstance(tools := values.get("tools"), dict):
        yield from _unknown_among("tools.", tools, _Filter.__struct_fields__)


def _unknown_among(prefix: str, keys: Collection[str], known: tuple[str, ...]) -> Iterator[str]:
    for key in keys:
        if key not in (*known, *_IGNORED):
            nearest = difflib.get_close_matches(str(key), known, n=1)
            yield f"unknown key {prefix}{key}" + (f"; did you mean {prefix}{nearest[0]}?" if nearest else "")
