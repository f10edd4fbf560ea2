"""The ledger's statements. A row is one request, or the total of several once they have been folded.

Rows are only ever added, so replicas never wait for each other. They are ordered by profile and time, which serves
reports, budgets and erasure with no second index. A row has the digest of its profile and nothing of its session. The
profile's name is one record in `ledger_names`, which is erased as any other text is.
"""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from stillframe_actors.ports.ledger import DELETED, UsageQuery, UsageRow
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.text import clean, digest

from .engine import Sql
from .rows import ROWS_PER_STATEMENT, insert, marks, values

Row = tuple[Any, ...]  # of `COLUMNS`

DAY = 86_400
MOST_TOKENS = 2**32  # so that no sum overflows, whatever a server reports
ROOT, NOBODY = digest(""), ""  # in the column `profile`

_LABELS = ("agent", "model", "purpose", "cause")
FIGURES = UsageRow.__struct_fields__[UsageRow.__struct_fields__.index("requests") :]
_DOLLARS = ("cost", "lost_cost")
COLUMNS = ", ".join(("profile", "at", "id", *_LABELS, *FIGURES))
_SUMS = ", ".join(f"sum({name})" if name in _DOLLARS else f"CAST(sum({name}) AS bigint)" for name in FIGURES)
_WITH_NAMES = "RETURNING profile, (SELECT 1 FROM ledger_names$slots AS n WHERE n.owner = ledger.profile)"

# SQLite steps from one profile to the next and reads each one's range. PostgreSQL has its own index on time.
_ANY_PROFILE = (
    "({true OR} profile IN (WITH RECURSIVE known (one) AS (SELECT min(profile) FROM ledger UNION ALL "
    "SELECT (SELECT min(profile) FROM ledger WHERE profile > one) FROM known WHERE one IS NOT NULL) "
    "SELECT one FROM known))"
)


def row_of(profile: str, row_id: int, agent: str | None, receipt: Receipt) -> Row:
    """The row of a request, dated when it ended. The ID is what keeps a copy from counting it twice."""
    usage, cost = receipt.usage, receipt.cost
    tokens = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    unpriced = cost is None and (not receipt.error or any(tokens))
    return (
        *(profile, float(receipt.at + receipt.seconds), row_id),
        *(_label(agent or ""), _label(receipt.model), receipt.purpose, receipt.miss_cause or "", 1),
        *(min(count or 0, MOST_TOKENS) for count in tokens),
        *(_dollars(cost), _dollars(receipt.lost_cost)),
        *(int(bool(receipt.error)), int(receipt.estimated), int(unpriced), int(receipt.simulated)),
    )


def _label(text: str) -> str:
    return clean(text).replace("\0", "")


def _dollars(amount: float | None) -> float:
    return float(amount) if amount and 0 < amount < math.inf else 0.0


def add(sql: Sql, rows: Sequence[Row]) -> set[str]:
    """Insert those of the rows that are new, and return the profiles among them that have no name yet."""
    unnamed: set[str] = set()
    returning = _WITH_NAMES if any(row[0] != ROOT for row in rows) else ""
    for first in range(0, len(rows), ROWS_PER_STATEMENT):
        clause, parameters = values(rows[first : first + ROWS_PER_STATEMENT])
        added = sql(f"INSERT INTO ledger ({COLUMNS}) {clause} ON CONFLICT DO NOTHING {returning}", parameters)
        unnamed.update(profile for profile, named in added if not named)
    return unnamed - {ROOT, NOBODY}


def add_names(sql: Sql, names: Mapping[str, str]) -> None:
    """Names by digest. Only the standard library's JSON takes every string that can name a profile."""
    rows = [(profile, json.dumps(name).encode()) for profile, name in sorted(names.items())]
    insert(sql, "ledger_names (owner, body)", rows, "{ON CONFLICT DO NOTHING}")


def names(sql: Sql, profiles: Sequence[str]) -> dict[str, str]:
    found = {}
    for first in range(0, len(profiles), ROWS_PER_STATEMENT):
        some = profiles[first : first + ROWS_PER_STATEMENT]
        for profile, body in sql(f"SELECT owner, body FROM ledger_names WHERE owner IN ({marks(some)})", some):
            found[profile] = json.loads(body)
    return found


