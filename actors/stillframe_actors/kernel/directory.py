"""Actors by key. A ref is an address: the actor behind it is loaded on demand and unloaded when idle."""

import contextvars
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

from anyio.abc import TaskGroup
from anyio.lowlevel import cancel_shielded_checkpoint, checkpoint_if_cancelled
from msgspec import Struct

from ..values.errors import ClosedError, OverloadedError
from .actor import Actor
from .cell import Cell
from .promise import Promise, Request

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class MailboxStatistics(Struct, frozen=True):
    actors: int
    queued: int
    running: int


class Directory(Generic[K]):
    """All actors of one kind, at most `capacity` of them resident."""

    def __init__(
        self, name: str, create: Callable[[K], Actor[Any]], tasks: TaskGroup, now: Callable[[], float], capacity: int
    ) -> None:
        self.name = name
        self._create = create
        self._tasks = tasks
        self._now = now
        self._capacity = capacity
        self._cells: OrderedDict[K, Cell] = OrderedDict()  # least recently used first
        self._context = contextvars.copy_context()  # so that no actor inherits its first caller's variables
        self._closed = False

    def __call__(self, key: K) -> "Ref":
        return Ref(self, key)

    def cell(self, key: K) -> Cell:
        if self._closed:
            raise ClosedError("the runtime is closed")
        cell = self._cells.get(key)
        if cell is None or cell.stopping:
            self._cells.pop(key, None)
            if len(self._cells) >= self._capacity:
                self._unload_one()
            cell = self._cells[key] = Cell(self.name, partial(self._create, key), self._tasks, self._context)
        self._cells.move_to_end(key)
        cell.last_used = self._now()
        return cell

    def _unload_one(self) -> None:
        for key, cell in self._cells.items():
            if cell.can_make_way:
                self._cells.pop(key).stop()
                return
        raise OverloadedError(f"all {self._capacity:,} resident {self.name}s are busy")

    def unload_idle(self, seconds: float) -> None:
        before = self._now() - seconds
        for key in [key for key, cell in self._cells.items() if cell.last_used <= before and cell.idle]:
            self._cells.pop(key).stop()

    def resident(self) -> list[K]:
        return list(self._cells)

    async def stop(self, keys: Iterable[K]) -> None:
        """Stop these actors, busy or not. They come back on demand unless the directory is closed."""
        cells = [self._cells.pop(key) for key in keys if key in self._cells]
        for cell in cells:
            cell.stop()
        for cell in cells:
            await cell.stopped()

    def close(self) -> None:
        self._closed = True

    def statistics(self) -> MailboxStatistics:
        cells = self._cells.values()
        queued, running = sum(len(c.mailbox) for c in cells), sum(c.at_work for c in cells)
        return MailboxStatistics(len(cells), queued, running)


class Ref:
    __slots__ = ("_directory", "_key")

    def __init__(self, directory: Directory[Any], key: Hashable) -> None:
        self._directory = directory
        self._key = key

    async def post(self, message: Request[T]) -> Promise[T]:
        """Put a message in the mailbox, waiting while that is full."""
        reply: Promise[T] = Promise()
        while not (cell := self._directory.cell(self._key)).offer(message, reply):
            await cell.changed()
        return reply

    async def ask(self, message: Request[T]) -> T:
        """Post a message and wait for its answer. Like any wait, this lets other tasks run and can be cancelled."""
        await checkpoint_if_cancelled()
        if (reply := await self.post(message)).done:
            await cancel_shielded_checkpoint()
        return await reply.wait()

    async def stop(self) -> None:
        await self._directory.stop([self._key])
