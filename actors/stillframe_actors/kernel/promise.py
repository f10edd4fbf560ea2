"""A question to an actor, and the place where its answer arrives."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio
from msgspec import Struct

from .wakeup import Wakeup, new_wakeup

T = TypeVar("T")

WIND_DOWN_SECONDS = 10.0


class Request(Struct, Generic[T], frozen=True):
    """A message whose reply has type `T`."""


class Promise(Generic[T]):
    """One answer for one waiter. The first `resolve` or `fail` counts."""

    __slots__ = ("_value", "_waking", "abandoned", "done", "errand", "error", "followers", "on_done", "work")
    _value: T

    def __init__(self) -> None:
        self._waking: Wakeup | None = None  # made only if someone has to wait
        self.error: BaseException | None = None
        self.done = self.abandoned = False
        self.followers: tuple[Promise[T], ...] = ()  # they get the same answer
        self.on_done: Callable[[], None] | None = None
        self.work: anyio.TaskHandle[None] | None = None  # the task that is producing the answer
        self.errand: Callable[[], Awaitable[None]] | None = None  # or else the work that the waiter is to do itself

    @property
    def awaited(self) -> bool:
        return self._waking is not None

    def resolve(self, value: T) -> None:
        if not self.done:
            self._value = value
            self._finish()

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self.error = error
            self._finish()

    def _finish(self) -> None:
        self.done = True
        if self._waking:
            self._waking.set()
        if self.on_done:
            self.on_done()
        for follower in self.followers:
            if self.error is None:
                follower.resolve(self._value)
            else:
                follower.fail(self.error)
        self._waking = self.on_done = self.work = None  # or they would wait in a cycle for the garbage collector

    async def wait(self) -> T:
        """Return the answer or raise its error. Cancelling the wait abandons the question."""
        if errand := self.errand:
            self.errand = None
            await errand()
        if not self.done:
            self._waking = new_wakeup()
            try:
                await self._waking.wait()
            except anyio.get_cancelled_exc_class():
                await self.abandon()
                raise
        if self.error is not None:
            raise self.error
        return self._value

    async def abandon(self) -> None:
        """Cancel the work behind this promise, and give it a bounded time to leave things in order."""
        self.abandoned = True
        if work := self.work:
            work.cancel()
            with anyio.move_on_after(WIND_DOWN_SECONDS, shield=True):
                await work.wait()
