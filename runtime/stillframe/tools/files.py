"""`read_file`, `write_file`, `patch` and `search_files`. They block, and their docstrings are what the model reads."""

import os
import re
import secrets
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from stillframe_actors.ports.tools import Invocation
from stillframe_actors.values.errors import ToolError

from . import search
from .workspace import Workspaces

MAX_FILE_BYTES = 10 * 2**20
LINE_CHARS = 2000

_BOM = "\ufeff"
_LINE_END = re.compile(r"\r?\n")


class FileTools:
    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._writing = threading.Lock()  # parallel patches to one file must not undo each other

    def read_file(
        self,
        call: Invocation,
        path: str,
        offset: Annotated[int, Meta(ge=1)] = 1,
        limit: Annotated[int, Meta(ge=1, le=2000)] = 500,
    ) -> str:
        """Read `limit` lines of a text file, from line `offset`. Each is shown as NUMBER|text."""
        with _explained(path):
            text = _read(self._workspaces.open(call).resolve(path), path).removeprefix(_BOM)
        if not text:
            return "[The file is empty.]"
        lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
        if offset > len(lines):
            raise ToolError(f"{path} has only {len(lines)} lines.")
        shown: list[str] = []
        room = call.result_chars - 100  # a page that ends early is better than one that loses its middle
        for number, line in enumerate(lines[offset - 1 : offset - 1 + limit], offset):
            cut = f" [{len(line) - LINE_CHARS:,} more characters]" if len(line) > LINE_CHARS else ""
            numbered = f"{number}|{line[:LINE_CHARS]}{cut}"
            if (room := room - len(numbered) - 1) < 0 and shown:
                break
            shown.append(numbered)
        if (following := offset + len(shown)) <= len(lines):
            shown.append(f"[The file has {len(lines)} lines. Go on with offset={following}.]")
        return "\n".join(shown)

    def write_file(self, call: Invocation, path: str, content: str) -> str:
        """Create a file, or replace all of one."""
        with _explained(path), self._writing:
            real = self._workspaces.open(call).resolve(path)
            old = _read(real, path) if os.path.lexists(real) else ""
            bom = _BOM if old.startswith(_BOM) and not content.startswith(_BOM) else ""
            size = _write(real, path, bom + _with_line_ends_of(old, content))
        return f"Wrote {size:,} bytes to {path}."

    def patch(self, call: Invocation, path: str, old_string: str, new_string: str, replace_all: bool = False) -> str:
        """Replace text in a file. old_string must match exactly, and only once unless replace_all is set."""
        if not old_string:
            raise ToolError("old_string is empty. To create a file, use write_file.")
        with _explained(path), self._writing:
            real = self._workspaces.open(call).resolve(path)
            text = _read(real, path)
            forms = _LINE_END.sub("\r\n", old_string), old_string, _LINE_END.sub("\n", old_string)
            old = next((form for form in forms if form in text), None)
            if old is None:
                raise ToolError(f"old_string is not in {path}. Read the file, and copy the text exactly.")
            count = text.count(old)
            if count > 1 and not replace_all:
                raise ToolError(f"old_string occurs {count} times in {path}. Give more of it, or set replace_all.")
            new = _with_line_ends_of(old if "\n" in old else text, new_string)
            _check_size(len(text) + count * (len(new) - len(old)), path)  # before that much is allocated
            _write(real, path, text.replace(old, new))
        return f"Replaced {count} {'occurrence' if count == 1 else 'occurrences'} in {path}."

    def search_files(
        self,
        call: Invocation,
        pattern: Annotated[str, Meta(max_length=2000)],
        target: Literal["content", "files"] = "content",
        path: str = ".",
        file_glob: Annotated[str, Meta(max_length=2000)] = "*",
        limit: Annotated[int, Meta(ge=1, le=500)] = 50,
    ) -> str:
        """Search inside files, or find files by name.

        Args:
            pattern: A regular expression for content; a glob for files.
        """
        with _explained(path):
            workspace = self._workspaces.open(call)
            walk = search.Walk(workspace, workspace.resolve(path), file_glob)
            found = search.names(walk, pattern) if target == "files" else search.lines(walk, pattern, MAX_FILE_BYTES)
            return search.report(walk, found, limit)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from error


def _read(real: Path, path: str) -> str:
    status = real.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise ToolError(f"{path} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'not a regular file'}.")
    _check_size(status.st_size, path)
    try:
        text = real.read_bytes().decode()
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text.") from None
    if "\0" in text:
        raise ToolError(f"{path} is not UTF-8 text: it holds NUL bytes.")
    return text


def _write(real: Path, path: str, text: str) -> int:
    """Write a file through a rename, so that a full disk or a crash leaves the old one whole."""
    data = text.encode()
    _check_size(len(data), path)
    mode = stat.S_IMODE(real.stat().st_mode) if real.exists() else None
    if mode is not None and not (mode & 0o222 and os.access(real, os.W_OK)):
        raise ToolError(f"{path} is read-only.")
    real.parent.mkdir(parents=True, exist_ok=True)
    temporary = real.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(real)
    finally:
        temporary.unlink(missing_ok=True)
    return len(data)


def _check_size(size: int, path: str) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError(f"{path} is, or would be, larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")


def _with_line_ends_of(sample: str, text: str) -> str:
    if "\n" not in sample:
        return text
    return _LINE_END.sub("\r\n" if sample.count("\r\n") * 2 > sample.count("\n") else "\n", text)
