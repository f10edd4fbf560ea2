"""Replaying a trace on one cache for each setting, in a single pass, and pricing what a provider would sell."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stillframe_actors.values.errors import SourceError, UsageError
from stillframe_actors.values.keep_alive import KeepAlive

from .foresight import Foresight
from .pricing import PingQueue, Tariff
from .results import Replay, TraceReport
from .targets import model_specs
from .timeline import Timeline
from .trace_caches import new_cache
from .traces import Format, Request, read_trace


@dataclass(frozen=True)
class Sweep:
    """The settings to try, each with each. An infinite capacity or TTL is no limit."""

    model: str
    capacities: Sequence[float]  # if there is none, the cache is the provider's
    in_tokens: bool  # if not, the capacities are in blocks
    ttls: Sequence[float]  # if there is none, the model's own
    keep_alive: KeepAlive
    compare: bool  # try each of the model's TTLs with and without keep-alive, and foresight


class _Trial:
    """One setting, and what the trace has come to under it. Without a tariff it has no price and no pings."""

    def __init__(self, kind: Format, capacity: float, ttl: float, keep_alive: KeepAlive, tariff: Tariff | None) -> None:
        self._capacity, self._ttl, self._tariff = capacity, ttl, tariff
        self._keep_alive: KeepAlive = keep_alive
        self._cache, self._timeline = new_cache(kind, capacity, ttl), Timeline()
        self._queue: PingQueue[Request] = PingQueue()
        self._input_cost = self._output_cost = 0.0
        self._pings = self._read = 0
        self.latest_read = 0

    def serve(self, request: Request, now: float) -> None:
        self.ping_until(now)
        self.latest_read = self._cache.serve(request, now)

    def count(self, request: Request, now: float, start: float) -> None:
        """Add the request that was just served to the totals."""
        tokens, tariff = request.input_tokens, self._tariff
        self._read += self.latest_read
        self._timeline.add(now - start, self.latest_read, tokens)
        if tariff:
            self._input_cost += (input_cost := tariff.cost(tokens, self.latest_read) or 0)
            self._output_cost += (tariff.cost(tokens, self.latest_read, request.output_tokens) or 0) - input_cost
            if request.session and not request.delegated:
                self._queue.plan(request.session, request, now, tariff.pings(self._keep_alive, tokens), self._ttl)

    def ping_until(self, now: float) -> None:
        for at, request in self._queue.before(now):
            assert self._tariff
            self._cache.serve(request, at)
            self._pings += 1
            self._input_cost += self._tariff.cost(request.input_tokens, request.input_tokens) or 0

    def result(self, input_tokens: int, block_tokens: int) -> Replay:
        blocks = None if self._capacity == math.inf else int(self._capacity)
        return Replay(
            capacity_blocks=blocks,
            capacity_tokens=None if blocks is None else blocks * block_tokens,
            ttl_seconds=None if self._ttl == math.inf else self._ttl,
            keep_alive=self._keep_alive,
            token_hit_rate=self._read / input_tokens if input_tokens else None,
            cache_read_tokens=self._read,
            cost=self._input_cost + self._output_cost if self._tariff else None,
            input_cost=self._input_cost if self._tariff else None,
            pings=self._pings,
            timeline=self._timeline.slices(),
        )


def replay_trace(path: Path, sweep: Sweep, block_tokens: int | None, progress: Callable[[], None]) -> TraceReport:
    """Replay a trace under every setting of the sweep. Ctrl-C ends it with what it has."""
    kind, requests = read_trace(path, block_tokens)
    if (first := next(requests, None)) is None:
        raise SourceError(f"{path} holds no requests")
    tariffs, notices = _tariffs(sweep), []
    if not first.session and sweep.keep_alive != "off":
        raise UsageError("--keep-alive needs a trace that has sessions, and Mooncake's format has none")
    if not first.session and sweep.compare:
        notices.append("Mooncake's format has no sessions, so keep-alive and foresight were left out")
    trials = _trials(kind, first, sweep, tariffs)
    foresight = Foresight(list(tariffs.values())) if sweep.compare and first.session else None
    count = input_tokens = output_tokens = late = misfits = 0
    start = now = first.seconds
    interrupted = False
    try:
        for request in itertools.chain([first], requests):
            late += request.seconds < now
            now = max(now, request.seconds)
            misfits += kind != "csv" and abs(len(request.blocks) - request.input_tokens / request.block_tokens) > 1
            for trial in trials:
                trial.serve(request, now)
            count, input_tokens = count + 1, input_tokens + request.input_tokens
            output_tokens += request.output_tokens
            for trial in trials:
                trial.count(request, now, start)
            if foresight:
                foresight.add(request, [trial.latest_read for trial in trials[: len(tariffs)]])
            progress()
        for trial in trials:
            trial.ping_until(math.inf)  # no session says that it has ended, so each gets its last pings
    except KeyboardInterrupt:
        interrupted = True
    runs = [trial.result(input_tokens, first.block_tokens) for trial in trials]
    if late:
        notices.append(f"{late:,} requests are timed before an earlier line, and were replayed at that line's time")
    if misfits:
        notices.append(f"in {misfits:,} requests the blocks do not add up to the input length; check --block-tokens")
    return TraceReport(
        token_hit_rate=runs[0].token_hit_rate,
        interrupted=interrupted,
        trace=path.name,
        format=kind,
        model=sweep.model if any(run.cost is not None for run in runs) else None,
        block_tokens=first.block_tokens,
        requests=count,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        seconds=now - start,
        foresight_input_cost=foresight.input_cost if foresight else None,
        notices=notices,
        runs=runs,
    )


def _tariffs(sweep: Sweep) -> dict[float, Tariff]:
    """The model's prices for each lifetime that it offers, the default first. A cache of your own has none."""
    if sweep.capacities or list(sweep.ttls) == [math.inf]:
        return {}
    tariffs = [Tariff(model, time.time()) for model in model_specs(sweep.model)]
    if tariffs[0].cost(1, 0) is None:
        raise UsageError(f"no price is known for --model {sweep.model}; name a hosted model, or leave it out")
    return {tariff.lifetime: tariff for tariff in tariffs}


def _trials(kind: Format, first: Request, sweep: Sweep, tariffs: dict[float, Tariff]) -> list[_Trial]:
    """Make a trial for each setting.

    In a comparison, the trials without pings come first, in the order of the tariffs.
    """
    ttls = sweep.ttls or list(tariffs)[: None if sweep.compare else 1]
    if sweep.keep_alive != "off" and not set(ttls) <= set(tariffs):
        offered = " or ".join(f"{lifetime / 60:g}m" for lifetime in tariffs)
        raise UsageError(f"--keep-alive needs a --ttl that {sweep.model} offers: {offered}")
    settings: list[KeepAlive] = ["off", "auto"] if sweep.compare and first.session else [sweep.keep_alive]
    unit = first.block_tokens if sweep.in_tokens else 1
    sizes = [size if size == math.inf else size // unit for size in sweep.capacities or [math.inf]]
    return [
        _Trial(kind, size, ttl, keep_alive, tariffs.get(ttl))
        for keep_alive, size, ttl in itertools.product(settings, sizes, ttls)
    ]