def page(sql: Sql, after: Row) -> tuple[list[Row], dict[str, str]]:
    """The rows that follow this profile, time and ID, and the names of their profiles."""
    select = f"SELECT {COLUMNS} FROM ledger WHERE (profile, at, id) > (?, ?, ?) ORDER BY profile, at, id LIMIT ?"
    rows = sql(select, (*after, ROWS_PER_STATEMENT))
    return rows, names(sql, list({row[0] for row in rows}))


def add_page(sql: Sql, rows: Sequence[Row], named: Mapping[str, str]) -> None:
    add(sql, rows)
    add_names(sql, named)


def has(sql: Sql, profile: str) -> bool:
    return bool(sql("SELECT 1 FROM ledger WHERE profile = ? LIMIT 1", (profile,)))


def report(sql: Sql, query: UsageQuery) -> list[UsageRow]:
    keys = ", ".join(_period(DAY) if key == "day" else key for key in query.by)
    select = f"SELECT {keys}, {_SUMS}" if keys else f"SELECT {_SUMS}"
    profiles = list(map(digest, query.profiles or ()))
    whose = _ANY_PROFILE if query.profiles is None else f"profile IN ({marks(profiles)})"
    sql("{SET LOCAL enable_seqscan = on}", ())
    found = sql(
        f"{select} FROM ledger WHERE {whose} AND at >= ? AND at < ? {keys and 'GROUP BY'} {keys}",
        [*profiles, query.since, query.until],
    )
    groups = [dict(zip((*query.by, *FIGURES), row, strict=True)) for row in found if row[-1] is not None]
    named = {ROOT: None, **names(sql, list({group["profile"] for group in groups if "profile" in group}))}
    for group in groups:
        for key in query.by:
            if key == "profile":
                group[key] = named.get(group[key], DELETED)
            elif key == "day":
                group[key] = (date(1970, 1, 1) + timedelta(group[key])).isoformat()
            else:
                group[key] = group[key] or None
    return [UsageRow(**group) for group in groups]


def _period(seconds: int) -> str:
    return f"CAST({{floor}}(at / {seconds}) AS bigint)"


def spent(sql: Sql, profile: str, since: float, cut: float) -> tuple[int, float, float]:
    """The number of a profile's rows from `since` on, their cost, and the part of it that came before `cut`."""
    [(rows, cost, earlier)] = sql(
        "SELECT count(*), sum(cost), sum(cost) FILTER (WHERE at < ?) FROM ledger WHERE profile = ? AND at >= ?",
        (cut, profile, since),
    )
    return rows, cost or 0.0, earlier or 0.0


def anonymise(sql: Sql, profile: str) -> None:
    """Replace a profile's rows with a total for each day and kind of request that is nobody's, and erase its name."""
    totals: dict[Row, list[Any]] = {}
    delete = (
        "DELETE FROM ledger WHERE profile = ? AND (at, id) IN "
        f"(SELECT at, id FROM ledger WHERE profile = ? LIMIT {10 * ROWS_PER_STATEMENT}) RETURNING {COLUMNS}"
    )
    while deleted := sql(delete, (profile, profile)):  # what was deleted is counted, whatever replicas add meanwhile
        for _, at, row_id, *rest in deleted:
            total = totals.setdefault((at // DAY * DAY, *rest[: len(_LABELS)]), [row_id, *[0] * len(FIGURES)])
            total[1:] = map(sum, zip(total[1:], rest[len(_LABELS) :], strict=True))
    add(sql, [(NOBODY, at, row_id, *labels, *sums) for (at, *labels), (row_id, *sums) in totals.items()])
    sql("DELETE FROM ledger_names WHERE owner = ?", (profile,))


def fold(sql: Sql, before: float, seconds: int) -> None:
    """Replace the rows before this time with a total for each profile, period of `seconds`, and kind of request."""
    labels, start = ", ".join(_LABELS), f"{_period(seconds)} * {seconds}"
    select = f"SELECT profile, {start}, min(id), {labels}, {_SUMS} FROM ledger WHERE at < ?"
    totals = sql(f"{select} GROUP BY profile, {start}, {labels}", (before,))
    sql("DELETE FROM ledger WHERE at < ?", (before,))
    add(sql, totals)
