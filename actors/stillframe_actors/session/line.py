"""The queue of a session's turns, kept apart from its mailbox so that other messages always get through."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from ..errors import OverloadedError

T = TypeVar("T")


class Line:
    """First come, first served. A place is taken in the mailbox loop, because tasks may start in any order."""

    __slots__ = ("_capacity", "_tickets")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._tickets: list[anyio.Event] = []

    def join(self) -> anyio.Event:
        if len(self._tickets) > self._capacity:
            raise OverloadedError(f"{self._capacity} turns are already waiting on this session (limits.queued_turns)")
        self._tickets.append(anyio.Event())
        return self._tickets[-1]

    async def serve(self, ticket: anyio.Event, work: Callable[[], Awaitable[T]]) -> T:
        try:
            if ticket is not self._tickets[0]:
                await ticket.wait()
            return await work()
        finally:
            self._tickets.remove(ticket)
            if self._tickets:
                self._tickets[0].set()
