"""Memory in a folder, under the lock that Hermes Agent also takes, and memory in RAM."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path

import anyio

from ..kernel import Workers
from ..ports.files import read_text
from ..ports.profile import MEMORY_FILES, Target
from ..values.errors import MemoryWriteError
from ..values.text import digest

LOCK_SECONDS = 30

Edit = Callable[[str], str | None]


class RamMemory:
    def __init__(self) -> None:
        self._texts: dict[Target, str] = {}

    async def read(self, target: Target) -> str:
        return self._texts.get(target, "")

    async def update(self, target: Target, edit: Edit) -> None:
        if (text := edit(self._texts.get(target, ""))) is not None:
            self._texts[target] = text


class FileMemory:
    """Writes have their own threads, so that no read waits for an fsync."""

    def __init__(self, folder: Path, readers: Workers, writers: Workers) -> None:
        self._folder, self._readers, self._writers = folder, readers, writers

    async def read(self, target: Target) -> str:
        return await self._readers.run(read_text, self._folder / MEMORY_FILES[target]) or ""

    async def update(self, target: Target, edit: Edit) -> None:
        """Polls for the lock, because a thread that is blocked on it could not be cancelled."""
        path = self._folder / MEMORY_FILES[target]
        deadline, pause = anyio.current_time() + LOCK_SECONDS, 0.001
        try:
            while not await self._writers.run(_try_update, path, edit, grace=LOCK_SECONDS):
                if anyio.current_time() > deadline:
                    raise MemoryWriteError(f"another process has held {path}.lock for {LOCK_SECONDS} s")
                await anyio.sleep(pause)
                pause = min(pause * 2, 0.02)
        except OSError as error:
            raise MemoryWriteError(f"{path} cannot be written: {error.strerror}") from error


def _try_update(path: Path, edit: Edit) -> bool:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)  # never deleted, or two could hold "the" lock
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if (text := edit(read_text(path) or "")) is not None:
            _replace(path, text)
        return True
    finally:
        os.close(lock)


def _replace(link: Path, text: str) -> None:
    path = link.resolve()  # so that a symlink stays one
    # One name for each lock, so that the next write reuses what a crash left behind.
    temporary = path.with_name(f".mem_{digest(os.fsencode(link.parent.resolve() / link.name))[:12]}.tmp")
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
