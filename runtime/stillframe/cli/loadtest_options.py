"""The flags of `stillframe loadtest`, and which of them go together."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path

import click
import msgspec

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.keep_alive import MAX_MINUTES, KeepAlive

from ..loadtest.scenario import Scenario
from .common import home_option, json_option, profile_option

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOR_ALL = {"as_json", "html", "min_hit_rate", "max_cost", "compare", "keep_alive"}
_CAPACITY = {"capacity", "capacity_tokens"}
_FOR_SESSIONS = _FOR_ALL | {"replay", "home", "profile", "on_drift", "cache_ttl"}
_FOR_TRACES = _FOR_ALL | _CAPACITY | {"trace", "ttl", "block_tokens", "model"}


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


class _KeepAlive(click.ParamType[KeepAlive]):
    name = "off|auto|minutes"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> KeepAlive:
        try:
            setting: KeepAlive = msgspec.convert(value if value.isalpha() else float(value), KeepAlive)
        except ValueError:
            self.fail(f"{value!r} is not off, auto, or a number of minutes up to {MAX_MINUTES}", param, ctx)
        return setting


def flag(name: str) -> str:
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
            option = click.option(flag(name), type=choices, metavar=metavar, help=kind["description"] + default)
            function = option(function)
    return function


_OPTIONS: list[Callable[[Callable[..., None]], Callable[..., None]]] = [
    click.option("--scenario", type=_FILE, help="A YAML file with the flags below as keys. Flags override it."),
    _scenario_options,
    click.option("--keep-alive", type=_KeepAlive(), help="Renew an idle session's cache with pings. Default: off."),
    click.option("--compare", is_flag=True, help="Try each drift policy, TTL and keep-alive, and say which to use."),
    click.option(
        "--from-home",
        is_flag=False,
        flag_value="",
        metavar="[PATH]",
        help="Use a home's SOUL.md, memory, skills and settings. It is only read.",
    ),
    click.option(
        "--replay",
        is_flag=False,
        flag_value="",
        metavar="[HOME]",
        help="Replay a home's stored sessions instead. No tool runs, and the home is only read.",
    ),
    home_option,
    profile_option,
    click.option("--base-url", metavar="URL", help="Run on this server, in real time. Needs --model."),
    click.option("--api-key-env", metavar="NAME", help="The environment variable with that server's key."),
    click.option("--budget", type=click.IntRange(1), metavar="TOKENS", help="Needed unless the server is on loopback."),
    click.option("--trace", type=click.Path(path_type=Path), help="Replay a Mooncake, WEKA or CSV trace instead."),
    click.option(
        "--capacity",
        type=_Sweep({"k": 1000}, "1000,50k,inf"),
        multiple=True,
        metavar="BLOCKS",
        help="The size of an LRU cache. A trace takes several, such as 1000,50k,inf.",
    ),
    click.option(
        "--capacity-tokens",
        type=_Sweep({"k": 1000, "m": 10**6}, "50k,2m,inf"),
        multiple=True,
        metavar="TOKENS",
        help="Sizes of an LRU cache to try, for a workload or a trace, such as 50k,2m,inf.",
    ),
    click.option(
        "--ttl",
        type=_Sweep({"s": 1, "m": 60, "h": 3600, "d": 86_400}, "90,5m,1h,inf"),
        multiple=True,
        help="Cache lifetimes for a trace, such as 90,5m,1h,inf.",
    ),
    click.option(
        "--block-tokens",
        type=click.IntRange(1, 10**6),
        metavar="N",
        help="Default: 16, or 512 for a trace. A trace that names its own block size keeps it.",
    ),
    json_option,
    click.option("--html", type=_FILE, help="Also write a report with plots to this file."),
    click.option("--receipts", type=_FILE, help="Also write every request's receipt to this file, as JSON lines."),
    click.option(
        "--min-hit-rate", type=click.FloatRange(0, 1), help="Exit with 1 if any run's token hit rate is lower."
    ),
    click.option("--max-cost", type=click.FloatRange(0), metavar="USD", help="Exit with 1 if any run costs more."),
]


def options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def refuse_unused(given: set[str]) -> None:
    """Refuse a flag that would be ignored, since the figures would not mean what the user thinks."""
    hosted = "is for a provider's cache, which has no capacity to set"
    rules = [
        (given - _FOR_SESSIONS, "replay" in given, "does not apply to --replay"),
        (given - _FOR_TRACES, "trace" in given, "does not apply to --trace"),
        ({"ttl"}, "trace" not in given, "is for --trace; a workload takes --cache-ttl"),
        ({"budget", "api_key_env"}, "base_url" not in given, "needs --base-url"),
        (_CAPACITY | {"block_tokens"}, "base_url" in given, "does not apply to --base-url"),
        ({"capacity"}, "capacity_tokens" in given, "and --capacity-tokens set the same thing; give one of them"),
        (
            {"keep_alive", "max_cost"},
            bool(_CAPACITY & given),
            hosted,
        ),
        ({"compare", "model"}, "trace" in given and bool(_CAPACITY & given), hosted),
        (
            {"on_drift", "cache_ttl", "keep_alive", "ttl"},
            "compare" in given,
            "does not apply to --compare, which tries each value",
        ),
        ({"prompt_tokens"}, "from_home" in given, "does not apply to --from-home, which brings its own prompt"),
    ]
    for names, applies, reason in rules:
        if applies and names & given:
            raise UsageError(f"{flag(min(names & given))} {reason}")


def check_writable(path: Path | None, others: list[Path | None]) -> None:
    """Refuse an output file before the run, so that a typing mistake does not cost its results."""
    if path and not (path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)):
        raise UsageError(f"{path} cannot be written: its folder is missing, or it is read-only")
    if path and any(path.resolve() == other.resolve() for other in others if other):
        raise UsageError(f"{path} is given twice, and would be overwritten")
