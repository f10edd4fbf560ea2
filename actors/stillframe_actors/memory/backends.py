"""Memory in a folder, under the lock that Hermes Agent also takes, and memory in RAM."""

import fcntl
import logging
import os
from collections.abc import Callable
from pathlib import Path

import anyio

from ..kernel import Workers
from ..ports.files import read_text
from ..ports.profile import MEMORY_FILES, MemoryHistory, Target
from ..values.errors import MemoryWriteError, StoreError
from ..values.memory_history import Author
from ..values.text import digest

LOCK_SECONDS = 30

Edit = Callable[[str], str | None]

log = logging.getLogger("stillframe")


class RamMemory:
    def __init__(self, history: MemoryHistory) -> None:
        self.history = history
        self._texts: dict[Target, str] = {}

    async def read(self, target: Target) -> str:
        return self._texts.get(target, "")

    async def update(self, target: Target, edit: Edit, author: Author) -> None:
        if (text := edit(before := self._texts.get(target, ""))) is not None:
            self._texts[target] = text
            await _record(self.history, target, before, text, author)


class FileMemory:
    """Memory in a profile's folder. Writes have their own threads, so that no read waits for an fsync."""

    def __init__(self, folder: Path, readers: Workers, writers: Workers, history: MemoryHistory) -> None:
        self._folder, self._readers, self._writers, self.history = folder, readers, writers, history

    async def read(self, target: Target) -> str:
        return await self._readers.run(read_text, self._folder / MEMORY_FILES[target]) or ""

    async def update(self, target: Target, edit: Edit, author: Author) -> None:
        """Edit a file under its lock. It polls, because a thread that is blocked on the lock could not be cancelled."""
        path = self._folder / MEMORY_FILES[target]
        deadline, pause = anyio.current_time() + LOCK_SECONDS, 0.001
        try:
            while not await self._try_update(target, path, edit, author):
                if anyio.current_time() > deadline:
                    raise MemoryWriteError(f"another process has held {path}.lock for {LOCK_SECONDS} s")
                await anyio.sleep(pause)
                pause = min(pause * 2, 0.02)
        except OSError as error:
            raise MemoryWriteError(f"{path} cannot be written: {error.strerror}") from error

    async def _try_update(self, target: Target, path: Path, edit: Edit, author: Author) -> bool:
        with anyio.CancelScope(shield=True):
            if (lock := await self._writers.run(_try_lock, path)) is None:
                return False
            try:
                await self.history.check(author)
                if change := await self._writers.run(_edit, path, edit):
                    await _record(self.history, target, *change, author)
            finally:
                os.close(lock)
        return True


async def _record(history: MemoryHistory, target: Target, before: str, after: str, author: Author) -> None:
    """Record a version, and only log a failure.

    The write has been made, so it must not fail now. Its text is noticed later, as an edit to the file.
    """
    try:
        with anyio.CancelScope(shield=True):
            await history.record(target, before, after, author)
    except StoreError as error:
        log.warning("%s was written, but its version was not recorded: %s", MEMORY_FILES[target], error)


def _try_lock(path: Path) -> int | None:
    """Take a file's lock, and return the descriptor that holds it until closed, or None if another has it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)  # never deleted, or two could hold "the" lock
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(lock)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return lock


def _edit(path: Path, edit: Edit) -> tuple[str, str] | None:
    """Edit a file, and return its text before and after if it changed. This blocks."""
    if (text := edit(before := read_text(path) or "")) is None:
        _temporary(path).unlink(missing_ok=True)  # a crash may have left text there that is now to be forgotten
        return None
    _replace(path, text)
    return before, text


def _temporary(link: Path) -> Path:
    """Name the temporary file. There is one for each lock, so that the next write reuses what a crash left behind."""
    return link.resolve().with_name(f".mem_{digest(os.fsencode(link.parent.resolve() / link.name))[:12]}.tmp")


def _replace(link: Path, text: str) -> None:
    path, temporary = link.resolve(), _temporary(link)  # so that a symlink stays one
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
