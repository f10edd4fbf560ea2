"""The store's SQL, in the subset that SQLite and PostgreSQL share. Records are JSON, so they read in any client.

Each statement gives up the GIL and must win it back from the event loop, so a group commit uses one
statement for each table rather than one for each row.

Columns hold only digests of profiles, session IDs and turn IDs. Those can be personal too, and it is only a `body`
that SQLite erases without trace.
"""

from collections.abc import Iterable, Sequence, Sized
from itertools import chain
from typing import TypeVar

from msgspec.json import Decoder, encode

from stillframe_actors.ports.store import (
    Commit,
    Dump,
    Head,
    Lease,
    LoggedRequest,
    Resumed,
    SessionInfo,
    SessionKey,
    Setup,
    TurnRecord,
)
from stillframe_actors.values.context import Frame
from stillframe_actors.values.snapshot import Snapshot
from stillframe_actors.values.text import digest as digest_of
from stillframe_actors.values.transcript import StoredMessage

from .engine import APPLICATION_ID, Sql

T = TypeVar("T")

ROWS_PER_STATEMENT = 1000
SESSIONS_PER_ERASURE = 100

_HEAD, _SETUP, _FRAME, _SNAPSHOT = Decoder(Head), Decoder(Setup), Decoder(Frame), Decoder(Snapshot)
_KEY, _REQUEST, _TURN = Decoder(SessionKey), Decoder(LoggedRequest), Decoder(TurnRecord)
_MESSAGE: Decoder[StoredMessage] = Decoder(StoredMessage)

_BY_KEY = "profile = ? AND id = ?"
_OVERWRITE = "{ON CONFLICT (%s) DO UPDATE SET body = excluded.body}"
# Shared by all who start to use a snapshot, and exclusive to one who removes unused ones.
_SNAPSHOTS_LOCK = f"{APPLICATION_ID}, 1"


def _digests(key: SessionKey) -> tuple[str, str]:
    return digest_of(key.profile), digest_of(key.id)


def _values(rows: Sequence[Sequence[object]]) -> tuple[str, list[object]]:
    row = f"({marks(rows[0])})"
    return f"VALUES {','.join([row] * len(rows))}", list(chain.from_iterable(rows))


def marks(items: Sized) -> str:
    return ",".join("?" * len(items))


def _insert(sql: Sql, into: str, rows: Sequence[Sequence[object]], conflict: str = "") -> None:
    for first in range(0, len(rows), ROWS_PER_STATEMENT):
        values, parameters = _values(rows[first : first + ROWS_PER_STATEMENT])
        sql(f"INSERT INTO {into} {values} {conflict}", parameters)


def _decode_all(decoder: Decoder[T], rows: list[tuple[bytes, ...]]) -> list[T]:
    return [decoder.decode(body) for (body,) in rows]


def _snapshot(digest: str, body: bytes) -> Snapshot:
    snapshot = _SNAPSHOT.decode(body)
    vars(snapshot).update(encoded=body, digest=digest)  # as stored, whatever fields later versions add
    return snapshot


def _insert_frames(sql: Sql, frames: Sequence[tuple[int, Frame, Snapshot]]) -> None:
    if not frames:
        return
    sql(f"{{SELECT pg_advisory_xact_lock_shared({_SNAPSHOTS_LOCK})}}", ())
    for first in range(0, len(frames), ROWS_PER_STATEMENT):
        some = frames[first : first + ROWS_PER_STATEMENT]
        values, parameters = _values([(row, frame.generation, frame.digest, encode(frame)) for row, frame, _ in some])
        sql(
            "INSERT INTO frames (session, generation, profile, digest, body) SELECT row_id, v.column2, profile, "
            f"v.column3, v.column4 FROM ({values}) AS v JOIN sessions ON row_id = v.column1",
            parameters,
        )
    sessions: dict[str, tuple[Snapshot, set[int]]] = {}
    for row, _, snapshot in frames:
        sessions.setdefault(snapshot.digest, (snapshot, set()))[1].add(row)
    for digest, (snapshot, users) in sorted(sessions.items()):
        sql(
            "INSERT INTO snapshots (profile, digest, body) SELECT profile, ?, ? FROM "
            f"(SELECT DISTINCT profile FROM sessions WHERE row_id IN ({marks(users)})) AS p "
            "{ORDER BY profile ON CONFLICT DO NOTHING}",
            (digest, snapshot.encoded, *users),
        )


def _insert_records(
    sql: Sql,
    setups: Iterable[tuple[int, Setup]],
    messages: Iterable[tuple[int, int, StoredMessage]],
    requests: Iterable[tuple[int, LoggedRequest]],
    turns: Iterable[tuple[int, TurnRecord]],
) -> None:
    _insert(sql, "setups (session, body)", [(row, encode(s)) for row, s in setups], _OVERWRITE % "session")
    _insert(sql, "messages (session, number, body)", [(row, number, encode(m)) for row, number, m in messages])
    _insert(sql, "requests (session, body)", [(row, encode(request)) for row, request in requests])
    rows = [(row, digest_of(turn.turn_id), encode(turn)) for row, turn in turns]
    _insert(sql, "turns (session, id, body)", rows, _OVERWRITE % "session, id")


