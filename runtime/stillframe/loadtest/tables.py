"""A report as headed tables of text, which the terminal and the HTML page both show."""

from typing import NamedTuple

from ..figures import count, dollars, percent, span
from .results import Latency, Report, Run, SessionsReport, TraceReport, WorkloadReport, policy_runs

DEFINITIONS = {
    "hold, notify, rebuild_when_cold, rebuild": "The values of context.on_drift. When memory changes, hold keeps the "
    "prompt as it is, notify appends a note, rebuild_when_cold makes a new prompt once the cache has expired, and "
    "rebuild makes one at once.",
    "TTL": "How long the provider keeps a prefix after its last use. A longer one costs more to write.",
    "keep-alive": "Pings renew an idle session's prefix just before it expires. Their cost is included.",
    "Token hit rate": "The share of input tokens that were read from cache, without pings.",
    "Reusable read": "Of the tokens that a request shares with its session's last one, the share that was read.",
    "Summary hit rate": "The token hit rate of the requests that summarise a long conversation.",
    "Stale turns": "Turns that began with a change to memory that was neither in the prompt nor sent as a note. "
    "This counts what the model was sent, and says nothing of how it answered.",
    "Foresight": "A policy that knows every pause beforehand, and picks each session's TTL and pings to suit.",
    "p50": "Half of the turns took at most this long. Likewise, p95 and p99 are for 95% and 99% of them.",
}


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def provenance(report: Report) -> str:
    return "Simulated" if report.simulated else "Measured"


def subject(report: Report) -> str:
    """What was played, in a sentence."""
    if isinstance(report, TraceReport):
        size = f"{count(report.requests, 'request')} and {report.input_tokens:,} input tokens"
        prices = f", at the prices of {report.model}" if report.model else ""
        return f"{report.trace} ({report.format}): {size} in blocks of {report.block_tokens:,}{prices}."
    seconds = span(max((run.seconds for run in report.runs), default=0))
    if isinstance(report, SessionsReport):
        size = f"{count(report.sessions, 'stored session')} with {count(report.as_recorded.turns, 'turn')}"
        text = f"{', '.join(report.models)}: {size} over {seconds}."
        if recorded := report.recorded_cost:
            text += f" Their receipts come to {dollars(recorded)}, and replayed as they ran, to"
            text += f" {dollars(report.as_recorded.cost)}."
        return text
    scenario = report.scenario
    return f"{scenario.model}: {count(scenario.sessions, 'session')} of {count(scenario.turns, 'turn')} over {seconds}."


def warnings(report: Report) -> list[str]:
    found = ["interrupted: these figures cover only what had finished"] if report.interrupted else []
    if isinstance(report, WorkloadReport):
        for run in policy_runs(report):
            found += [f"{run.name}: {count(turns, 'turn')} failed: {error}" for error, turns in run.errors.items()]
        if report.left_out:
            found.append(
                f"--from-home leaves out your agent's {', '.join(report.left_out)}, so its own savings may be far "
                "from these; --replay plays the sessions that it has stored"
            )
    return found + report.notices


def tables(report: Report) -> list[Table]:
    label = " (simulated)" if report.simulated else ""
    if isinstance(report, TraceReport):
        return [_trace(report, label)]
    runs = policy_runs(report)
    setting = "Policy, capacity" if any(run.self_hosted for run in runs) else "Policy, TTL"
    least = min((run.cost or 0 for run in runs), default=0)
    causes = sorted({cause for run in runs for cause in run.misses})
    found = [
        Table(
            f"Cost and cache{', the cheapest first' if len(runs) > 1 else ''}{label}",
            [setting, "Cost", "Token hit rate", "Reusable read", "Summary hit rate", "Stale turns"],
            [_overview(run, least) for run in runs],
        ),
        Table(
            f"Misses by cause{label}",
            [setting, "Requests", *(cause.replace("_", " ") for cause in causes)],
            [
                [run.name, f"{sum(run.requests.values()):,}", *(f"{run.misses.get(cause, 0):,}" for cause in causes)]
                for run in runs
            ],
        ),
        Table(
            f"Seconds to the first token, p50 / p95 / p99{label}",
            [setting, "Hits", "Misses"],
            [
                [run.name, _spread(run.first_token_hit_seconds), _spread(run.first_token_miss_seconds)]
                for run in runs
                if run.turn_seconds
            ],
        ),
        Table(
            "Rebuilds, p50 / p95 / p99",
            [setting, "Count", f"Seconds{label}", "Own work, real ms"],
            [
                [run.name, f"{waits.count:,}", _spread(waits), _spread(run.rebuild_work_seconds, 1000, 1)]
                for run in runs
                if (waits := run.rebuild_seconds)
            ],
        ),
    ]
    return [table for table in found if table.rows]


def _trace(report: TraceReport, label: str) -> Table:
    runs, bound = report.runs, report.foresight_input_cost
    least = min((run.input_cost for run in runs if run.input_cost is not None), default=0)
    columns = {"TTL" if all(run.cost is not None for run in runs) else "Capacity, TTL": [run.name for run in runs]}
    columns["Token hit rate"] = [percent(run.token_hit_rate, 2) for run in runs]
    if not bound:
        columns["Tokens read"] = [f"{run.cache_read_tokens:,}" for run in runs]
    if report.model:
        columns["Cost"] = [dollars(run.cost, least) for run in runs]
    if any(run.pings for run in runs):
        columns["Pings"] = [f"{run.pings:,}" for run in runs]
    if bound:
        columns["Input cost"] = [dollars(run.input_cost, least) for run in runs]
        columns["Times foresight"] = [f"{(run.input_cost or 0) / bound:.3f}" for run in runs]
    return Table(f"Cache{label}", list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _overview(run: Run, least: float) -> list[str]:
    return [
        run.name if run.complete else f"{run.name} (partial)",
        dollars(run.cost, least),
        *map(percent, (run.token_hit_rate, run.reusable_read_rate, run.summary_hit_rate)),
        f"{run.stale_turns:,} of {run.turns:,}",
    ]


def _spread(latency: Latency | None, scale: int = 1, digits: int = 2) -> str:
    figures = (latency.p50, latency.p95, latency.p99) if latency else ()
    return " / ".join(f"{figure * scale:,.{digits}f}" for figure in figures) or "-"
