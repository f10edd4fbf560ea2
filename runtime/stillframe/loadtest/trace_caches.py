"""Models of a cache for traces. Each one's `serve` takes a request and returns the tokens that it read."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence

from ..simulator.lru import BlockLRU
from .traces import Format, Request


class _BlockCache:
    """A request reads its longest cached prefix and touches its blocks in order. Then the cache evicts."""

    def __init__(self, capacity: float, ttl: float) -> None:
        self._blocks = BlockLRU(None if capacity == math.inf else int(capacity), ttl)

    def serve(self, request: Request, now: float) -> int:
        keys: Sequence[Hashable] = [(request.scope, b) for b in request.blocks] if request.scope else request.blocks
        held = self._blocks.match(keys, now)
        self._blocks.store(keys, now)
        return min(held * request.block_tokens, request.input_tokens)


class _ExpiringCache:
    """Blocks that leave only by expiring. No order of use has to be kept, which makes this several times faster."""

    def __init__(self, ttl: float) -> None:
        self._ttl, self._swept = ttl, -math.inf
        self._used: dict[str, dict[int, float]] = {}  # for each scope, when each block was last used

    def serve(self, request: Request, now: float) -> int:
        oldest = now - self._ttl
        if self._swept < oldest:
            self._sweep(oldest)
            self._swept = now
        used = self._used.setdefault(request.scope, {})
        times = map(used.get, request.blocks, itertools.repeat(-math.inf))
        held = len(list(itertools.takewhile(oldest.__le__, times)))
        used.update(zip(request.blocks, itertools.repeat(now)))
        return min(held * request.block_tokens, request.input_tokens)

    def _sweep(self, oldest: float) -> None:
        for scope, used in list(self._used.items()):
            if max(used.values(), default=-math.inf) < oldest:
                del self._used[scope]
            elif min(used.values()) < oldest:
                self._used[scope] = {block: at for block, at in used.items() if at >= oldest}


class _SessionCache:
    """Where only sizes are known: a prompt extends its session's last one, unless it is shorter."""

    def __init__(self, capacity: float, ttl: float) -> None:
        self._capacity, self._ttl = capacity, ttl
        self._prompts: OrderedDict[str, tuple[float, int, int]] = OrderedDict()  # last use, tokens, blocks
        self._blocks = 0

    def serve(self, request: Request, now: float) -> int:
        prompts = self._prompts
        while prompts and now - next(iter(prompts.values()))[0] > self._ttl:
            self._evict()
        _, held, freed = prompts.pop(request.session, (0, 0, 0))
        blocks = math.ceil(request.input_tokens / request.block_tokens)
        prompts[request.session] = now, request.input_tokens, blocks
        self._blocks += blocks - freed
        while self._blocks > self._capacity:
            self._evict()
        return held if held <= request.input_tokens else 0

    def _evict(self) -> None:
        self._blocks -= self._prompts.popitem(last=False)[1][2]


def new_cache(kind: Format, capacity: float, ttl: float) -> _BlockCache | _ExpiringCache | _SessionCache:
    """Make the cache that suits a trace.

    The capacity is in blocks and the TTL in seconds. An infinite one is no limit.
    """
    if kind == "csv":
        return _SessionCache(capacity, ttl)
    return _ExpiringCache(ttl) if ttl < capacity == math.inf else _BlockCache(capacity, ttl)
