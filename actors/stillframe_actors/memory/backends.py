"""Memory in a folder, under the lock that Hermes Agent also takes, and memory in RAM."""

import fcntl
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import anyio

from ..errors import MemoryWriteError
from ..files import read_text
from ..kernel import Workers
from ..profile import MEMORY_FILES, Target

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
            _replace(path.resolve(), text)  # resolved, so that a symlink stays one
        return True
    finally:
        os.close(lock)


def _replace(path: Path, text: str) -> None:
    descriptor, temporary = tempfile.mkstemp(prefix=".mem_", suffix=".tmp", dir=path.parent)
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
