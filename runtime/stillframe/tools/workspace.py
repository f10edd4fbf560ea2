"""Where the file tools may go: inside the session's `cwd`, and never to a home's memory, secrets or history.

Everything here blocks.
"""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from stillframe_actors.ports.tools import Invocation
from stillframe_actors.values.errors import ToolError

from ..config.loader import FILES
from ..home import DATABASE

SECONDS_PER_PROFILE = 0.01  # how long a look at every profile is good for, so that its cost stays a small share

_PRIVATE = frozenset({*FILES, DATABASE, "memories", "profiles", "sessions", "state.db", "auth.json", "mcp-tokens"})
_DATABASE_FILES = ("", "-wal", "-shm", "-journal")


class _Links:
    """What private entries are linked to, as from a dotfiles repository."""

    def __init__(self, entries: Iterable[os.DirEntry[str]] = ()) -> None:
        self.targets: set[str] = set()
        self.inodes: set[tuple[int, int]] = set()
        for entry in entries:
            with suppress(OSError):
                if (status := entry.stat()).st_nlink > 1 and entry.is_file():
                    self.inodes.add((status.st_dev, status.st_ino))
            if entry.is_symlink():
                self.targets.update(_with_side_files(_real(Path(entry))))


class Workspaces:
    """Gives each call its workspace. The root's and the caller's links are read each time; other profiles' may lag."""

    def __init__(self, home: Path | None) -> None:
        self._home = home
        self._everyones, self._good_until = _Links(), 0.0
        self._looking = threading.Lock()

    def open(self, call: Invocation) -> "Workspace":
        if call.context.cwd is None:
            raise ToolError("This session has no working folder.")
        root, folders = _real(call.context.cwd), call.profile.folders
        own = _Links(_private_entries(folders))
        if store := call.settings.sessions.store:
            own.targets.update(_with_side_files(_real((self._home or Path.cwd()) / Path(store).expanduser())))
        if not self._home:
            return Workspace(root, [own])
        if not any(_is_work_folder(root, _real(folder)) for folder in folders):
            own.targets.add(_comparable(_real(self._home)))
        own.targets.update(_comparable(_real(folder)) for folder in folders[1:])
        # The way to the session's own work folder may itself be a link.
        mine = _real(folders[-1])
        passable = (mine, *mine.parents) if _is_work_folder(root, mine) else ()
        return Workspace(root, [own, self._of_profiles(self._home)], frozenset(map(_comparable, passable)))

    def _of_profiles(self, home: Path) -> _Links:
        with self._looking:
            if time.monotonic() >= self._good_until:
                profiles = _entries(home / "profiles")
                self._everyones = _Links([*profiles, *_private_entries(map(Path, profiles))])
                self._good_until = time.monotonic() + len(profiles) * SECONDS_PER_PROFILE
            return self._everyones


class Workspace:
    def __init__(self, root: Path, closed: list[_Links], passable: frozenset[str] = frozenset()) -> None:
        self.root, self._closed, self._passable = root, closed, passable

    def resolve(self, path: str) -> Path:
        """Find the real location of a path that the model gave. Raises ToolError if that is off limits."""
        try:
            real = _real(self.root / os.path.expanduser(path))
        except ValueError:
            raise ToolError(f"{path!r} is not a valid path.") from None
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the working folder.")
        if self._is_closed(real):
            raise ToolError(f"{path} belongs to the agent's home (memory, settings, history), which is off limits.")
        return real

    def _is_closed(self, real: Path) -> bool:
        way = set(map(_comparable, (real, *real.parents))) - self._passable
        if any(way & links.targets for links in self._closed):
            return True
        with suppress(OSError):
            status = real.stat()
            return status.st_nlink > 1 and any((status.st_dev, status.st_ino) in links.inodes for links in self._closed)
        return False


def _is_work_folder(root: Path, folder: Path) -> bool:
    """Whether `root` is a folder such as `workspace/` in this home or profile, which holds nothing private."""
    return folder in root.parents and root.relative_to(folder).parts[0].casefold() not in _PRIVATE


def _private_entries(folders: Iterable[Path]) -> Iterator[os.DirEntry[str]]:
    for folder in folders:
        yield from (entry for entry in _entries(folder) if entry.name in _PRIVATE)
        yield from _entries(folder / "memories")


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _with_side_files(path: Path) -> list[str]:
    return [_comparable(path) + suffix for suffix in _DATABASE_FILES]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _comparable(path: Path) -> str:
    """Write a path without case, since some file systems ignore it."""
    return str(path).casefold()
