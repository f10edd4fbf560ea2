"""Holding back a profile that would take the whole server, while another profile is using it.

All profiles share one event loop, and hundreds of requests that are at work together make each of its passes long.
So if one profile has most of the open requests, they start one at a time, each when the process has time to spare.
"""

import time
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import anyio

FEW_REQUESTS = 2  # a profile with no more than this is never held back
COMPANY_SECONDS = 60  # how long a profile counts as using the server after a request
LOOK_SECONDS = 0.003
BUSY = 0.5  # of a core
LONGEST_HOLD_SECONDS = 1  # for each request, so that a profile goes on even if the process is never idle


class FairShare:
    def __init__(self) -> None:
        self.open: Counter[Hashable] = Counter()
        self.total = 0
        self._lines: dict[Hashable, anyio.Lock] = {}
        self._latest: tuple[Hashable, float] | None = None  # who made the last request, and when
        self._other_at = -float(COMPANY_SECONDS)  # when someone else last made one

    @contextmanager
    def counted(self, who: Hashable) -> Iterator[None]:
        """Count a request as open."""
        if self._latest and self._latest[0] != who:
            self._other_at = self._latest[1]
        self._latest = who, time.monotonic()
        self.open[who] += 1
        self.total += 1
        try:
            yield
        finally:
            self.total -= 1
            self.open[who] -= 1
            if not self.open[who]:
                del self.open[who]
                self._lines.pop(who, None)

    async def wait_for_turn(self, who: Hashable) -> None:
        if self._is_crowding(who):
            async with self._lines.setdefault(who, anyio.Lock()):
                with anyio.move_on_after(LONGEST_HOLD_SECONDS):
                    while self._is_crowding(who) and await _is_busy():
                        pass

    def _is_crowding(self, who: Hashable) -> bool:
        if self.open[who] <= max(FEW_REQUESTS, self.total / 2):
            return False
        assert self._latest
        other_at = self._other_at if self._latest[0] == who else self._latest[1]
        return self.total > self.open[who] or time.monotonic() - other_at < COMPANY_SECONDS


async def _is_busy() -> bool:
    """Watch the process, with all its threads, for a moment."""
    began, spent = time.monotonic(), time.process_time()
    await anyio.sleep(LOOK_SECONDS)
    return time.process_time() - spent > BUSY * (time.monotonic() - began)
