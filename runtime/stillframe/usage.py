"""Reports over the ledger, for `Runtime.usage()`, the server and the command line."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any, get_args

from msgspec.structs import replace

from stillframe_actors.ports.ledger import UsageKey, UsageQuery, UsageRow
from stillframe_actors.values.errors import UsageError

from . import arguments
from .home import profile_key
from .store.ledger_rows import FIGURES

if TYPE_CHECKING:
    from .system import System

Moment = float | datetime | date | timedelta | str

KEYS: tuple[UsageKey, ...] = get_args(UsageKey)
MOST_PROFILES = 10_000
NEVER = 1e12

_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?)([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_FOLDER = re.compile(r"_.*-[0-9a-f]{32}")


async def report(
    system: "System",
    since: Moment | None,
    until: Moment | None,
    profiles: Iterable[str | None] | None,
    by: Iterable[str],
) -> list[UsageRow]:
    now = system.peers.clock.now()
    start = -NEVER if since is None else moment(since, "since", now)
    end = NEVER if until is None else moment(until, "until", now)
    if end < start:
        raise UsageError("until is earlier than since")
    query = UsageQuery(start, end, _profile_keys(profiles), checked_keys(by))
    if query.profiles == ():
        return []
    rows = [row for store in system.peers.stores.all for row in await store.ledger.report(query)]
    if any(row.profile and _FOLDER.fullmatch(row.profile) for row in rows):  # upgraded from format 1
        names: dict[str | None, str] = {profile_key(name): name for name in await system.profiles.names()}
        rows = [replace(row, profile=names.get(row.profile, row.profile)) for row in rows]
    return regroup(rows, query.by)


def regroup(rows: Iterable[UsageRow], by: tuple[UsageKey, ...]) -> list[UsageRow]:
    """Add up the rows that have the same values for these keys, and sort by those values, None first."""
    groups: dict[tuple[str | None, ...], list[UsageRow]] = {}
    for row in rows:
        groups.setdefault(tuple(getattr(row, key) for key in by), []).append(row)
    totals = []
    for labels in sorted(groups, key=lambda labels: [(label is not None, label) for label in labels]):
        fields: dict[str, Any] = {name: sum(getattr(row, name) for row in groups[labels]) for name in FIGURES}
        fields.update(zip(by, labels, strict=True))
        totals.append(UsageRow(**fields))
    return totals


def moment(value: Moment, name: str, now: float) -> float:
    """Seconds since the Unix epoch. A span counts back from now, and a time without a zone is in UTC, as days are."""
    given = _parse(value) if isinstance(value, str) else value
    if isinstance(given, timedelta):
        return now - given.total_seconds()
    if isinstance(given, datetime):
        return (given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp()
    if isinstance(given, date):
        return datetime(given.year, given.month, given.day, tzinfo=UTC).timestamp()
    if isinstance(given, int | float) and not isinstance(given, bool) and -NEVER <= given <= NEVER:
        return float(given)
    examples = "a span such as 7d or 12h, a date such as 2026-01-31, an ISO time, or seconds since the Unix epoch"
    raise UsageError(f"{name} must be {examples}, not {value!r:.100}")


def _parse(text: str) -> Moment | None:
    with suppress(ValueError, OverflowError):
        if span := _SPAN.fullmatch(text):
            return timedelta(seconds=float(span[1]) * _SECONDS[span[2]])
        # A short number is more likely a span that lacks its unit, or a year, than a moment in 1970.
        return float(text) if re.fullmatch(r"0|\d{9,}(\.\d+)?", text) else datetime.fromisoformat(text)
    return None


def checked_keys(by: Iterable[str]) -> tuple[UsageKey, ...]:
    wanted = arguments.items(by, "by")
    for key in wanted:
        if key not in KEYS:
            raise UsageError(f"by takes {', '.join(KEYS)}, not {key!r:.100}")
    return tuple(KEYS[KEYS.index(key)] for key in dict.fromkeys(wanted))


def _profile_keys(profiles: Iterable[str | None] | None) -> tuple[str, ...] | None:
    if profiles is None:
        return None
    keys = tuple({profile_key(name) for name in arguments.items(profiles, "profiles")})
    if len(keys) > MOST_PROFILES:
        raise UsageError(f"profiles takes at most {MOST_PROFILES:,} names; leave it out to get all")
    return keys
