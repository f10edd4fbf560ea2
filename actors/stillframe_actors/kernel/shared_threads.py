"""A pool of threads that several owners share, so that none of them can keep the others waiting."""

from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import TypeVar

import anyio

from .fair_limit import FairLimit
from .threads import Workers, outcome

T = TypeVar("T")


class SharedWorkers(Workers):
    """Owners take turns at `size` threads.

    A thread cannot be taken back from a slow job. So when all are busy, an owner that has no job running gets one of
    `spare` further threads.
    """

    def __init__(self, name: str, size: int, spare: int) -> None:
        super().__init__(name, size + spare)
        self._size, self._spare = size, spare
        self._places = FairLimit(size)
        self._running: Counter[Hashable] = Counter()

    async def run_for(
        self, owner: Hashable, work: Callable[[], T], grace: float = 0, on_start: Callable[[], None] | None = None
    ) -> T:
        """Like `run`, once it is this owner's turn. `on_start` is called then."""

        def done(_: Future[T]) -> None:
            self._give_back(owner, spare)
            finished.set()

        finished = anyio.Event()
        if spare := self._places.taken == self._size and self._spare > 0 and owner not in self._running:
            self._spare -= 1
        else:
            await self._places.enter(owner)
        self._running[owner] += 1
        try:
            if on_start:
                on_start()
            job = self.start(work, done)
        except BaseException:
            self._give_back(owner, spare)
            raise
        return await outcome(job, finished, grace)

    def _give_back(self, owner: Hashable, spare: bool) -> None:
        self._running[owner] -= 1
        if not self._running[owner]:
            del self._running[owner]
        if spare:
            self._spare += 1
        else:
            self._places.leave()
