"""A question to an actor, and the place where its answer arrives."""

from collections.abc import Callable
from typing import Generic, TypeVar

import anyio
from msgspec import Struct

T = TypeVar("T")

WIND_DOWN_SECONDS = 10.0


class Request(Struct, Generic[T], frozen=True):
    """A message whose reply has type `T`."""


class Promise(Generic[T]):
    """One answer for one waiter. The first `resolve` or `fail` counts."""

    __slots__ = ("_done", "_error", "_value", "abandoned", "on_done", "work")
    _value: T

    def __init__(self) -> None:
        self._done = anyio.Event()
        self._error: BaseException | None = None
        self.abandoned = False
        self.on_done: Callable[[], None] | None = None
        self.work: anyio.CancelScope | None = None  # of the task that is producing the answer

    @property
    def done(self) -> bool:
        return self._done.is_set()

    def resolve(self, value: T) -> None:
        if not self.done:
            self._value = value
            self._finish()

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self._error = error
            self._finish()

    def _finish(self) -> None:
        self._done.set()
        if self.on_done:
            self.on_done()

    async def wait(self) -> T:
        """Return the answer or raise its error. Cancelling the wait abandons the question."""
        try:
            await self._done.wait()
        except anyio.get_cancelled_exc_class():
            await self.abandon()
            raise
        if self._error is not None:
            raise self._error
        return self._value

    async def abandon(self) -> None:
        """Cancel the work behind this promise, and give it a bounded time to leave things in order."""
        self.abandoned = True
        if self.work and not self.done:
            self.work.cancel()
            with anyio.move_on_after(WIND_DOWN_SECONDS, shield=True):
                await self._done.wait()
