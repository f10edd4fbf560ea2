"""Where the file tools may go: inside the session's `cwd`, and never to a home's memory, secrets or history.

Everything here blocks.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stillframe_actors.errors import ToolError
from stillframe_actors.tools import Invocation

from ..config.loader import FILES
from ..home import DATABASE

_PRIVATE = frozenset({*FILES, DATABASE, "memories", "profiles", "sessions", "state.db", "auth.json", "mcp-tokens"})
_DATABASE_FILES = ("", "-wal", "-shm", "-journal")


class Workspace:
    """Made for each call, since links can change between calls."""

    def __init__(self, call: Invocation, home: Path | None) -> None:
        if call.context.cwd is None:
            raise ToolError("This session has no working folder.")
        self.root = _real(call.context.cwd)
        self._inodes: set[tuple[int, int]] = set()
        closed = []
        if home and not any(self._is_work_folder_of(folder) for folder in call.profile.folders):
            closed.append(_real(home))
        if store := call.settings.sessions.store:
            closed += _with_side_files(_real((home or Path.cwd()) / Path(store).expanduser()))
        for entry in _private_entries(home) if home else ():
            with suppress(OSError):
                if (status := entry.stat()).st_nlink > 1 and entry.is_file():
                    self._inodes.add((status.st_dev, status.st_ino))
            # A link into this workspace, as from a dotfiles repository, closes what it points to.
            if entry.is_symlink() and not self._is_work_folder_of(target := _real(Path(entry)), call):
                closed += _with_side_files(target)
        self._closed = tuple(map(_comparable, closed))

    def resolve(self, path: str) -> Path:
        """The real location of a path that the model gave."""
        try:
            real = _real(self.root / os.path.expanduser(path))
        except ValueError:
            raise ToolError(f"{path!r} is not a valid path.") from None
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the working folder.")
        if self.is_closed(real):
            raise ToolError(f"{path} belongs to the agent's home (memory, settings, history), which is off limits.")
        return real

    def is_closed(self, real: Path) -> bool:
        if _comparable(real).startswith(self._closed):
            return True
        with suppress(OSError):
            return bool(self._inodes) and ((status := real.stat()).st_dev, status.st_ino) in self._inodes
        return False

    def _is_work_folder_of(self, folder: Path, call: Invocation | None = None) -> bool:
        """Whether the workspace is a folder such as `workspace/` in this home or profile, which holds nothing private.

        With `call`, the folder must also lead to that session's own profile.
        """
        folder = _real(folder)
        if folder not in self.root.parents:
            return False
        if call:
            own = _real(call.profile.folders[-1])
            return own.is_relative_to(folder) and self._is_work_folder_of(own)
        return self.root.relative_to(folder).parts[0].casefold() not in _PRIVATE


def _private_entries(home: Path) -> Iterator[os.DirEntry[str]]:
    profiles = _entries(home / "profiles")
    yield from profiles
    for folder in (home, *map(Path, profiles)):
        yield from (entry for entry in _entries(folder) if entry.name in _PRIVATE)
        yield from _entries(folder / "memories")


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _with_side_files(path: Path) -> list[Path]:
    return [Path(f"{path}{suffix}") for suffix in _DATABASE_FILES]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _comparable(path: Path) -> str:
    """Case is dropped because some file systems ignore it."""
    return os.path.join(path, "").casefold()
