"""`stillframe lab`."""

import tempfile
from pathlib import Path

import anyio
import click
from rich.text import Text

from ..config.presets import PRESETS
from ..figures import count
from ..lab import experiments
from ..lab.findings import Experiment, Report, Step
from .common import echo_json, json_option
from .models import Flags, choose, model_options
from .output import cached, say, table, waiting

SHORT_REPLY = 32
THINKING_REPLY = 2048  # hosted models may spend most of a reply on reasoning


@click.command()
@model_options
@click.option(
    "--max-tokens",
    type=click.IntRange(1, 1_000_000),
    help=f"The limit on each reply. Default: {SHORT_REPLY}, or {THINKING_REPLY} for a hosted provider.",
)
@json_option
def command(max_tokens: int | None, as_json: bool, **given: str | None) -> None:
    """See disk, model context and provider cache drift apart.

    Runs three experiments in a temporary home, on the simulator unless you name another model, and
    reads the results from the requests that were sent. Exits with 1 if a boundary is broken.
    """
    flags = Flags(**given)
    if flags.provider is flags.base_url is flags.model is None:
        flags = flags._replace(provider="simulator")
    config, settings, *_ = choose((), flags).usable()
    hosted = settings.model.provider in PRESETS and PRESETS[settings.model.provider].key_variable
    config["model"] |= {"max_tokens": max_tokens or (THINKING_REPLY if hosted else SHORT_REPLY)}
    if not hosted:  # some hosted models refuse any temperature
        config["model"] |= {"temperature": 0}
    if not as_json:
        model = settings.model_spec
        say(f"Stillframe lab: {model.name} ({model.provider}, {model.dialect})", bold=True)
    with tempfile.TemporaryDirectory(prefix="stillframe-lab-") as folder, waiting("Running the experiments"):
        report = anyio.run(experiments.run, Path(folder), config, settings)
    if as_json:
        echo_json(report)
    else:
        _show(report)
    if not report.passed:
        raise click.exceptions.Exit(1)


def _show(report: Report) -> None:
    for number, experiment in enumerate(report.experiments, 1):
        say(f"\n{number}. {experiment.claim}\n", bold=True)
        _show_steps(experiment)
    say("\nPrefix: 'kept' means that the request began with the whole of the one before.", dim=True)
    source = "the simulator, not a real model" if report.simulated else "the provider"
    say(f"Cached: prompt tokens read from cache, says {source}.", dim=True)
    say("* The tool call was scripted. The request after it was really sent.\n", dim=True)
    steps = [step for experiment in report.experiments for step in experiment.steps]
    for step in steps:
        for claim in step.broken:
            say(f"BROKEN at '{step.name}': expected that {claim}.", fg="red")
    if report.passed:
        checks = sum(len(step.checks) for step in steps)
        say(f"Every boundary held: {count(checks, 'check')} on {count(len(steps), 'request')}.", fg="green")


def _show_steps(experiment: Experiment) -> None:
    def row(step: Step) -> list[str | Text]:
        verdict = Text("BROKEN", "red") if step.broken else Text("ok", "green")
        return [step.name + "*" * step.scripted_tool_call, *step.observed.values(), cached(step.receipt.usage), verdict]

    columns = [name.replace("_", " ").capitalize() for name in experiment.steps[0].observed]
    table(["Step", *columns, "Cached", ""], map(row, experiment.steps))
