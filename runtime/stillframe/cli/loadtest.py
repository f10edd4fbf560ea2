"""`stillframe loadtest`."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.keep_alive import KeepAlive

from ..figures import dollars
from ..loadtest import scratch_home, tables
from ..loadtest.advice import advise
from ..loadtest.results import Report, TraceReport, WorkloadReport, policy_runs
from ..loadtest.runs import LoadTest, variants
from ..loadtest.scenario import LIVE_DEFAULTS, Scenario, build_scenario, convert, read_scenario
from ..loadtest.session_runs import replay_home
from ..loadtest.targets import Server, with_capacity
from ..loadtest.trace_replay import Sweep, replay_trace
from .common import echo_json, locate, printable
from .loadtest_options import check_writable, flag, options, refuse_unused
from .loadtest_screen import show_progress, show_report

MAX_SWEEP = 64
INTERRUPTED = 130


@click.command("loadtest")
@options
@click.pass_context
def command(ctx: click.Context, /, **flags: Any) -> None:
    """Find the cache settings that cost least, for a generated workload, stored sessions or a trace."""
    given = {name for name in flags if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    refuse_unused(given)
    check_writable(flags["receipts"], [flags["scenario"]])
    check_writable(flags["html"], [flags["trace"], flags["scenario"], flags["receipts"]])
    ctx.with_resource(_stop_signals())
    capacities = [value for values in flags["capacity"] or flags["capacity_tokens"] for value in values]
    if "replay" in given:
        report = _replay_sessions(flags, given)
    else:
        report = _replay_trace(flags, given, capacities) if flags["trace"] else _play(flags, given, capacities)
    report = replace(report, advice=advise(report))
    if flags["as_json"]:
        echo_json(report)
    else:
        show_report(report)
    for warning in tables.warnings(report):
        click.echo(f"Note: {printable(warning)}", err=True)
    if flags["html"]:
        from ..loadtest.page import render_page

        flags["html"].write_text(render_page(report), encoding="utf-8", errors="replace")
    if report.interrupted:
        ctx.exit(INTERRUPTED)
    _check_limits(report, flags["min_hit_rate"], flags["max_cost"])


def _replay_sessions(flags: dict[str, Any], given: set[str]) -> Report:
    named = flags["replay"] or flags["home"]
    home, profile = locate(named, flags["profile"])
    one_profile = flags["profile"] or (named and Path(named).parent.name == "profiles")
    overrides = {name: flags[name] for name in given & {"on_drift", "cache_ttl", "keep_alive"}}
    with show_progress("Sessions", None) as advance:
        return replay_home(home, [profile] if one_profile else [], None if flags["compare"] else overrides, advance)


def _replay_trace(flags: dict[str, Any], given: set[str], capacities: list[float]) -> Report:
    ttls = [value for values in flags["ttl"] for value in values]
    if not ttls and (capacities or not given & {"model", "compare", "keep_alive", "max_cost"}):
        ttls = [math.inf]
    if max(len(capacities), 1) * len(ttls) > MAX_SWEEP:
        raise UsageError(f"--capacity and --ttl make more than the limit of {MAX_SWEEP} combinations")
    model = flags["model"] or Scenario().model
    keep_alive: KeepAlive = flags["keep_alive"] or "off"
    sweep = Sweep(model, capacities, "capacity_tokens" in given, ttls, keep_alive, flags["compare"])
    with show_progress("Requests", None) as advance:
        return replay_trace(flags["trace"], sweep, flags["block_tokens"], advance)


def _play(flags: dict[str, Any], given: set[str], capacities: list[float]) -> Report:
    server = Server(flags["base_url"], flags["api_key_env"], flags["budget"]) if "base_url" in given else None
    contents = scratch_home.HomeContents()
    if "from_home" in given:
        contents = scratch_home.read_home(*locate(flags["from_home"] or flags["home"], flags["profile"]))
    elif flags["home"] or flags["profile"]:
        contents = scratch_home.HomeContents(
            notices=("the prompts were generated; add --from-home to use those of your home",)
        )
    values: dict[str, Any] = (LIVE_DEFAULTS if server else {}) | contents.defaults
    values |= read_scenario(flags["scenario"]) if flags["scenario"] else {}
    for name in sorted(given & set(Scenario.__struct_fields__)):
        convert({name: flags[name]}, Scenario, spelling=flag)
        values[name] = flags[name]
    if len(capacities) > 1 and "capacity" in given:
        raise UsageError("in blocks, a sweep is for --trace; a workload takes one --capacity, or --capacity-tokens")
    if len(capacities) > MAX_SWEEP:
        raise UsageError(f"--capacity-tokens has more than the limit of {MAX_SWEEP} sizes")
    if size := flags["block_tokens"]:
        values["simulator"] = values.get("simulator", {}) | {"cache": "blocks", "block_tokens": size}
    scenario = build_scenario(values)
    sized = [with_capacity(scenario, size, "capacity_tokens" in given) for size in dict.fromkeys(capacities)]
    scenario = sized[0] if len(sized) == 1 else scenario
    scenarios = [each for one in sized or [scenario] for each in (variants(one) if flags["compare"] else [one])]
    if server and not server.loopback:
        estimate = _run(LoadTest(scenario, contents, None), scenarios, flags["compare"], "Estimating")
        _check_budget(estimate, server.budget)
    if server and "model" not in values:
        raise UsageError("--base-url needs --model, the name that the server knows it by")
    if flags["receipts"]:
        flags["receipts"].write_bytes(b"")
    return _run(LoadTest(scenario, contents, server, flags["receipts"]), scenarios, flags["compare"], "Turns")


def _run(test: LoadTest, scenarios: list[Scenario], compare: bool, label: str) -> WorkloadReport:
    with show_progress(label, sum(scenario.total_turns for scenario in scenarios)) as advance:
        test.play(scenarios, advance)
    if compare and (scenarios := test.keep_alive_variants()):
        with show_progress(f"{label}, keep-alive", sum(scenario.total_turns for scenario in scenarios)) as advance:
            test.play(scenarios, advance)
    return test.report()


def _check_budget(estimate: WorkloadReport, budget: int | None) -> None:
    if estimate.interrupted:
        raise click.Abort
    runs = policy_runs(estimate)
    if problem := next((error for run in runs for error in run.errors), None):
        raise UsageError(f"nothing was sent, because the workload failed on the simulator: {problem}")
    tokens = sum(run.input_tokens + run.output_tokens for run in runs)
    cost = sum(run.cost or 0 for run in runs)
    price = f", about ${cost:,.2f} on {printable(estimate.scenario.model)} if the cache works" if cost else ""
    click.echo(f"Estimated on the simulator: {tokens:,} tokens{price}.", err=True)
    if budget is None:
        raise UsageError("that server is not on loopback, so nothing was sent; allow the run with --budget TOKENS")
    if budget < tokens:
        raise UsageError(f"the estimate is over the budget of {budget:,} tokens, so nothing was sent")


def _check_limits(report: Report, minimum: float | None, max_cost: float | None) -> None:
    """Fail if a run ended early, or missed a limit that was set for it."""
    gated = minimum is not None or max_cost is not None
    if isinstance(report, WorkloadReport):
        for run in policy_runs(report):
            if not run.turns or not run.complete or (gated and run.failed_turns):
                raise click.ClickException(
                    f"{run.name}: {run.turns:,} of {report.scenario.total_turns:,} turns ended well"
                )
    for each in report.runs if isinstance(report, TraceReport) else policy_runs(report):
        name, rate, cost = each.name, each.token_hit_rate, each.cost
        if max_cost is not None and cost is None:
            raise click.ClickException(f"{name}: the run has no price, so --max-cost cannot be met")
        if max_cost is not None and cost is not None and not cost <= max_cost:
            raise click.ClickException(f"{name}: the cost, {dollars(cost, 0)}, is over --max-cost {max_cost:g}")
        if minimum is None:
            continue
        if rate is None:
            raise click.ClickException(f"{name}: no token hit rate was reported, so --min-hit-rate cannot be met")
        if not rate >= minimum:
            raise click.ClickException(f"{name}: the token hit rate, {rate:.4f}, is below --min-hit-rate {minimum:g}")


@contextmanager
def _stop_signals() -> Iterator[None]:
    """Handle the signals that stop a run.

    SIGTERM acts as Ctrl-C, so that a job that is stopped still reports, even one started with SIGINT ignored.
    """
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    terminate = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
