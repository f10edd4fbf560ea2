"""The statements that read sessions. Each loads what it returns and no more, except `dump`."""

from collections.abc import Sequence

from msgspec.structs import replace

from stillframe_actors.ports.store import Dump, Lease, LoggedRequest, Page, Resumed, SessionInfo, SessionKey, Setup
from stillframe_actors.values.branching import Numbered
from stillframe_actors.values.context import Frame, gaps
from stillframe_actors.values.position import Position
from stillframe_actors.values.snapshot import Snapshot
from stillframe_actors.values.text import digest
from stillframe_actors.values.transcript import Message, StoredMessage, as_history

from .engine import Sql
from .rows import (
    BY_KEY,
    FRAME,
    HEAD,
    KEY,
    MESSAGE,
    MESSAGES,
    POSITION,
    REQUEST,
    SETUP,
    TITLE,
    TURN,
    decode_snapshot,
    digests,
    values,
)

ALL = 2**31 - 1

# Columns of a query on `sessions s`. They are subqueries because SQLite would read a whole view for an outer join.
POSITION_OF = "(SELECT body FROM positions WHERE session = s.row_id)"
END_OF = "coalesce((SELECT number + 1 FROM messages$slots WHERE session = s.row_id ORDER BY number DESC LIMIT 1), 0)"
SETUP_OF = "(SELECT body FROM setups WHERE session = s.row_id)"
_NAME_OF = "(SELECT body FROM names WHERE session = s.row_id)"
TITLE_OF = "(SELECT body FROM titles WHERE session = s.row_id)"
PARENT_OF = "(SELECT body FROM names WHERE session = s.parent)"


def position(body: bytes | None) -> Position:
    return POSITION.decode(body) if body else Position()


def title_from(body: bytes | None) -> str:
    return TITLE.decode(body) if body else ""


def parent_from(body: bytes | None) -> str | None:
    return KEY.decode(body).id if body else None


def resume(sql: Sql, key: SessionKey, durable: bool) -> Resumed | None:
    latest = "(SELECT max(generation) FROM frames$slots WHERE session = s.row_id)"
    columns = f"row_id, owner_epoch, head, {SETUP_OF}, {POSITION_OF}, {latest}"
    for row, epoch, head, setup, at, generation in sql(
        f"SELECT {columns} FROM sessions s WHERE {BY_KEY}", digests(key)
    ):
        lease = Lease(row, epoch, durable)
        if current := frame(sql, lease, generation):
            tail = [message for _, message in messages(sql, lease, current[0].cut, ALL, None)]
            return Resumed(lease, SETUP.decode(setup), HEAD.decode(head), position(at), *current, tail)
    return None


def frame(sql: Sql, lease: Lease, generation: int) -> tuple[Frame, Snapshot] | None:
    for body, its_digest, snapshot in sql(
        "SELECT f.body, n.digest, n.body FROM frames f JOIN snapshots n ON n.profile = f.profile "
        "AND n.digest = f.snapshot WHERE f.session = ? AND f.generation = ?",
        (lease.row, generation),
    ):
        return FRAME.decode(body), decode_snapshot(its_digest, snapshot)
    return None


def messages(sql: Sql, lease: Lease, first: int, past: int, latest: int | None) -> Numbered:
    rows = sql(
        "SELECT number, body FROM messages WHERE session = ? AND number >= ? AND number < ? AND place IS NOT NULL "
        "ORDER BY number DESC LIMIT ?",
        (lease.row, first, past, latest or ALL),
    )
    return [(number, MESSAGE.decode(body)) for number, body in reversed(rows)]


def setup(sql: Sql, key: SessionKey) -> Setup | None:
    rows = sql(f"SELECT {SETUP_OF} FROM sessions s WHERE {BY_KEY}", digests(key))
    return SETUP.decode(rows[0][0]) if rows else None


def span(offset: int, limit: int | None, total: int) -> tuple[int, int]:
    """The first index of a page, and the one just past it."""
    first = min(offset, total) if offset >= 0 else max(total + offset, 0)
    return first, total if limit is None else min(first + limit, total)


def history(sql: Sql, key: SessionKey, offset: int, limit: int | None) -> Page[Message] | None:
    for row, head in sql(f"SELECT row_id, head FROM sessions WHERE {BY_KEY}", digests(key)):
        first, past = span(offset, limit, total := HEAD.decode(head).entries)
        if first == past:
            return Page([], total)
        # The results of parallel calls are one record and several entries, so a page can start inside a record.
        start = "SELECT place FROM messages$slots WHERE session = ? AND place <= ? ORDER BY place DESC LIMIT 1"
        rows = sql(
            f"SELECT place, body FROM messages WHERE session = ? AND place >= ({start}) AND place < ? ORDER BY place",
            (row, row, first, past),
        )
        entries, skipped = list(as_history(MESSAGE.decode(body) for _, body in rows)), rows[0][0]
        return Page(entries[first - skipped : past - skipped], total)
    return None


