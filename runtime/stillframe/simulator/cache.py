"""The prompt cache, under each provider's rules.

A request reads when it starts, and what it writes is visible from its first token, so one that starts in between
misses. Lifetimes count from the start.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from .lru import BlockLRU
from .prefix import Marker, Point, Prefix, with_marker
from .rules import Rules
from .wire import Bill, RefusalError, Request

_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200, "24h": 86_400}

Write = Callable[[], None]


class Cache:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[bytes, tuple[float, int]] = OrderedDict()  # last use and lifetime; oldest first
        self._blocks: dict[float | None, BlockLRU] = {}  # by lifetime

    def read(self, prefix: Prefix, request: Request, rules: Rules, now: float) -> tuple[Bill, Write]:
        match rules.cache:
            case "anthropic":
                markers = _markers(prefix, request)
                if prefix.invalidated:
                    markers = tuple(_invalidate(marker, prefix.invalidated) for marker in markers)
                reach = [point for marker in markers for point in marker.reach]
                return self._at_breakpoints(prefix, reach, [(m.reach[-1], m.ttl) for m in markers], rules, now)
            case "openai":
                reach, writes = _openai_breakpoints(prefix, request)
                return self._at_breakpoints(prefix, reach, [(point, request.ttl) for point in writes], rules, now)
            case "blocks":
                return self._in_blocks(prefix, request, rules, now)
            case "off":
                return Bill(prefix.tokens), lambda: None

    def keep(self, prefix: Prefix, rules: Rules, now: float) -> None:
        """Hold a prompt with its reply."""
        self._pool(rules.ttl).store(prefix.block_keys(), now)

    def _in_blocks(self, prefix: Prefix, request: Request, rules: Rules, now: float) -> tuple[Bill, Write]:
        pool = self._pool(lifetime_of(prefix, request, rules))
        keys = prefix.block_keys() if prefix.tokens >= rules.minimum else []
        # The last token is always computed, since the reply starts from it.
        read = min(pool.match(reversed(keys), now), (prefix.tokens - 1) // rules.block_tokens) * rules.block_tokens
        # Stored last block first, so that eviction shortens a prompt and never breaks it in the middle.
        return Bill(prefix.tokens, read if read >= rules.minimum else 0), partial(pool.store, keys, now)

    def _pool(self, ttl: float | None) -> BlockLRU:
        if ttl not in self._blocks:
            self._blocks[ttl] = BlockLRU(self._capacity, ttl)
        return self._blocks[ttl]

    def _at_breakpoints(
        self, prefix: Prefix, reach: list[Point], writes: list[tuple[Point, str]], rules: Rules, now: float
    ) -> tuple[Bill, Write]:
        bill = Bill(prefix.tokens)
        for point in sorted(reach, key=lambda point: -point.tokens):
            if lifetime := self._lifetime(point, now):
                bill.read = point.tokens
                self._write([(point, lifetime)], now)
                break
        writes = [(point, ttl) for point, ttl in writes if point.tokens >= rules.minimum]
        for point, ttl in writes:
            bill.written = max(bill.written, point.tokens - bill.read)
            if ttl in ("1h", "12h"):
                bill.written_long = bill.written
        return bill, partial(self._write, [(point, _SECONDS[ttl]) for point, ttl in writes], now)

    def _lifetime(self, point: Point, now: float) -> int:
        """Return an entry's lifetime, or zero if it is absent or has expired."""
        used, lifetime = self._entries.get(point.key, (0, 0))
        return lifetime if now <= used + lifetime else 0

    def _write(self, writes: Iterable[tuple[Point, int]], now: float) -> None:
        entries = self._entries
        for point, lifetime in writes:
            lifetime = max(lifetime, self._lifetime(point, now))
            entries[point.key] = max(now, entries.pop(point.key, (now, 0))[0]), lifetime
        while len(entries) > self._capacity or (entries and sum(next(iter(entries.values()))) < now):
            entries.popitem(last=False)


def lifetime_of(prefix: Prefix, request: Request, rules: Rules) -> float | None:
    """For how many idle seconds the cache keeps the end of what a request writes. None is no limit."""
    if rules.cache == "anthropic":
        return _SECONDS[markers[-1].ttl if (markers := _markers(prefix, request)) else "5m"]
    if rules.cache == "openai":
        return _SECONDS[request.ttl]
    if rules.short_retention and request.retention == "in_memory":
        return _SECONDS["5m"]
    return _SECONDS["24h"] if rules.hosted_by_openai and request.retention == "24h" else rules.ttl


def _markers(prefix: Prefix, request: Request) -> tuple[Marker, ...]:
    """List a request's markers. A top-level `cache_control` marks the last block."""
    markers = prefix.markers
    if not request.marker:
        return markers
    if not markers or markers[-1].reach is not prefix.points:
        return with_marker(markers, Marker(request.marker, prefix.points))
    if markers[-1].ttl != request.marker:
        raise RefusalError("cache_control: the last block already has a cache_control with another ttl")
    return markers


def _invalidate(marker: Marker, tiers: frozenset[int]) -> Marker:
    """Change a marker's keys for the tiers that an image or a citation has invalidated, and for those after them."""
    reach = [replace(at, key=at.key + bytes(sorted(tier for tier in tiers if tier <= at.tier))) for at in marker.reach]
    return Marker(marker.ttl, tuple(reach))


def _openai_breakpoints(prefix: Prefix, request: Request) -> tuple[list[Point], list[Point]]:
    """List the points at which to look for an entry, and those at which to write one."""
    if not request.implicit or not prefix.implicit:
        return list(prefix.explicit), list(prefix.explicit[-4:])
    ends = [point for point in (prefix.opening, *prefix.points) if point and point.tokens < prefix.implicit.tokens]
    return [*prefix.explicit, *ends, prefix.implicit], [*prefix.explicit[-3:], prefix.implicit]
