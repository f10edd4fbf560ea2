"""What all of a runtime's assemblers share: batched reads, and the snapshots in use.

Profiles inherit the root's files and sessions share projects, so each is read once for everyone.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

from ..kernel import Batcher, MixedBatcher, Promise, Workers
from ..ports.clock import Clock
from ..ports.files import stamp
from ..values.snapshot import Snapshot

LAG_SECONDS = 1.0
CAPACITY = 20_000

Reading = tuple[Callable[[Any, Any], Any], Hashable]  # a function and its key; it also gets its previous result


class SourceCache:
    def __init__(self, workers: Workers, lookups: MixedBatcher, clock: Clock, with_store: bool) -> None:
        """`with_store` says that the store makes its checks in `lookups` too."""
        self.workers, self.lookups = workers, lookups
        self._clock, self._with_store = clock, with_store
        self._reads: Batcher[dict[Reading, Any], dict[Reading, Any]] = Batcher(workers, _read_all)
        self._results: OrderedDict[Reading, tuple[float, Any]] = OrderedDict()
        self._snapshots: WeakValueDictionary[str, Snapshot] = WeakValueDictionary()

    def stamps(self, paths: tuple[str, ...]) -> Promise[tuple[Hashable, ...]]:
        """Stamp these paths. A turn checks the store next, so the two share a thread hop where they can."""
        if paths:
            return (self.lookups.queue if self._with_store else self.lookups.post)(_stamp_all, paths)
        none: Promise[tuple[Hashable, ...]] = Promise()
        none.resolve(())
        return none

    async def read(self, wanted: list[Reading], exact: bool) -> list[Any]:
        """Get each result as of now, or, unless `exact`, as of up to a second ago. It takes one thread hop at most."""
        now, results, due = self._clock.now(), {}, {}
        for reading in wanted:
            read_at, results[reading] = self._results.get(reading, (-math.inf, None))
            if exact or not 0 <= now - read_at < LAG_SECONDS:
                due[reading] = results[reading]
        for reading, result in (await self._reads.post(due).wait()).items() if due else ():
            results[reading], self._results[reading] = result, (now, result)
            self._results.move_to_end(reading)
            if len(self._results) > CAPACITY:
                self._results.popitem(last=False)
        return [results[reading] for reading in wanted]

    def share(self, snapshot: Snapshot) -> Snapshot:
        """Return the one copy of this snapshot in RAM, so that sessions with the same prompt share it."""
        return self._snapshots.setdefault(snapshot.digest, snapshot)


def _stamp_all(batch: list[tuple[str, ...]]) -> list[tuple[Hashable, ...]]:
    stamps = {path: stamp(path) for path in set().union(*batch)}
    return [tuple(map(stamps.get, paths)) for paths in batch]


def _read_all(batch: list[dict[Reading, Any]]) -> list[dict[Reading, Any]]:
    latest = {reading: previous for due in batch for reading, previous in due.items()}
    results = {(read, key): read(key, previous) for (read, key), previous in latest.items()}
    return [{reading: results[reading] for reading in due} for due in batch]
