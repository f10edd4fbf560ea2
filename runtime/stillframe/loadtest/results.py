"""What a load test reports. These are the fields of `--json`; a figure that could not be measured is None."""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct

from .scenario import Scenario
from .timeline import Slice


class Latency(Struct, frozen=True):
    count: int
    p50: float
    p95: float
    p99: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self | None:
        """By nearest rank, so that each figure is one that was seen."""
        ranked, count = sorted(seconds), len(seconds)
        return cls(count, *(ranked[(count * percent - 1) // 100] for percent in (50, 95, 99))) if ranked else None


class Run(Struct, frozen=True, kw_only=True):
    """One workload under one policy and TTL. Tokens and cost include summaries and reviews."""

    on_drift: str
    cache_ttl: str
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
        return f"{self.on_drift}, {self.cache_ttl}"


class WorkloadReport(Struct, frozen=True, kw_only=True):
    simulated: bool
    token_hit_rate: float | None  # of the first run
    interrupted: bool
    scenario: Scenario
    peak_memory_bytes: int
    notices: list[str]
    runs: list[Run]  # the cheapest first


class Replay(Struct, frozen=True, kw_only=True):
    capacity_blocks: int | None
    ttl_seconds: float | None
    token_hit_rate: float | None
    cache_read_tokens: int
    timeline: list[Slice]

    @property
    def name(self) -> str:
        capacity = "unlimited" if self.capacity_blocks is None else f"{self.capacity_blocks:,}"
        return f"{capacity} blocks" + ("" if self.ttl_seconds is None else f", {self.ttl_seconds:,g} s")


class TraceReport(Struct, frozen=True, kw_only=True):
    simulated: bool = True  # the traffic was real, but the cache is a model
    token_hit_rate: float | None  # of the first run
    interrupted: bool
    trace: str
    format: str
    requests: int
    input_tokens: int
    output_tokens: int
    seconds: float
    notices: list[str]
    runs: list[Replay]


Report = WorkloadReport | TraceReport
