"""Two bounded tables: the cache of blocks, and a cheaper one for the simulator's own bookkeeping."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

V = TypeVar("V")


class BlockLRU:
    """At most `capacity` blocks, each kept for `ttl` seconds after its last use. None is no limit."""

    def __init__(self, capacity: int | None = None, ttl: float | None = None) -> None:
        self._capacity = math.inf if capacity is None else capacity
        self._ttl = math.inf if ttl is None else ttl
        self._used: OrderedDict[Hashable, float] = OrderedDict()  # least recently first

    def __len__(self) -> int:
        return len(self._used)

    def match(self, keys: Iterable[Hashable], now: float = 0) -> int:
        """How many of the leading keys are held. Looking does not count as use."""
        count, oldest, last_used = 0, now - self._ttl, self._used.get
        for key in keys:
            if (at := last_used(key)) is None or at < oldest:
                break
            count += 1
        return count

    def store(self, keys: Iterable[Hashable], now: float = 0) -> None:
        """Use each key in order, so that the first is the first to go, then evict."""
        used, oldest = self._used, now - self._ttl
        for key in keys:
            if used.setdefault(key, now) < now:
                used[key] = now
            used.move_to_end(key)
        while len(used) > self._capacity or (used and next(iter(used.values())) < oldest):
            used.popitem(last=False)


class Recent(Generic[V]):
    """Keeps at least the latest `budget` worth of values, and at most twice that."""

    def __init__(self, budget: int) -> None:
        self._budget = self._room = budget
        self._new: dict[Hashable, V] = {}
        self._old: dict[Hashable, V] = {}

    def get(self, key: Hashable) -> V | None:
        return self._new.get(key) or self._old.get(key)

    def put(self, key: Hashable, value: V, weight: int = 1) -> None:
        if self._room < weight:
            self._new, self._old, self._room = {}, self._new, self._budget
        self._new[key] = value
        self._room -= weight
