"""Holding back a profile that would take the whole server, while another profile is using it.

All profiles share one event loop, and hundreds of requests that are at work together make each of its passes long.
So if one profile has most of the open requests, they start one at a time, with rests in between.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import anyio

FEW_REQUESTS = 2  # a profile with no more than this is never held back
COMPANY_SECONDS = 60  # how long a profile counts as using the server after a request
LOOK_SECONDS = 0.003
BUSY = 0.5  # of a core
SHORTEST_PATIENCE_SECONDS = 0.05  # so a profile goes on even if the process is never idle
LONGEST_WORK_SECONDS = 1  # a request that takes longer is probably waiting, as for a summary


class _Queue:
    """One profile's held requests. Each waits for the one before, for as long again as that took, and for a lull."""

    def __init__(self) -> None:
        self._first = anyio.Lock()
        self._last: tuple[float, anyio.Event] | None = None  # when the last one started, and the end of its work
        self._took = 0.0

    async def wait(self) -> Callable[[], None]:
        def finish() -> None:
            if not done.is_set():
                self._took = min(anyio.current_time() - began, LONGEST_WORK_SECONDS)
                done.set()

        async with self._first:
            if self._last:
                with anyio.CancelScope(deadline=self._last[0] + LONGEST_WORK_SECONDS):
                    await self._last[1].wait()
            await anyio.sleep(self._took)
            with anyio.move_on_after(max(SHORTEST_PATIENCE_SECONDS, 4 * self._took)):
                while await _is_busy():
                    pass
            self._last = began, done = anyio.current_time(), anyio.Event()
        return finish


class FairShare:
    def __init__(self) -> None:
        self.open: Counter[Hashable] = Counter()
        self.total = 0
        self._queues: dict[Hashable, _Queue] = {}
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
                self._queues.pop(who, None)

    async def wait_for_turn(self, who: Hashable, exempt: bool) -> Callable[[], None]:
        """Return a function to call once the request's own work is done, and it only waits for a model or a client."""
        if exempt or not self._is_crowding(who):
            return lambda: None
        return await self._queues.setdefault(who, _Queue()).wait()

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
