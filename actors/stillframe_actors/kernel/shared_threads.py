"""A pool of threads that several owners share, so that none of them can keep the others waiting."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from itertools import islice
from typing import TypeVar

import anyio

from .threads import Workers, outcome

T = TypeVar("T")


class SharedWorkers(Workers):
    """Owners take turns at `size` threads.

    A thread cannot be taken back from a slow job. So an owner that has no job running may also have one of `spare`
    further threads.
    """

    def __init__(self, name: str, size: int, spare: int) -> None:
        super().__init__(name, size + spare)
        self._size, self._spare = size, spare
        self._held: Counter[Hashable] = Counter()
        self._total = 0
        # Ordered sets: both lines are served from the front, and a job that is cancelled leaves from anywhere.
        self._waiting: OrderedDict[Hashable, OrderedDict[anyio.Event, None]] = OrderedDict()

    async def run_for(
        self, owner: Hashable, work: Callable[[], T], grace: float = 0, on_start: Callable[[], None] | None = None
    ) -> T:
        """Like `run`, once it is this owner's turn. `on_start` is called then."""

        def done(_: Future[T]) -> None:
            self._give_back(owner)
            finished.set()

        finished = anyio.Event()
        await self._take(owner)
        try:
            if on_start:
                on_start()
            job = self.start(work, done)
        except BaseException:
            self._give_back(owner)
            raise
        return await outcome(job, finished, grace)

    def _has_room(self, owner: Hashable) -> bool:
        return self._total < self._size + (0 if owner in self._held else self._spare)

    async def _take(self, owner: Hashable) -> None:
        if owner not in self._waiting and self._has_room(owner):
            self._give(owner)
            return
        line = self._waiting.setdefault(owner, OrderedDict())
        line[turn := anyio.Event()] = None
        try:
            await turn.wait()
        except BaseException:
            if turn.is_set():
                self._give_back(owner)
            else:
                del line[turn]
                if not line:
                    del self._waiting[owner]
            raise

    def _give(self, owner: Hashable) -> None:
        self._held[owner] += 1
        self._total += 1

    def _give_back(self, owner: Hashable) -> None:
        """Pass the thread to the first owner in line that may have it, which then goes to the back."""
        self._total -= 1
        self._held[owner] -= 1
        if not self._held[owner]:
            del self._held[owner]
        for first in list(islice(filter(self._has_room, self._waiting), 1)):
            line = self._waiting.pop(first)
            line.popitem(last=False)[0].set()
            self._give(first)
            if line:
                self._waiting[first] = line
