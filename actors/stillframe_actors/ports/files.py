"""Reading users' files, and noticing that they changed. These functions block: call them in a thread."""

import os
import stat
import time
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from ..values.errors import SourceError

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_YAML_DEPTH = 50
MAX_YAML_NODES = 100_000

# File times advance in ticks, so a second edit within one tick can leave a stamp as it was.
_SETTLED_NS = 25_000_000


def read_text(path: Path) -> str | None:
    """The file's text, without a BOM and with LF line ends, or None if there is no such file."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise SourceError(f"{path} is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise SourceError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        text = path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        for link in (path, path.parent):  # as to a disk that is not mounted: unreadable is not empty
            if os.path.islink(link) and not os.path.exists(link):
                raise SourceError(f"{path} cannot be read: the link {link.name} leads nowhere") from None
        return None
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise SourceError(f"{path} is not UTF-8 (byte 0x{byte:02X} at {error.start}); save it as UTF-8") from error
    except OSError as error:
        raise SourceError(f"{path} cannot be read: {error.strerror}") from error
    if "\0" in text:
        raise SourceError(f"{path} holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return text


def stamp(path: str) -> Hashable:
    """A value that differs from every earlier stamp of this path if the file may have changed.

    It includes the inode change time, which an editor cannot set back as it can the modification time.
    """
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno
    if abs(time.time_ns() - status.st_ctime_ns) < _SETTLED_NS:
        return object()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_absent(path: str) -> bool:
    """Whether nothing has that name. A link that leads nowhere has it, and so may a file in a closed folder."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def parse_yaml(text: str, path: Path) -> Any:
    """Parse YAML. Nesting and aliases are measured first, since a few lines of either can expand without end."""
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _measure_yaml(yaml.parse(text, loader), path)
        _refuse_repeated_keys(yaml.compose(text, loader), path)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SourceError(f"{path}{line}: {error.problem}{_invisible_cause(text)}") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:  # the last two are for a value that belies its tag
        raise SourceError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None


def _invisible_cause(text: str) -> str:
    """Name a character that may be the cause, since the parser does not and an editor does not show it."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip(" ").startswith("\t"):
            return f" (line {number} is indented with a tab; use spaces)"
        if line.lstrip(" ").startswith("\xa0") or ":\xa0" in line:
            return f" (line {number} has a no-break space; use a plain one)"
    return ""


def _measure_yaml(events: Iterable[Any], path: Path) -> None:
    import yaml

    nodes = 0
    sizes: dict[str, int] = {}  # of each anchored value, in nodes
    opened: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            sizes[event.anchor or ""] = MAX_YAML_NODES  # until it closes, an alias to it would be a cycle
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor or ""] = nodes - start
        nodes += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_YAML_DEPTH:
            raise SourceError(f"{path} nests deeper than the limit of {MAX_YAML_DEPTH} levels")
        if nodes > MAX_YAML_NODES:
            raise SourceError(f"{path} has more than the limit of {MAX_YAML_NODES:,} values, with aliases expanded")


def _refuse_repeated_keys(node: Any, path: Path) -> None:
    """Refuse a key that is given twice. PyYAML would keep the last, and silently drop a whole earlier section."""
    seen = set()
    for key, value in node.value if node and node.id == "mapping" else ():
        if key.id == "scalar" and key.value in seen:
            raise SourceError(f"{path}, line {key.start_mark.line + 1}: the key {key.value!r} is given twice")
        seen.add(str(key.value))
        _refuse_repeated_keys(value, path)
