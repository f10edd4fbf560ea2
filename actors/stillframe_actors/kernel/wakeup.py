"""One task's wait for a signal, in each event loop's cheapest public form.

A turn waits about ten times, and its reader once for each token. `anyio.Event` serves any number of waiters, and makes
several more objects for each wait. Each library is imported only when it is in use, which keeps importing Stillframe
quick.
"""

from collections.abc import Awaitable
from typing import Any, Protocol

import sniffio


class Wakeup(Protocol):
    def wait(self) -> Awaitable[object]:
        """Sleep until `set` is called, or the task is cancelled."""

    def set(self) -> None:
        """Wake the task, if it waits now."""


def new_wakeup() -> Wakeup:
    """Make a wake-up on the running event loop. It can be waited on many times, by one task at a time."""
    return _OnTrio() if sniffio.current_async_library() == "trio" else _OnAsyncio()


class _OnAsyncio:
    __slots__ = ("_future", "_loop")

    def __init__(self) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self._future: asyncio.Future[None] | None = None

    def wait(self) -> Awaitable[object]:
        future = self._future = self._loop.create_future()
        return future

    def set(self) -> None:
        if (future := self._future) and not future.done():
            future.set_result(None)


class _OnTrio:
    __slots__ = ("_task", "_trio")

    def __init__(self) -> None:
        import trio

        self._trio = trio.lowlevel
        self._task: trio.lowlevel.Task | None = None

    def wait(self) -> Awaitable[object]:
        self._task = self._trio.current_task()
        return self._trio.wait_task_rescheduled(self._on_cancel)

    def set(self) -> None:
        if task := self._task:
            self._task = None
            self._trio.reschedule(task)

    def _on_cancel(self, _: object) -> Any:
        self._task = None
        return self._trio.Abort.SUCCEEDED
