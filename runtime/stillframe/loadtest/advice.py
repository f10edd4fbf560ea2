"""The answer with which a report starts: the settings to use, what they save, and the lines of config."""

import math
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ..figures import dollars, percent
from .results import Advice, Replay, Report, Run, SessionsReport, TraceReport, WorkloadReport, policy_runs

WORTH_CHANGING = 0.01  # a setting that saves a smaller share of the cost is left as it is
NEARLY_AS_GOOD = 0.01  # of the token hit rate

_SECTIONS = {"on_drift": "context", "cache_ttl": "prompt_caching", "keep_alive": "prompt_caching"}
_CAUSES = {
    "ttl_expired": "came after the cache had expired",
    "rebuild": "followed a rebuild",
    "below_minimum": "were too short for this model to cache",
    "evicted": "found their prefix evicted",
}


def advise(report: Report) -> Advice:
    if isinstance(report, TraceReport):
        return _for_trace(report)
    runs = [run for run in policy_runs(report) if run.complete and run.turns]
    if not runs:
        return Advice("No run was played to its end, so there is no advice.")
    if isinstance(report, SessionsReport):
        return _for_sessions(report.as_recorded, runs)
    return _for_workload(report, runs)


def best_run(current: Run, runs: Sequence[Run]) -> Run:
    """The cheapest run with no more stale turns than now. Of those that cost about the same, the least change."""
    allowed = [run for run in (current, *runs) if run.stale_turns <= current.stale_turns]
    least = min(map(_spending, allowed))
    close = [run for run in allowed if _spending(run) <= least * (1 + WORTH_CHANGING)]
    return min(close, key=lambda run: (len(_changes(current, run)), _spending(run)))


def _for_workload(report: WorkloadReport, runs: list[Run]) -> Advice:
    current = [run for run in runs if not _changes(report.scenario, run)] or runs
    if len({run.capacity_tokens for run in current}) > 1:
        return _for_capacity(current)
    return _for_policies(current[0], runs) if len(runs) > 1 else _for_one_run(runs[0])


def _for_sessions(recorded: Run, runs: list[Run]) -> Advice:
    if len(runs) > 1:
        return _for_policies(next((run for run in runs if not _changes(recorded, run)), recorded), runs)
    if not _changes(recorded, runs[0]):
        return _for_one_run(runs[0])
    advice = _for_policies(recorded, runs)
    return replace(
        advice, remarks=[f"Under {_words(runs[0])}, these sessions take {_amount(runs[0])}.", *advice.remarks]
    )


def _for_one_run(run: Run) -> Advice:
    summary = f"Under {_words(run)}, this takes {_amount(run)} at a token hit rate of {percent(run.token_hit_rate)}."
    remarks = ["Add --compare to find the cheapest settings."]
    if causes := {cause: count for cause, count in run.misses.items() if cause in _CAUSES}:
        cause = max(causes, key=causes.__getitem__)
        remarks.insert(0, f"Of {sum(run.requests.values()):,} requests, {causes[cause]:,} {_CAUSES[cause]}.")
    return Advice(summary, remarks=remarks)


def _for_policies(current: Run, runs: list[Run]) -> Advice:
    best = best_run(current, runs)
    remarks = []
    if best.stale_turns:
        remarks.append(f"In {best.stale_turns:,} of {best.turns:,} turns, the model lacks a change to memory.")
        for policy, effect in (
            ("notify", "sends a note of each change"),
            ("rebuild", "puts each change in the prompt"),
        ):
            if others := [run for run in runs if run.on_drift == policy and run.stale_turns < best.stale_turns]:
                other = min(others, key=_spending)
                remarks.append(f"For {_amount(other)}, {_words(other)} {effect}.")
    elif best.on_drift == "notify":
        remarks.append("With notify, the model is sent a note of each change to memory. Check that yours acts on it.")
    cheapest = min(runs, key=_spending)
    if _spending(cheapest) * (1 + WORTH_CHANGING) < _spending(best):
        stale = f"{cheapest.stale_turns:,} of {cheapest.turns:,} turns"
        remarks.append(f"The cheapest is {_words(cheapest)} at {_amount(cheapest)}, but it leaves {stale} stale.")
    return _choose(current, best, remarks)


