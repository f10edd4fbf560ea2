"""How a tool call is shown to the person who must approve it, and what "always" would then allow."""

import difflib
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from stillframe_actors.ports.files import read_text
from stillframe_actors.values.errors import SourceError

from ... import hooks


class Proposal(NamedTuple):
    fields: dict[str, Any]  # never shortened: a person approves all of it
    diff: list[str]  # stands in for the fields that hold a file's old and new text
    scope: Hashable  # calls with an equal scope are allowed together
    scope_in_words: str


def describe(request: hooks.ToolRequest) -> Proposal:
    """Describe a call. This blocks, since it reads the file that the call would change."""
    try:
        fields = orjson.loads(request.arguments)
    except orjson.JSONDecodeError:
        fields = None
    if not isinstance(fields, dict):
        return Proposal({"arguments": request.arguments}, [], (request.name, request.arguments), "this call")
    if request.name == "terminal":
        what = orjson.dumps([fields.get("command"), fields.get("workdir", ".")])
        return Proposal(fields, [], (request.name, request.context.cwd, what), "this exact command")
    if request.name not in ("write_file", "patch"):
        return Proposal(fields, [], request.name, request.name)
    cwd, given = request.context.cwd or Path(), str(fields.get("path")).replace("\0", "")
    path = Path(os.path.realpath(cwd / os.path.expanduser(given)))
    diff = _diff(request.name, fields, path) if path.is_relative_to(cwd) else []
    shown = {
        key: value for key, value in fields.items() if not diff or key not in ("content", "old_string", "new_string")
    }
    folder = os.path.relpath(path.parent, cwd)
    return Proposal(shown, diff, (request.name, path.parent), f"{request.name} for files directly in {folder}/")


def _diff(tool: str, fields: dict[str, Any], path: Path) -> list[str]:
    """Compare the file with what the call would make of it. The result is empty where that cannot be told."""
    try:
        old = read_text(path)
    except SourceError:
        return []
    new, before, after = (fields.get(key) for key in ("content", "old_string", "new_string"))
    if old is not None and tool == "patch":
        applies = isinstance(before, str) and isinstance(after, str) and before in old and before
        once_or_all = applies and (old.count(applies) == 1 or fields.get("replace_all") is True)
        new = old.replace(str(before), str(after)) if once_or_all else None
    if old is None or not isinstance(new, str):
        return []
    lines = difflib.unified_diff(_lines(old), _lines(new), n=2, lineterm="")
    return list(lines)[2:] or ["(no line changes)"]


def _lines(text: str) -> list[str]:
    *lines, last = text.replace("\r\n", "\n").split("\n")
    return [*lines, f"{last}  (no newline at the end)"] if last else lines
