"""`stillframe usage`."""

from functools import partial
from pathlib import Path

import click
from msgspec import Struct

from stillframe_actors.ports.ledger import DELETED, UsageKey, UsageRow

from ..figures import count, dollars, percent
from ..runtime import Runtime
from ..usage import KEYS, checked_keys, regroup
from .common import ROOT_NAME, echo_json, home_option, json_option, profile_option
from .homes import find, run_in_home
from .output import note, say, table

_COMPARE = "`stillframe loadtest --replay --compare` says"
_MENDS = {
    "ttl_expired": f"sessions paused for longer than the cache lasts. {_COMPARE} if a longer TTL or pings pay.",
    "rebuild": (
        "a rebuild changed the start of the prompt. `stillframe sessions explain ID` names its trigger. "
        f"If that is drift, {_COMPARE} what another context.on_drift would save."
    ),
    "evicted": "the provider did not read a prefix that was unchanged. Keep a session on one account and server.",
    "below_minimum": "the prompts were shorter than this model caches.",
}


class Report(Struct, frozen=True):
    total: UsageRow
    lost_cost: dict[str, float]  # by cause, the costliest first
    usage: list[UsageRow]


@click.command()
@home_option
@profile_option
@click.option("--since", default="30d", metavar="WHEN", help="A span such as 7d or 12h, or a date. Default: 30d.")
@click.option("--until", metavar="WHEN", help="Likewise; it is not included. Default: now.")
@click.option("--by", multiple=True, metavar="KEY", help=f"One or more of {', '.join(KEYS)}. Default: cause.")
@json_option
def command(
    home: Path | None, profile: str | None, since: str, until: str | None, by: tuple[str, ...], as_json: bool
) -> None:
    """Show what all profiles have spent, and what cache misses added. With -p, only that profile."""
    keys = checked_keys([key.strip() for given in by for key in given.split(",")] or ["cause"])
    place = find(home, profile)
    one_profile = profile is not None or (home is not None and home.parent.name == "profiles")
    gather = partial(_gather, since, until, [place.profile] if one_profile else None, keys)
    report = run_in_home(place if one_profile else place._replace(profile=None), gather)
    if as_json:
        echo_json(report)
    elif report.usage:
        _show(report, keys)
    else:
        say(f"No request to a model is recorded since {since}" + (f" and until {until}." if until else "."))


async def _gather(
    since: str, until: str | None, profiles: list[str | None] | None, keys: tuple[UsageKey, ...], runtime: Runtime
) -> Report:
    rows = await runtime.usage(since=since, until=until, profiles=profiles, by=(*keys, "cause"))
    causes = sorted(regroup(rows, ("cause",)), key=lambda row: -row.lost_cost)
    shown = regroup(rows, keys)
    if "day" not in keys:
        shown.sort(key=lambda row: (-row.lost_cost if keys == ("cause",) else 0, -row.cost))
    [total] = regroup(rows, ()) or [UsageRow()]
    return Report(total, {row.cause: row.lost_cost for row in causes if row.cause and row.lost_cost}, shown)


def _show(report: Report, keys: tuple[UsageKey, ...]) -> None:
    total = report.total
    price = "had no known price" if total.unpriced == total.requests else f"cost {dollars(total.cost)}"
    say(f"{count(total.requests, 'request')} {price}, and read {_hit_rate(total)} of the input from cache.", bold=True)
    for cause, lost in list(report.lost_cost.items())[:1]:
        say(f"Misses added {dollars(total.lost_cost)}. Of that, {dollars(lost)} is {cause}: {_MENDS.get(cause, '')}")
    say()
    least = min((row.cost for row in report.usage if row.cost), default=0)
    table(
        [*map(str.capitalize, keys), "Requests", "Input", "Output", "Hit rate", "Cost", "Lost to misses"],
        [
            [
                *(_label(key, getattr(row, key)) for key in keys),
                *(f"{figure:,}" for figure in (row.requests, row.input_tokens, row.output_tokens)),
                _hit_rate(row),
                *(dollars(None if row.unpriced == row.requests else each, least) for each in (row.cost, row.lost_cost)),
            ]
            for row in report.usage
        ],
    )
    for number, remark in (
        (total.unpriced, "Without a price, so left out of the cost (model.price gives one)"),
        (total.estimated, "With estimated usage"),
        (total.failed, "Failed or cancelled"),
        (total.simulated, "Simulated"),
    ):
        if number:
            note(f"{remark}: {count(number, 'request')}.")


def _hit_rate(row: UsageRow) -> str:
    return percent(row.cache_read_tokens / row.input_tokens) if row.input_tokens else "none"


def _label(key: UsageKey, value: str | None) -> str:
    if key == "profile" and value == DELETED:
        return "(deleted)"
    return value or {"profile": ROOT_NAME, "agent": "(unnamed)", "cause": "(no miss)"}.get(key, "-")