def _for_trace(report: TraceReport) -> Advice:
    priced = [run for run in report.runs if run.cost is not None]
    if len(priced) > 1:
        best = min(priced, key=_spending)
        best = priced[0] if _spending(priced[0]) <= _spending(best) * (1 + WORTH_CHANGING) else best
        remarks = []
        if bound := report.foresight_input_cost:
            times = f"{(best.input_cost or 0) / bound:.2f} times the {dollars(bound)}"
            remarks.append(f"Its input costs {times} that a policy would pay if it knew every pause beforehand.")
        return _choose(priced[0], best, remarks)
    if len(report.runs) > 1:
        return _for_capacity(report.runs)
    [run] = report.runs
    cost = "" if run.cost is None else f", and the trace costs {dollars(run.cost)}"
    summary = f"With {_words(run)}, the token hit rate is {percent(run.token_hit_rate)}{cost}."
    return Advice(summary, remarks=["Add --compare to find a hosted model's cheapest settings."])


def _for_capacity(runs: Sequence[Run] | Sequence[Replay]) -> Advice:
    def size(run: Run | Replay) -> tuple[float, float]:
        limits = run.capacity_tokens, run.ttl_seconds if isinstance(run, Replay) else None
        capacity, ttl = (math.inf if limit is None else limit for limit in limits)
        return capacity, ttl

    highest = max(run.token_hit_rate or 0 for run in runs)
    enough = min((run for run in runs if (run.token_hit_rate or 0) >= highest - NEARLY_AS_GOOD), key=size)
    summary = f"Use {_words(enough)}, the smallest here that is within a point of the best token hit rate."
    smallest = min(runs, key=size)
    remark = f"It reads {percent(enough.token_hit_rate)} of the input from cache"
    if smallest is not enough:
        spared = enough.cache_read_tokens - smallest.cache_read_tokens
        remark += f", which is {spared:,} tokens more than under {_words(smallest)}"
    return Advice(summary, remarks=[f"{remark}."])


def _choose(current: Run | Replay, best: Run | Replay, remarks: list[str]) -> Advice:
    if not (changes := _changes(current, best)):
        return Advice(f"Keep {_words(current)}, which takes {_amount(current)}.", remarks=remarks)
    config: dict[str, dict[str, str | float]] = {}
    for key, value in changes.items():
        config.setdefault(_SECTIONS[key], {})[key] = value
    share = 1 - _spending(best) / _spending(current)
    return Advice(
        f"Use {_words(best)}. It takes {_amount(best)}, {share:.0%} less than {_words(current)}.",
        {f"{_SECTIONS[key]}.{key}": value for key, value in changes.items()},
        msgspec.yaml.encode(config).decode(),
        None if best.cost is None or current.cost is None else current.cost - best.cost,
        remarks,
    )


def _changes(old: object, new: Run | Replay) -> dict[str, str | float]:
    """The settings in which a run differs from another, or from a scenario."""
    return {key: getattr(new, key) for key in _SECTIONS if getattr(new, key, None) != getattr(old, key, None)}


def _spending(run: Run | Replay) -> float:
    return run.uncached_tokens if isinstance(run, Run) and run.cost is None else run.cost or 0


def _amount(run: Run | Replay) -> str:
    return f"{_spending(run):,} uncached tokens" if run.cost is None else dollars(run.cost)


def _words(run: Run | Replay) -> str:
    """A run's settings as part of a sentence, such as "hold with a 1h TTL and keep-alive"."""
    parts = (
        [] if run.cache_ttl == "no expiry" or (isinstance(run, Run) and run.self_hosted) else [f"a {run.cache_ttl} TTL"]
    )
    if run.capacity_tokens is not None or not parts:
        size = run.capacity_tokens
        parts.insert(0, "an unlimited cache" if size is None else f"a cache of {size:,} tokens")
    if run.keep_alive != "off":
        parts.append("keep-alive" if run.keep_alive == "auto" else f"{run.keep_alive:g} minutes of keep-alive")
    return (f"{run.on_drift} with " if isinstance(run, Run) else "") + " and ".join(parts)
