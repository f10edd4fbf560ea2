"""The queue of a session's turns, kept apart from its mailbox so that other messages always get through."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from ..values.errors import OverloadedError

T = TypeVar("T")


class Place:
    """One turn's place in the line. It can be interrupted before the turn's task has started."""

    __slots__ = ("called", "left", "scope")

    def __init__(self) -> None:
        self.scope = anyio.CancelScope()
        self.called: anyio.Event | None = None  # both are made only if someone has to wait
        self.left: anyio.Event | None = None

    def interrupt(self) -> anyio.Event:
        self.scope.cancel()
        self.left = self.left or anyio.Event()
        return self.left


class TurnQueue:
    """First come, first served. A place is taken in the mailbox loop, because tasks may start in any order."""

    __slots__ = ("_capacity", "places")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.places: list[Place] = []

    def join(self) -> Place:
        if len(self.places) > self._capacity:
            raise OverloadedError(f"{self._capacity} turns are already waiting on this session (limits.queued_turns)")
        self.places.append(Place())
        return self.places[-1]

    async def serve(self, place: Place, work: Callable[[anyio.CancelScope], Awaitable[T]]) -> T:
        try:
            if place is not self.places[0]:
                place.called = anyio.Event()
                await place.called.wait()
            return await work(place.scope)
        finally:
            self.places.remove(place)
            if place.left:
                place.left.set()
            if self.places and self.places[0].called:
                self.places[0].called.set()
