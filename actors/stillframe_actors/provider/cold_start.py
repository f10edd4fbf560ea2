"""Letting one request go first on a cold prefix, so that its siblings read the cache instead of each writing it."""

from collections import OrderedDict

import anyio

from ..ports.clock import Clock
from ..values.caching import cache_seconds, minimum_tokens
from ..values.snapshot import TOOLS, Snapshot
from ..values.text import digest, estimate_tokens

REMEMBERED_PREFIXES = 50_000
WORTH_WAITING_TOKENS = 1024  # where the provider's minimum is not known


class ColdStart:
    """Tracks which prefixes are cached. Lifetimes follow the injected clock, and waits follow real time."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._warm_until: OrderedDict[str, float] = OrderedDict()
        self._writing: dict[str, anyio.Event] = {}

    async def approach(self, snapshot: Snapshot, patience: float) -> list[str]:
        """Wait for a request that is writing a part of this prefix. Returns the parts that the caller is to write."""
        cold = self._cold(snapshot)
        if cold and patience:
            with anyio.move_on_after(patience):
                # One wait for each tier and one for a leader that fails. More would queue everyone behind an outage.
                for _ in range(len(cold) + 1):
                    if not (writer := next(filter(None, map(self._writing.get, cold)), None)):
                        break
                    await writer.wait()
                    cold = self._cold(snapshot)
        claimed = [prefix for prefix in cold if prefix not in self._writing]
        for prefix in claimed:
            self._writing[prefix] = anyio.Event()
        return claimed

    def readable(self, snapshot: Snapshot, since: float) -> None:
        """Note that the prefix is cached, now that a request that started at `since` has its first output."""
        for prefix in _prefixes(snapshot):
            self._warm_until[prefix] = since + cache_seconds(snapshot.model)
            self._warm_until.move_to_end(prefix)
            if len(self._warm_until) > REMEMBERED_PREFIXES:
                self._warm_until.popitem(last=False)

    def release(self, claimed: list[str]) -> None:
        while claimed:
            self._writing.pop(claimed.pop()).set()

    def _cold(self, snapshot: Snapshot) -> list[str]:
        now = self._clock.now()
        return [prefix for prefix in _prefixes(snapshot) if self._warm_until.get(prefix, now) <= now]


def _prefixes(snapshot: Snapshot) -> list[str]:
    """A key for the prompt up to each tier that is long enough to cache. Profiles share the first ones."""
    if "prefixes" not in snapshot.wire:
        tools = snapshot.sources.get(TOOLS, "")
        key, tokens = digest(snapshot.model.listing + tools), estimate_tokens(tools)
        enough = (minimum_tokens(snapshot.model) or WORTH_WAITING_TOKENS) * 0.8  # our count is an estimate
        snapshot.wire["prefixes"] = []
        for tier in snapshot.tiers:
            key, tokens = digest(key + tier), tokens + estimate_tokens(tier)
            if tokens >= enough:
                snapshot.wire["prefixes"].append(key)
    prefixes: list[str] = snapshot.wire["prefixes"]
    return prefixes