def requests(sql: Sql, key: SessionKey, offset: int, limit: int | None) -> Page[LoggedRequest] | None:
    for row, total in sql(f"SELECT row_id, requests FROM sessions WHERE {BY_KEY}", digests(key)):
        select = "SELECT body FROM requests WHERE session = ? AND number >= ? AND number < ? ORDER BY number"
        return Page([REQUEST.decode(body) for (body,) in sql(select, (row, *span(offset, limit, total)))], total)
    return None


def sessions(
    sql: Sql, profile: str, limit: int | None, after: tuple[float, str] | None, durable: bool
) -> Page[SessionInfo]:
    later, bounds = ("AND (updated, id) < (?, ?)", (after[0], digest(after[1]))) if after else ("", ())
    rows = sql(
        f"SELECT {_NAME_OF}, created, updated, head, {TITLE_OF}, {PARENT_OF} FROM sessions s "
        f"WHERE profile = ? AND listed = 1 {later} ORDER BY updated DESC, id DESC LIMIT ?",
        (digest(profile), *bounds, ALL if limit is None else min(limit, ALL)),
    )
    found = [
        SessionInfo(
            KEY.decode(key).id, made, changed, HEAD.decode(head).turns, durable, title_from(title), parent_from(parent)
        )
        for key, made, changed, head, title, parent in rows
    ]
    counted = sql("SELECT sessions FROM profile_states WHERE profile = ?", (digest(profile),))
    return Page(found, counted[0][0] if counted else 0)


def dump(sql: Sql, key: SessionKey) -> Dump | None:
    columns = f"row_id, created, updated, head, forked_at, {SETUP_OF}, {POSITION_OF}, {TITLE_OF}, {PARENT_OF}"
    found = sql(f"SELECT {columns} FROM sessions s WHERE {BY_KEY}", digests(key))
    if not found:
        return None
    [(row, created, updated, head, forked_at, setup, at, title, parent)] = found
    snapshots = sql(
        "SELECT digest, body FROM snapshots WHERE profile = ? "
        "AND digest IN (SELECT snapshot FROM frames WHERE session = ?)",
        (digest(key.profile), row),
    )
    frames = sql("SELECT body FROM frames WHERE session = ? ORDER BY generation", (row,))
    said = sql("SELECT number, place, body FROM messages WHERE session = ? ORDER BY number", (row,))
    return Dump(
        created=created,
        updated=updated,
        setup=SETUP.decode(setup),
        head=HEAD.decode(head),
        frames=[FRAME.decode(body) for (body,) in frames],
        snapshots={its_digest: decode_snapshot(its_digest, body) for its_digest, body in snapshots},
        messages=[MESSAGE.decode(body) for _, _, body in said],
        requests=_whole_requests(sql, row),
        turns=[TURN.decode(body) for (body,) in sql("SELECT body FROM turns WHERE session = ? ORDER BY id", (row,))],
        position=position(at),
        rewound=gaps((number for number, place, _ in said if place is not None), 0, len(said)),
        title=title_from(title),
        parent=parent_from(parent),
        forked_at=forked_at,
    )


def _whole_requests(sql: Sql, row: int) -> list[LoggedRequest]:
    """A session's requests, each with the messages that it carried beyond history."""
    kept_apart = sql("SELECT digest, body FROM unsent WHERE session = ?", (row,))
    unsent, found = {its_digest: MESSAGES.decode(body) for its_digest, body in kept_apart}, []
    for apart, body in sql("SELECT unsent, body FROM requests WHERE session = ? ORDER BY number", (row,)):
        request = REQUEST.decode(body)
        found.append(replace(request, sent=replace(request.sent, extra=unsent[apart])) if apart else request)
    return found


def keys(sql: Sql, profile: str | None = None) -> list[SessionKey]:
    """Those of one profile or of all, unlisted sessions included."""
    where, parameters = ("", []) if profile is None else ("WHERE profile = ?", [digest(profile)])
    rows = sql(f"SELECT {_NAME_OF} FROM sessions s {where} ORDER BY row_id", parameters)
    return [KEY.decode(body) for (body,) in rows]


def lengths(sql: Sql, profile: str) -> dict[int, tuple[int, int]]:
    """For each listed session of a profile: how many messages it has, and how often some were taken out of it."""
    rows = sql(
        f"SELECT row_id, {END_OF}, revision FROM sessions s WHERE profile = ? AND listed = 1", (digest(profile),)
    )
    return {row: (length, revision) for row, length, revision in rows}


def messages_at(sql: Sql, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], tuple[str, float, StoredMessage]]:
    """By session row and number: the session's ID, its time of change, and the message, unless that was rewound."""
    clause, parameters = values(places)
    rows = sql(
        f"SELECT row_id, number, n.body, updated, m.body FROM ({clause}) AS v "
        "JOIN messages m ON m.session = v.column1 AND number = v.column2 "
        "JOIN sessions ON row_id = m.session JOIN names n ON n.session = row_id WHERE place IS NOT NULL",
        parameters,
    )
    return {(row, number): (KEY.decode(key).id, at, MESSAGE.decode(body)) for row, number, key, at, body in rows}
