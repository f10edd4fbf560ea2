"""What a load test reports. These are the fields of `--json`; a figure that could not be measured is None."""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct

from stillframe_actors.values.keep_alive import KeepAlive

from .scenario import Policy, Scenario, Ttl
from .timeline import Slice


class Latency(Struct, frozen=True):
    count: int
    p50: float
    p95: float
    p99: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self | None:
        """Take the percentiles by nearest rank, so that each figure is one that was seen."""
        ranked, count = sorted(seconds), len(seconds)
        return cls(count, *(ranked[(count * percent - 1) // 100] for percent in (50, 95, 99))) if ranked else None


class Advice(Struct, frozen=True):
    """The answer with which a report starts."""

    summary: str
    settings: dict[str, str | float] = {}  # the keys of config.yaml to change, with dots
    config: str = ""  # the same, as lines of YAML
    saving: float | None = None  # in US dollars, over the traffic that was played
    remarks: list[str] = []


def _keep_alive_name(setting: KeepAlive) -> list[str]:
    if setting == "off":
        return []
    return ["keep-alive" if isinstance(setting, str) else f"keep-alive {setting:g}m"]


def _capacity_name(tokens: int | None) -> str:
    return "unlimited" if tokens is None else f"{tokens:,} tokens"


class Run(Struct, frozen=True, kw_only=True):
    """One workload under one set of settings. Tokens and cost include summaries, reviews and pings."""

    on_drift: Policy
    cache_ttl: Ttl
    keep_alive: KeepAlive
    self_hosted: bool  # the cache was an LRU of blocks that never expire, so the run has no price
    capacity_tokens: int | None  # of that cache, if it had a limit
    token_hit_rate: float | None
    reusable_read_rate: float | None
    warm_read_rate: float | None
    summary_hit_rate: float | None
    misses: dict[str, int]
    cost: float | None
    turns: int
    stale_turns: int
    failed_turns: int
    errors: dict[str, int]
    requests: dict[str, int]
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    memory_writes: int
    hand_edits: int
    restarts: int
    peak_resident_sessions: int
    seconds: float
    first_token_hit_seconds: Latency | None
    first_token_miss_seconds: Latency | None
    turn_seconds: Latency | None
    rebuild_seconds: Latency | None
    rebuild_work_seconds: Latency | None  # always on the real clock
    complete: bool
    timeline: list[Slice]

    @property
    def name(self) -> str:
        cache = _capacity_name(self.capacity_tokens) if self.self_hosted else self.cache_ttl
        return ", ".join([self.on_drift, cache, *_keep_alive_name(self.keep_alive)])

    @property
    def uncached_tokens(self) -> int:
        return self.input_tokens - self.cache_read_tokens


class WorkloadReport(Struct, frozen=True, kw_only=True):
    advice: Advice = Advice("")
    simulated: bool
    token_hit_rate: float | None  # of the first run
    interrupted: bool
    scenario: Scenario
    peak_memory_bytes: int
    left_out: list[str]  # what the agent of `--from-home` has, and this workload lacks
    notices: list[str]
    runs: list[Run]  # the cheapest first
    keep_alive_runs: list[Run]  # a comparison's advised policy again, with keep-alive switched the other way


class SessionsReport(Struct, frozen=True, kw_only=True):
    """A replay of stored sessions."""

    advice: Advice = Advice("")
    simulated: bool = True  # the traffic was real, but the cache is a model
    token_hit_rate: float | None  # of the first run
    interrupted: bool = False
    sessions: int
    models: list[str]
    recorded_cost: float | None  # the sum of the stored receipts
    as_recorded: Run  # the replay with the rebuilds, notes, TTLs and pings that really were
    notices: list[str]
    runs: list[Run]  # the cheapest first


class Replay(Struct, frozen=True, kw_only=True):
    """One trace under one capacity, TTL and keep-alive. Pings count in the costs, and not in the tokens."""

    capacity_blocks: int | None
    capacity_tokens: int | None
    ttl_seconds: float | None
    keep_alive: KeepAlive
    token_hit_rate: float | None
    cache_read_tokens: int
    cost: float | None
    input_cost: float | None
    pings: int
    timeline: list[Slice]

    @property
    def cache_ttl(self) -> str:
        if self.ttl_seconds is None:
            return "no expiry"
        size, unit = next((pair for pair in ((3600, "h"), (60, "m")) if self.ttl_seconds % pair[0] == 0), (1, "s"))
        return f"{self.ttl_seconds / size:,.0f}{unit}"

    @property
    def name(self) -> str:
        capacity = [_capacity_name(self.capacity_tokens)] if self.cost is None else []
        return ", ".join([*capacity, self.cache_ttl, *_keep_alive_name(self.keep_alive)])


class TraceReport(Struct, frozen=True, kw_only=True):
    advice: Advice = Advice("")
    simulated: bool = True  # the traffic was real, but the cache is a model
    token_hit_rate: float | None  # of the first run
    interrupted: bool
    trace: str
    format: str
    model: str | None  # whose prices were used
    block_tokens: int
    requests: int
    input_tokens: int
    output_tokens: int
    seconds: float
    foresight_input_cost: float | None
    notices: list[str]
    runs: list[Replay]


Report = WorkloadReport | SessionsReport | TraceReport


def policy_runs(report: WorkloadReport | SessionsReport) -> list[Run]:
    """Every run of a report, the cheapest first."""
    return ranked([*report.runs, *(report.keep_alive_runs if isinstance(report, WorkloadReport) else ())])


def ranked(runs: list[Run]) -> list[Run]:
    """Sort runs, the cheapest first, or by uncached input where there is no price. Those that ended early come last."""
    return sorted(runs, key=lambda run: (not run.complete, run.cost or 0, run.uncached_tokens))
