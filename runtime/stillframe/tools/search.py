"""The work of `search_files`. Everything here blocks.

Patterns run on RE2, which takes linear time and releases the GIL. With `re`, one pattern could stop every session.
"""

import math
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import islice, product
from pathlib import Path

from stillframe_actors.values.errors import ToolError

from .workspace import Workspace

SECONDS = 20
LINE_CHARS = 300
GLOB_CHOICES = 256

_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")  # as in *.{ts,tsx}
_SKIPPED = frozenset(
    {".git", ".hg", ".svn", ".venv", ".tox", ".mypy_cache", ".ruff_cache", "__pycache__", "node_modules"}
)


class Walk:
    """The regular files at or under `start`, in order of name. It counts what it leaves out."""

    def __init__(self, workspace: Workspace, start: Path, glob: str) -> None:
        start.stat()  # a missing path is an error, not an empty result
        self._workspace, self._start, self._wanted = workspace, start, _matcher(glob)
        self._deadline = time.monotonic() + SECONDS
        self.skipped: Counter[str] = Counter()
        self.timed_out = False

    def __iter__(self) -> Iterator[tuple[str, Path]]:
        """Yield each file's name within the workspace, and its real path."""
        waiting = [self._start]
        while waiting and self.has_time():
            path = waiting.pop()
            name = str(path.relative_to(self._workspace.root))
            try:
                real = self._workspace.resolve(str(path))
                if real.is_file():
                    if self._wanted(name):
                        yield name, real
                elif real == path and real.is_dir():  # links to folders are not followed, so there is no cycle
                    waiting += (path / child for child in sorted(set(os.listdir(path)) - _SKIPPED, reverse=True))
            except ToolError:
                self.skipped["off limits"] += 1
            except OSError:
                self.skipped["unreadable"] += 1

    def has_time(self) -> bool:
        self.timed_out = time.monotonic() > self._deadline
        return not self.timed_out


def _matcher(glob: str) -> Callable[[str], bool]:
    """Make a test of a file's name. A glob may describe only its last parts, and `**/` may stand for no folder."""
    choices = [piece.split(",") if n % 2 else [piece] for n, piece in enumerate(_BRACES.split(glob or "*"))]
    if math.prod(map(len, choices)) > GLOB_CHOICES:
        raise ToolError(f"The braces in a glob can make at most {GLOB_CHOICES} choices.")
    forms = {f"*/{form}" for whole in map("".join, product(*choices)) for form in (whole, whole.replace("**/", ""))}
    return lambda name: any(fnmatchcase(f"/./{name}", form) for form in forms)


def names(walk: Walk, glob: str) -> Iterator[str]:
    return filter(_matcher(glob), (name for name, _ in walk))


def lines(walk: Walk, pattern: str, max_bytes: int) -> Iterator[str]:
    import re2

    options = re2.Options()
    options.log_errors, options.never_nl, options.never_capture = False, True, True
    options.max_mem = 2**20  # this also caps the size of the program, and so the cost of each byte
    try:
        search = re2.compile(f"(?m){pattern}".encode(), options).search
    except re2.error as error:
        raise ToolError(f"The pattern is not valid RE2: {os.fsdecode(error.args[0])}.") from None
    for name, real in walk:
        data = _searchable(walk, real, max_bytes)
        position = counted = 0
        number = 1
        while position < len(data) and walk.has_time() and (match := search(data, position)):
            start = data.rfind(b"\n", 0, match.start()) + 1
            if start == len(data):
                break
            position = data.index(b"\n", match.start()) + 1
            number, counted = number + data.count(b"\n", counted, start), start
            first = max(start, match.start() - LINE_CHARS // 2) if position - start > LINE_CHARS else start
            text = data[first : position - 1].decode(errors="replace")
            yield f"{name}:{number}:{'…' * (first > start)}{text[:LINE_CHARS]}{'…' * (len(text) > LINE_CHARS)}"


def _searchable(walk: Walk, real: Path, max_bytes: int) -> bytes:
    """Read a file with LF after every line. One that is left out gives nothing."""
    try:
        if real.stat().st_size > max_bytes:
            reason = "too large"
        elif b"\0" in (data := real.read_bytes()):
            reason = "binary"
        else:
            return data and data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"
    except OSError:
        reason = "unreadable"
    walk.skipped[reason] += 1
    return b""


def report(walk: Walk, found: Iterator[str], limit: int) -> str:
    shown = list(islice(found, limit + 1)) or ["No matches."]
    if len(shown) > limit:
        shown[-1] = f"[There are more than {limit} matches. Narrow the search, or raise limit.]"
    if walk.timed_out:
        shown.append(f"[The search was stopped after {SECONDS} s. Narrow it with path or file_glob.]")
    if walk.skipped:
        shown.append(f"[Not searched: {', '.join(f'{count} {why}' for why, count in sorted(walk.skipped.items()))}.]")
    return "\n".join(shown)
