"""Who may change a session next. Only the mailbox calls these methods, and they do no I/O.

One job is at work at a time. Turns go first come, first served. A short change, such as a rebuild, goes before any
waiting turn, and also runs while the current turn has yielded to the compressor. So a rebuild never meets an open
request or a running tool.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from ..kernel import Promise
from ..values.errors import OverloadedError
from .turn import Turn

ShortChange = tuple[Callable[[], Awaitable[Any]], Promise[Any]]  # the work, and the answer that it gives


class JobQueue:
    __slots__ = ("_capacity", "_changes", "_changing", "_resuming", "_yielded", "current", "waiting")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.current: Turn | None = None
        self.waiting: list[Turn] = []
        self._changes: list[ShortChange] = []
        self._changing = self._yielded = False
        self._resuming: Promise[None] | None = None

    @property
    def turns(self) -> list[Turn]:
        """The current turn, and those that wait and are still wanted."""
        self.waiting = [turn for turn in self.waiting if not turn.answer.abandoned]
        return [self.current, *self.waiting] if self.current else self.waiting

    @property
    def busy(self) -> bool:
        return self._changing or self.current is not None

    @property
    def corrections(self) -> int:
        """How many messages wait to join the current turn."""
        return len(self.current.corrections.local) if self.current else 0

    def check_room(self) -> None:
        if len(self.turns) + self.corrections > self._capacity:
            raise OverloadedError(f"{self._capacity} turns are already waiting on this session (limits.queued_turns)")

    def add_change(self, change: ShortChange) -> None:
        self._changes.append(change)

    def change_ended(self) -> None:
        self._changing = False

    def turn_yielded(self) -> None:
        self._yielded = True

    def turn_resumes(self, answer: Promise[None]) -> None:
        self._resuming = answer

    def turn_ended(self) -> None:
        self.current, self._yielded, self._resuming = None, False, None

    def next(self) -> Turn | ShortChange | None:
        """The job to start now, if any. A turn that has yielded is let go on before any further change."""
        if self._changing or (self.current and not self._yielded):
            return None
        if self._resuming:
            self._resuming.resolve(None)
            self._yielded, self._resuming = False, None
            return None
        while self._changes:
            if not (change := self._changes.pop(0))[1].abandoned:
                self._changing = True
                return change
        if self.current is None and self.turns:
            self.current = self.waiting.pop(0)
            return self.current
        return None
