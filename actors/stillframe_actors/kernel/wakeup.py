"""One task's wait for one signal, in each event loop's cheapest public form.

A turn waits about ten times. `anyio.Event` serves any number of waiters, and makes several more objects for each wait.
Each library is imported only when it is in use, which keeps importing Stillframe quick.
"""

from collections.abc import Awaitable
from typing import Any, Protocol

import sniffio


class Wakeup(Protocol):
    def wait(self) -> Awaitable[object]:
        """Sleep until `set` is called, or the task is cancelled."""

    def set(self) -> None:
        """Wake the task, if it still waits."""


def new_wakeup() -> Wakeup:
    """Make a wake-up for the current task, which must wait on it before it awaits anything else."""
    return _OnTrio() if sniffio.current_async_library() == "trio" else _OnAsyncio()


class _OnAsyncio:
    __slots__ = ("_future",)

    def __init__(self) -> None:
        import asyncio

        self._future: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def wait(self) -> Awaitable[object]:
        return self._future

    def set(self) -> None:
        if not self._future.done():
            self._future.set_result(None)


class _OnTrio:
    __slots__ = ("_task", "_trio")

    def __init__(self) -> None:
        import trio

        self._trio = trio.lowlevel
        self._task: trio.lowlevel.Task | None = self._trio.current_task()

    def wait(self) -> Awaitable[object]:
        return self._trio.wait_task_rescheduled(self._on_cancel)

    def set(self) -> None:
        if task := self._task:
            self._task = None
            self._trio.reschedule(task)

    def _on_cancel(self, _: object) -> Any:
        self._task = None
        return self._trio.Abort.SUCCEEDED
