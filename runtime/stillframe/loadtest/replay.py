"""Replaying a trace on one LRU cache for each capacity and TTL, in a single pass."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from stillframe_actors.values.errors import SourceError

from ..simulator.lru import BlockLRU
from .results import Replay, TraceReport
from .timeline import Timeline
from .traces import Request, read_trace


class _BlockCache:
    """A request reads its longest cached prefix and touches its blocks in order. Then the cache evicts."""

    def __init__(self, capacity: float, ttl: float) -> None:
        self._blocks = BlockLRU(None if capacity == math.inf else int(capacity), ttl)

    def serve(self, request: Request, now: float) -> int:
        keys: Sequence[Hashable] = [(request.scope, b) for b in request.blocks] if request.scope else request.blocks
        held = self._blocks.match(keys, now)
        self._blocks.store(keys, now)
        return min(held * request.block_tokens, request.input_tokens)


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
        _, held, freed = prompts.pop(request.scope, (0, 0, 0))
        blocks = math.ceil(request.input_tokens / request.block_tokens)
        prompts[request.scope] = now, request.input_tokens, blocks
        self._blocks += blocks - freed
        while self._blocks > self._capacity:
            self._evict()
        return held if held <= request.input_tokens else 0

    def _evict(self) -> None:
        self._blocks -= self._prompts.popitem(last=False)[1][2]


def replay(
    path: Path,
    capacities: Sequence[float],
    ttls: Sequence[float],
    block_tokens: int | None,
    progress: Callable[[], None],
) -> TraceReport:
    """An infinite capacity or TTL is no limit. Ctrl-C ends the replay with what it has."""
    kind, requests = read_trace(path, block_tokens)
    settings = [(capacity, ttl) for capacity in capacities for ttl in ttls]
    caches = [(_SessionCache if kind == "csv" else _BlockCache)(*setting) for setting in settings]
    read, timelines = [0] * len(caches), [Timeline() for _ in caches]
    count = input_tokens = output_tokens = late = misfits = 0
    start = now = 0.0
    interrupted = False
    try:
        for request in requests:
            start = start if count else request.seconds
            late += request.seconds < now
            now = max(now, request.seconds)
            misfits += kind != "csv" and abs(len(request.blocks) - request.input_tokens / request.block_tokens) > 1
            hits = [cache.serve(request, now) for cache in caches]
            count, input_tokens = count + 1, input_tokens + request.input_tokens
            output_tokens += request.output_tokens
            for index, tokens in enumerate(hits):
                read[index] += tokens
                timelines[index].add(now - start, tokens, request.input_tokens)
            progress()
    except KeyboardInterrupt:
        interrupted = True
    if not count and not interrupted:
        raise SourceError(f"{path} holds no requests")
    runs = [
        Replay(
            capacity_blocks=None if capacity == math.inf else int(capacity),
            ttl_seconds=None if ttl == math.inf else ttl,
            token_hit_rate=tokens / input_tokens if input_tokens else None,
            cache_read_tokens=tokens,
            timeline=timeline.slices(),
        )
        for (capacity, ttl), tokens, timeline in zip(settings, read, timelines, strict=True)
    ]
    notices = []
    if late:
        notices.append(f"{late:,} requests are timed before an earlier line, and were replayed at that line's time")
    if misfits:
        notices.append(f"in {misfits:,} requests the blocks do not add up to the input length; check --block-tokens")
    return TraceReport(
        token_hit_rate=runs[0].token_hit_rate,
        interrupted=interrupted,
        trace=path.name,
        format=kind,
        requests=count,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        seconds=now - start,
        notices=notices,
        runs=runs,
    )
