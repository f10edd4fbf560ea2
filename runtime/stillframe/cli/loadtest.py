"""`stillframe loadtest`."""

import math
import os
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from stillframe_actors.values.errors import UsageError

from ..loadtest import runs, scratch_home, tables
from ..loadtest.replay import replay
from ..loadtest.results import Report, WorkloadReport
from ..loadtest.scenario import LIVE_DEFAULTS, Scenario, build_scenario, convert, read_scenario
from ..loadtest.targets import UNLIMITED_BLOCKS, Server
from .common import echo_json, home_option, json_option, locate, printable, profile_option
from .loadtest_screen import show_progress, show_report

MAX_SWEEP = 64
INTERRUPTED = 130

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOR_TRACES = {"trace", "capacity", "ttl", "block_tokens"}
_FOR_BOTH = {"as_json", "html", "min_hit_rate", "capacity", "block_tokens"}


class _Sweep(click.ParamType[list[float]]):
    """Whole numbers, each with an optional unit, between commas."""

    name = "list"

    def __init__(self, units: dict[str, int], example: str) -> None:
        self._units, self._example = {"": 1, **units}, example

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> list[float]:
        found: list[float] = []
        for item in map(str.strip, value.lower().split(",")):
            match = re.fullmatch(r"(0|[1-9]\d{0,11})([a-z]?)", item)
            if match and match[2] in self._units:
                found.append(int(match[1]) * self._units[match[2]])
            elif item == "inf":
                found.append(math.inf)
            else:
                self.fail(f"{value!r} is not a list such as {self._example}", param, ctx)
        return found


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _scenario_options(function: Callable[..., None]) -> Callable[..., None]:
    """A flag for each described field of the scenario, which also checks the value."""
    schema = msgspec.json.schema(Scenario)["$defs"]["Scenario"]["properties"]
    for name, field in reversed(schema.items()):
        kind = next((choice for choice in field.get("anyOf", ()) if "enum" in choice), field)
        if "description" in kind:
            choices = click.Choice(kind["enum"]) if "enum" in kind else None
            default = "" if field["default"] is None else f" Default: {field['default']}."
            metavar = None if choices else "NAME" if kind["type"] == "string" else "N"
            option = click.option(_flag(name), type=choices, metavar=metavar, help=kind["description"] + default)
            function = option(function)
    return function


@click.command("loadtest")
@click.option("--scenario", type=_FILE, help="A YAML file with the flags below as keys. Flags override it.")
@_scenario_options
@click.option("--compare", is_flag=True, help="Run under each drift policy and TTL, and rank by cost.")
@click.option(
    "--from-home",
    is_flag=False,
    flag_value="",
    metavar="[PATH]",
    help="Use a home's SOUL.md, memory, skills and settings. It is only read.",
)
@home_option
@profile_option
@click.option("--base-url", metavar="URL", help="Run on this server, in real time. Needs --model.")
@click.option("--api-key-env", metavar="NAME", help="The environment variable with that server's key.")
@click.option("--budget", type=click.IntRange(1), metavar="TOKENS", help="Needed unless the server is on loopback.")
@click.option("--trace", type=click.Path(path_type=Path), help="Replay a Mooncake, WEKA or CSV trace instead.")
@click.option(
    "--capacity",
    type=_Sweep({"k": 1000}, "1000,50k,inf"),
    multiple=True,
    metavar="BLOCKS",
    help="The size of an LRU cache. A trace takes several, such as 1000,50k,inf.",
)
@click.option(
    "--ttl",
    type=_Sweep({"s": 1, "m": 60, "h": 3600, "d": 86_400}, "90,5m,1h,inf"),
    multiple=True,
    help="Cache lifetimes for a trace, such as 90,5m,1h,inf.",
)
@click.option(
    "--block-tokens",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="Default: 16, or 512 for a trace. A trace that names its own block size keeps it.",
)
@json_option
@click.option("--html", type=_FILE, help="Also write a report with plots to this file.")
@click.option("--receipts", type=_FILE, help="Also write every request's receipt to this file, as JSON lines.")
@click.option("--min-hit-rate", type=click.FloatRange(0, 1), help="Exit with 1 if any run's token hit rate is lower.")
@click.pass_context
def command(ctx: click.Context, /, **flags: Any) -> None:
    """Measure hit rate, latency and cost for a workload, on the simulator unless --base-url is given."""
    given = {name for name in flags if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    _refuse_unused(given)
    _check_writable(flags["receipts"], [flags["scenario"]])
    _check_writable(flags["html"], [flags["trace"], flags["scenario"], flags["receipts"]])
    ctx.with_resource(_stop_signals())
    capacities = [value for values in flags["capacity"] for value in values]
    report = _replay(flags, capacities) if flags["trace"] else _play(flags, given, capacities)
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
    _judge(report, flags["min_hit_rate"])


def _refuse_unused(given: set[str]) -> None:
    """A flag that was silently ignored would make the figures mean something else than the user thinks."""
    rules = [
        (given - _FOR_TRACES - _FOR_BOTH, "trace" in given, "does not apply to --trace"),
        ({"ttl"}, "trace" not in given, "is for --trace; a workload takes --cache-ttl"),
        ({"budget", "api_key_env"}, "base_url" not in given, "needs --base-url"),
        ({"capacity", "block_tokens"}, "base_url" in given, "does not apply to --base-url"),
        ({"on_drift", "cache_ttl"}, "compare" in given, "does not apply to --compare, which tries each value"),
        ({"prompt_tokens"}, "from_home" in given, "does not apply to --from-home, which brings its own prompt"),
    ]
    for names, applies, reason in rules:
        if applies and names & given:
            raise UsageError(f"{_flag(min(names & given))} {reason}")


def _check_writable(path: Path | None, others: list[Path | None]) -> None:
    """Before the run, so that a typing mistake does not cost its results."""
    if path and not (path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)):
        raise UsageError(f"{path} cannot be written: its folder is missing, or it is read-only")
    if path and any(path.resolve() == other.resolve() for other in others if other):
        raise UsageError(f"{path} is given twice, and would be overwritten")