def lock(sql: Sql, targets: Sequence[Lease | SessionKey]) -> None:
    """Lock a transaction's sessions first, in one order, so that two group commits do not deadlock."""
    rows = [target.row for target in targets if isinstance(target, Lease)]
    keys = [_digests(target) for target in targets if isinstance(target, SessionKey)]
    wanted, parameters = ["SELECT unnest(?::bigint[])"], [rows]
    if keys:
        wanted.append(
            "SELECT row_id FROM sessions JOIN unnest(?::text[], ?::text[]) k (profile, id) USING (profile, id)"
        )
    sql(
        f"{{SELECT 1 FROM sessions WHERE row_id = ANY(ARRAY({' UNION '.join(wanted)})) ORDER BY row_id FOR UPDATE}}",
        [*parameters, *map(list, zip(*keys, strict=True))],
    )


def create(sql: Sql, key: SessionKey, dump: Dump, durable: bool) -> Lease | None:
    inserted = sql(
        "INSERT INTO sessions (profile, id, epoch, created, updated, head) VALUES (?, ?, 1, ?, ?, ?) "
        "ON CONFLICT DO NOTHING RETURNING row_id",
        (*_digests(key), dump.created, dump.updated, encode(dump.head)),
    )
    if not inserted:
        return None
    [(row,)] = inserted
    sql("INSERT INTO names (session, body) VALUES (?, ?)", (row, encode(key)))
    _insert_frames(sql, [(row, frame, dump.snapshots[frame.digest]) for frame in dump.frames])
    _insert_records(
        sql,
        [(row, dump.setup)],
        [(row, number, message) for number, message in enumerate(dump.messages)],
        [(row, request) for request in dump.requests],
        [(row, turn) for turn in dump.turns],
    )
    return Lease(row, 1, durable)


def commit_all(sql: Sql, commits: Sequence[Commit]) -> list[bool]:
    """The first statement is the fence: only sessions whose epoch still matches are written to."""
    values, parameters = _values([(c.lease.row, c.lease.epoch, c.at, encode(c.head)) for c in commits])
    held = set(
        sql(
            f"UPDATE sessions SET updated = v.column3, head = v.column4 FROM ({values}) AS v "
            "WHERE row_id = v.column1 AND epoch = v.column2 RETURNING row_id, epoch",
            parameters,
        )
    )
    landed = [(commit.lease.row, commit.lease.epoch) in held for commit in commits]
    rows = [(commit.lease.row, commit) for commit, ok in zip(commits, landed, strict=True) if ok]
    _insert_frames(sql, [(row, *commit.rebuild) for row, commit in rows if commit.rebuild])
    _insert_records(
        sql,
        [(row, commit.setup) for row, commit in rows if commit.setup],
        [(row, number, message) for row, c in rows for number, message in enumerate(c.messages, c.first)],
        [(row, request) for row, commit in rows for request in commit.requests],
        [(row, commit.turn) for row, commit in rows if commit.turn],
    )
    return landed


def holding(sql: Sql, leases: Sequence[Lease]) -> list[bool]:
    rows = [lease.row for lease in leases]
    held = set(sql(f"SELECT row_id, epoch FROM sessions WHERE row_id IN ({marks(rows)})", rows))
    return [(lease.row, lease.epoch) in held for lease in leases]


def log(sql: Sql, lease: Lease, requests: Sequence[LoggedRequest]) -> None:
    if sql("UPDATE sessions SET epoch = epoch WHERE row_id = ? RETURNING 1", (lease.row,)):  # locks out a deletion
        _insert_records(sql, (), (), [(lease.row, request) for request in requests], ())


def claim(sql: Sql, key: SessionKey, durable: bool) -> Resumed | None:
    sql(f"UPDATE sessions SET epoch = epoch + 1 WHERE {_BY_KEY}", _digests(key))
    return resume(sql, key, durable)


def resume(sql: Sql, key: SessionKey, durable: bool) -> Resumed | None:
    found = sql(
        "SELECT s.row_id, s.epoch, s.head, u.body, f.body, n.body FROM sessions s "
        "JOIN setups u ON u.session = s.row_id JOIN frames f ON f.session = s.row_id "
        "JOIN snapshots n ON n.profile = s.profile AND n.digest = f.digest WHERE s.profile = ? AND s.id = ? "
        "AND f.generation = (SELECT max(generation) FROM frames WHERE session = s.row_id)",
        _digests(key),
    )
    if not found:
        return None
    [(row, epoch, head, setup, frame_body, snapshot)] = found
    frame = _FRAME.decode(frame_body)
    lease, tail = Lease(row, epoch, durable), messages(sql, row, frame.cut)
    return Resumed(lease, _SETUP.decode(setup), _HEAD.decode(head), frame, _snapshot(frame.digest, snapshot), tail)


