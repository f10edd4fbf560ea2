"""A report as headed tables of text, which the terminal and the HTML page both show."""

from typing import NamedTuple

from ..cli.output import count
from .results import Latency, Report, Run, TraceReport, WorkloadReport


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def headline(report: Report) -> str:
    if isinstance(report, TraceReport):
        text = f"{report.trace} ({report.format}): {report.requests:,} requests, {report.input_tokens:,} input tokens"
    else:
        scenario, seconds = report.scenario, max((run.seconds for run in report.runs), default=0)
        size = f"{count(scenario.sessions, 'session')} of {count(scenario.turns, 'turn')}"
        text = f"{scenario.model}: {size} over {_span(seconds)}"
    return f"{'Simulated' if report.simulated else 'Measured'}. {text}"


def _span(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 180 else f"{seconds:.0f} s"


def warnings(report: Report) -> list[str]:
    found = ["interrupted: these figures cover only what had finished"] if report.interrupted else []
    if isinstance(report, WorkloadReport):
        for run in report.runs:
            found += [f"{run.name}: {count(turns, 'turn')} failed: {error}" for error, turns in run.errors.items()]
    return found + report.notices


def tables(report: Report) -> list[Table]:
    label = " (simulated)" if report.simulated else ""
    if isinstance(report, TraceReport):
        rows = [[run.name, _percent(run.token_hit_rate, 2), f"{run.cache_read_tokens:,}"] for run in report.runs]
        return [Table(f"Cache{label}", ["Capacity, TTL", "Token hit rate", "Tokens read"], rows)]
    runs = report.runs
    cents = all((run.cost or 0) >= 1 for run in runs)
    causes = sorted({cause for run in runs for cause in run.misses})
    found = [
        Table(
            f"Cost and cache{', the cheapest first' if len(runs) > 1 else ''}{label}",
            ["Policy, TTL", "Cost", "Token hit rate", "Reusable read", "Summary hit rate", "Stale turns"],
            [_overview(run, 2 if cents else 4) for run in runs],
        ),
        Table(
            f"Misses by cause{label}",
            ["Policy, TTL", "Requests", *(cause.replace("_", " ") for cause in causes)],
            [
                [run.name, f"{sum(run.requests.values()):,}", *(f"{run.misses.get(cause, 0):,}" for cause in causes)]
                for run in runs
            ],
        ),
        Table(
            f"Seconds to the first token, p50 / p95 / p99{label}",
            ["Policy, TTL", "Hits", "Misses"],
            [[run.name, _spread(run.first_token_hit_seconds), _spread(run.first_token_miss_seconds)] for run in runs],
        ),
        Table(
            "Rebuilds, p50 / p95 / p99",
            ["Policy, TTL", "Count", f"Seconds{label}", "Own work, real ms"],
            [
                [run.name, f"{waits.count:,}", _spread(waits), _spread(run.rebuild_work_seconds, 1000, 1)]
                for run in runs
                if (waits := run.rebuild_seconds)
            ],
        ),
    ]
    return [table for table in found if table.rows]


def _percent(rate: float | None, digits: int = 1) -> str:
    return "-" if rate is None else f"{rate:.{digits}%}"


def _overview(run: Run, digits: int) -> list[str]:
    return [
        run.name if run.complete else f"{run.name} (partial)",
        "-" if run.cost is None else f"${run.cost:,.{digits}f}",
        *map(_percent, (run.token_hit_rate, run.reusable_read_rate, run.summary_hit_rate)),
        f"{run.stale_turns:,} of {run.turns:,}",
    ]


def _spread(latency: Latency | None, scale: int = 1, digits: int = 2) -> str:
    figures = (latency.p50, latency.p95, latency.p99) if latency else ()
    return " / ".join(f"{figure * scale:,.{digits}f}" for figure in figures) or "-"