def _replay(flags: dict[str, Any], capacities: list[float]) -> Report:
    capacities, ttls = capacities or [math.inf], [value for values in flags["ttl"] for value in values] or [math.inf]
    if len(capacities) * len(ttls) > MAX_SWEEP:
        raise UsageError(f"--capacity and --ttl make more than the limit of {MAX_SWEEP} combinations")
    with show_progress("Requests", None) as advance:
        return replay(flags["trace"], capacities, ttls, flags["block_tokens"], advance)


def _play(flags: dict[str, Any], given: set[str], capacities: list[float]) -> Report:
    server = Server(flags["base_url"], flags["api_key_env"], flags["budget"]) if "base_url" in given else None
    material = scratch_home.Material()
    if "from_home" in given:
        material = scratch_home.read_home(*locate(flags["from_home"] or flags["home"], flags["profile"]))
    elif flags["home"] or flags["profile"]:
        material = scratch_home.Material(
            notices=("the prompts were generated; add --from-home to use those of your home",)
        )
    values: dict[str, Any] = (LIVE_DEFAULTS if server else {}) | material.defaults
    values |= read_scenario(flags["scenario"]) if flags["scenario"] else {}
    for name in sorted(given & set(Scenario.__struct_fields__)):
        convert({name: flags[name]}, Scenario, spelling=_flag)
        values[name] = flags[name]
    if len(capacities) > 1:
        raise UsageError("a workload takes one --capacity; a sweep is for --trace")
    cache = {"capacity_blocks": int(min(capacities[0], UNLIMITED_BLOCKS))} if capacities else {}
    cache |= {"block_tokens": flags["block_tokens"]} if flags["block_tokens"] else {}
    if cache:
        values["simulator"] = values.get("simulator", {}) | {"cache": "blocks", **cache}
    scenario = build_scenario(values)
    scenarios = runs.variants(scenario) if flags["compare"] else [scenario]
    turns = scenario.total_turns * len(scenarios)
    if server and not server.loopback:
        with show_progress("Estimating", turns) as advance:
            estimate = runs.run_all(scenarios, material, None, advance)
        _check_budget(estimate, server.budget)
    if server and "model" not in values:
        raise UsageError("--base-url needs --model, the name that the server knows it by")
    if flags["receipts"]:
        flags["receipts"].write_bytes(b"")
    with show_progress("Turns", turns) as advance:
        return runs.run_all(scenarios, material, server, advance, flags["receipts"])


def _check_budget(estimate: WorkloadReport, budget: int | None) -> None:
    if estimate.interrupted:
        raise click.Abort
    if problem := next((error for run in estimate.runs for error in run.errors), None):
        raise UsageError(f"nothing was sent, because the workload failed on the simulator: {problem}")
    tokens = sum(run.input_tokens + run.output_tokens for run in estimate.runs)
    cost = sum(run.cost or 0 for run in estimate.runs)
    price = f", about ${cost:,.2f} on {printable(estimate.scenario.model)} if the cache works" if cost else ""
    click.echo(f"Estimated on the simulator: {tokens:,} tokens{price}.", err=True)
    if budget is None:
        raise UsageError("that server is not on loopback, so nothing was sent; allow the run with --budget TOKENS")
    if budget < tokens:
        raise UsageError(f"the estimate is over the budget of {budget:,} tokens, so nothing was sent")


def _judge(report: Report, minimum: float | None) -> None:
    if isinstance(report, WorkloadReport):
        for run in report.runs:
            if not run.turns or not run.complete or (minimum is not None and run.failed_turns):
                raise click.ClickException(
                    f"{run.name}: {run.turns:,} of {report.scenario.total_turns:,} turns ended well"
                )
    if minimum is None:
        return
    for name, rate in [(each.name, each.token_hit_rate) for each in report.runs]:
        if rate is None:
            raise click.ClickException(f"{name}: no token hit rate was reported, so --min-hit-rate cannot be met")
        if not rate >= minimum:
            raise click.ClickException(f"{name}: the token hit rate, {rate:.4f}, is below --min-hit-rate {minimum:g}")


@contextmanager
def _stop_signals() -> Iterator[None]:
    """SIGTERM acts as Ctrl-C, so that a job that is stopped still reports, even one started with SIGINT ignored."""
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    terminate = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
