"""Putting requests that overlap back into the order in which they started, which is the order that a cache saw."""

from collections.abc import Callable
from itertools import count

MAX_WAITING_BYTES = 32 * 2**20

_ENTRY_BYTES = 100


class StartOrder:
    """Passes on each request's line once all earlier requests have ended. It gives up on one that holds up too much."""

    def __init__(self, deliver: Callable[[bytes], None]) -> None:
        self._deliver, self._tickets = deliver, count()
        self._lines: dict[int, bytes | None] = {}  # by ticket; None while the request runs
        self._bytes = 0

    def start(self) -> int:
        self._lines[ticket := next(self._tickets)] = None
        return ticket

    def end(self, ticket: int, line: bytes = b"") -> None:
        """End a request, with no line if it is not to be audited."""
        self._lines[ticket] = line
        self._bytes += len(line) + _ENTRY_BYTES
        while self._lines:
            first = next(iter(self._lines))
            if self._lines[first] is None and self._bytes <= MAX_WAITING_BYTES:
                break
            if (ready := self._lines.pop(first)) is not None:
                self._bytes -= len(ready) + _ENTRY_BYTES
            if ready:
                self._deliver(ready)
