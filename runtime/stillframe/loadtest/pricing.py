"""What requests would cost on a hosted model, for replays that send none."""

import heapq
import itertools
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from stillframe_actors.provider import pings, prices
from stillframe_actors.values.caching import cache_seconds, minimum_tokens
from stillframe_actors.values.keep_alive import KeepAlive, ping_interval
from stillframe_actors.values.rates import Price
from stillframe_actors.values.receipts import Usage
from stillframe_actors.values.snapshot import ModelSpec

T = TypeVar("T")


class Tariff:
    """A model's prices, which are the list's unless given, and its cache lifetime under one `cache_ttl`. It blocks."""

    def __init__(self, model: ModelSpec, at: float, price: Price | None = None) -> None:
        self.model, self.lifetime, self.minimum = model, cache_seconds(model), minimum_tokens(model)
        self._info, self._at = price or prices.look_up(model), at

    def usage(self, tokens: int, read: int, output: int = 0) -> Usage:
        """The usage of a prompt that finds that much in the cache and writes the rest, if it is long enough to."""
        return Usage(tokens, output, read, tokens - read) if tokens >= self.minimum else Usage(tokens, output, 0, 0)

    def price(self, usage: Usage) -> float | None:
        """In US dollars, or None if the model has no known price."""
        return prices.cost(self._info, self.model, usage, None, self._at) if self._info else None

    def cost(self, tokens: int, read: int, output: int = 0) -> float | None:
        return self.price(self.usage(tokens, read, output))

    def pings(self, setting: KeepAlive, tokens: int) -> int:
        """The most pings that the runtime would send after a prompt of this size."""
        return pings.planned(setting, self.model, self._info, tokens, self._at)


class PingQueue(Generic[T]):
    """The pings that idle sessions are due. A session's next plan cancels what is left of its last."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, tuple[int, float, T]] = {}  # the plan's number, its interval and its prompt
        self._due: list[tuple[float, int, Hashable, int]] = []  # when, the plan's number, the session, the pings left
        self._numbers = itertools.count()

    def cancel(self, session: Hashable) -> None:
        self._plans.pop(session, None)

    def plan(self, session: Hashable, prompt: T, at: float, count: int, lifetime: float) -> None:
        self.cancel(session)
        if count:
            number, interval = next(self._numbers), ping_interval(lifetime)
            self._plans[session] = number, interval, prompt
            heapq.heappush(self._due, (at + interval, number, session, count))

    def before(self, now: float) -> Iterator[tuple[float, T]]:
        """Take each ping that is due earlier than `now`, with its time."""
        while self._due and self._due[0][0] < now:
            at, number, session, left = heapq.heappop(self._due)
            if (plan := self._plans.get(session)) and plan[0] == number:
                if left > 1:
                    heapq.heappush(self._due, (at + plan[1], number, session, left - 1))
                else:
                    del self._plans[session]
                yield at, plan[2]