def messages(sql: Sql, row: int, first: int = 0) -> list[StoredMessage]:
    rows = sql("SELECT body FROM messages WHERE session = ? AND number >= ? ORDER BY number", (row, first))
    return _decode_all(_MESSAGE, rows)


def setup(sql: Sql, key: SessionKey) -> Setup | None:
    rows = sql(f"SELECT body FROM sessions JOIN setups ON session = row_id WHERE {_BY_KEY}", _digests(key))
    return _SETUP.decode(rows[0][0]) if rows else None


def turn(sql: Sql, lease: Lease, turn_id: str) -> TurnRecord | None:
    rows = sql("SELECT body FROM turns WHERE session = ? AND id = ?", (lease.row, digest_of(turn_id)))
    return _TURN.decode(rows[0][0]) if rows else None


def dump(sql: Sql, key: SessionKey) -> Dump | None:
    found = sql(
        f"SELECT row_id, created, updated, head, body FROM sessions JOIN setups ON session = row_id WHERE {_BY_KEY}",
        _digests(key),
    )
    if not found:
        return None
    [(row, created, updated, head, setup)] = found
    snapshots = sql(
        "SELECT digest, body FROM snapshots WHERE profile = ? "
        "AND digest IN (SELECT digest FROM frames WHERE session = ?)",
        (digest_of(key.profile), row),
    )
    return Dump(
        created,
        updated,
        _SETUP.decode(setup),
        _HEAD.decode(head),
        _decode_all(_FRAME, sql("SELECT body FROM frames WHERE session = ? ORDER BY generation", (row,))),
        {digest: _snapshot(digest, body) for digest, body in snapshots},
        messages(sql, row),
        _decode_all(_REQUEST, sql("SELECT body FROM requests WHERE session = ? ORDER BY row_id", (row,))),
        _decode_all(_TURN, sql("SELECT body FROM turns WHERE session = ? ORDER BY id", (row,))),
    )


def sessions(sql: Sql, profile: str, durable: bool) -> list[SessionInfo]:
    rows = sql(
        "SELECT body, created, updated, head FROM sessions JOIN names ON session = row_id WHERE profile = ?",
        (digest_of(profile),),
    )
    return [
        SessionInfo(_KEY.decode(key).id, created, updated, _HEAD.decode(head).turns, durable)
        for key, created, updated, head in rows
    ]


def keys(sql: Sql) -> list[SessionKey]:
    return _decode_all(_KEY, sql("SELECT body FROM names ORDER BY session", ()))


def to_erase(sql: Sql, profile: str, session_id: str | None) -> list[int]:
    """A large profile goes in steps, so that other commits get their turn."""
    where, names = ("profile = ?", [profile]) if session_id is None else (_BY_KEY, [profile, session_id])
    rows = sql(f"SELECT row_id FROM sessions WHERE {where} LIMIT {SESSIONS_PER_ERASURE}", list(map(digest_of, names)))
    return [row for (row,) in rows]


def erase(sql: Sql, rows: Sequence[int]) -> set[int]:
    """Returns the rows that were still there. The schema removes a session's records with it."""
    among = f"IN ({marks(rows)})"
    sql(f"{{SELECT 1 FROM sessions WHERE row_id {among} ORDER BY row_id FOR UPDATE}}", rows)
    used = sql(f"SELECT DISTINCT profile, digest FROM frames WHERE session {among}", rows)
    erased = sql(f"DELETE FROM sessions WHERE row_id {among} RETURNING row_id", rows)
    sql(f"{{SELECT pg_advisory_xact_lock({_SNAPSHOTS_LOCK})}}", ())
    for key in used:
        if not sql("SELECT 1 FROM frames WHERE profile = ? AND digest = ? LIMIT 1", key):
            sql("DELETE FROM snapshots WHERE profile = ? AND digest = ?", key)
    return {row for (row,) in erased}


def lengths(sql: Sql, profile: str) -> dict[int, int]:
    """How many messages each of a profile's sessions has."""
    last = "SELECT number FROM messages WHERE session = row_id ORDER BY number DESC LIMIT 1"
    select = f"SELECT row_id, coalesce(({last}) + 1, 0) FROM sessions WHERE profile = ?"
    return dict(sql(select, (digest_of(profile),)))


def messages_at(sql: Sql, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], tuple[str, float, StoredMessage]]:
    """By session row and message number: the session's ID, its time of change, and the message."""
    values, parameters = _values(places)
    rows = sql(
        f"SELECT row_id, number, n.body, updated, m.body FROM ({values}) AS v "
        "JOIN messages m ON m.session = v.column1 AND number = v.column2 "
        "JOIN sessions ON row_id = m.session JOIN names n ON n.session = row_id",
        parameters,
    )
    return {(row, number): (_KEY.decode(key).id, at, _MESSAGE.decode(body)) for row, number, key, at, body in rows}
