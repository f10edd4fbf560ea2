"""What all of a runtime's assemblers share: batched reads, and the snapshots in use.

Profiles inherit the root's files and sessions share projects, so each is read once for everyone.
"""

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ..clock import Clock
from ..files import stamp
from ..kernel import Batcher, Workers
from ..snapshot import Snapshot

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

LAG_SECONDS = 1.0
CAPACITY = 20_000

_Read = tuple[Callable[[Any, Any], Any], Hashable, Any]  # the function, its key, and its previous result


class Shelf:
    def __init__(self, workers: Workers, clock: Clock) -> None:
        self.workers = workers
        self._clock = clock
        self._stamps: Batcher[tuple[str, ...], tuple[Hashable, ...]] = Batcher(workers, _stamp_all)
        self._reads: Batcher[_Read, Any] = Batcher(workers, _read_all)
        self._results: OrderedDict[Hashable, tuple[float, Any]] = OrderedDict()
        self._snapshots: WeakValueDictionary[str, Snapshot] = WeakValueDictionary()

    async def stamps(self, paths: tuple[str, ...]) -> tuple[Hashable, ...]:
        return await self._stamps.submit(paths) if paths else ()

    async def read(self, read: Callable[[K, T | None], T], key: K, exact: bool) -> T:
        """`read(key, previous result)` as of now, or, unless `exact`, as of up to a second ago."""
        now = self._clock.now()
        read_at, previous = self._results.get((read, key), (None, None))
        if not exact and read_at is not None and 0 <= now - read_at < LAG_SECONDS:
            return previous  # type: ignore[return-value]
        result: T = await self._reads.submit((read, key, previous))
        self._results[read, key] = now, result
        self._results.move_to_end((read, key))
        if len(self._results) > CAPACITY:
            self._results.popitem(last=False)
        return result

    def share(self, snapshot: Snapshot) -> Snapshot:
        """The one copy of this snapshot in RAM."""
        return self._snapshots.setdefault(snapshot.digest, snapshot)


def _stamp_all(batch: list[tuple[str, ...]]) -> list[tuple[Hashable, ...]]:
    stamp_once = functools.cache(stamp)
    return [tuple(map(stamp_once, paths)) for paths in batch]


def _read_all(batch: list[_Read]) -> list[Any]:
    latest = {(read, key): previous for read, key, previous in batch}
    results = {(read, key): read(key, previous) for (read, key), previous in latest.items()}
    return [results[read, key] for read, key, _ in batch]
