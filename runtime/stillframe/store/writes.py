"""The statements that add to sessions and erase them. Each function runs inside a write transaction."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.json import encode
from msgspec.structs import replace

from stillframe_actors.ports.store import Commit, Dump, Lease, LoggedRequest, SessionKey, TurnRecord
from stillframe_actors.values.context import Frame, Ranges, within
from stillframe_actors.values.position import Position
from stillframe_actors.values.snapshot import Snapshot
from stillframe_actors.values.text import digest
from stillframe_actors.values.transcript import StoredMessage, count_entries

from .engine import APPLICATION_ID, SHARED_BYTES, Sql
from .rows import BY_KEY, ROWS_PER_STATEMENT, digests, insert, marks, overwrite, values

SESSIONS_PER_ERASURE = 100
INLINE_BYTES = 1024  # a request keeps messages up to this size in its own record

# Shared by all who start to use a snapshot, and exclusive to one who removes unused ones.
_SNAPSHOTS_LOCK = f"{APPLICATION_ID}, 1"
_MESSAGES = "messages (session, number, place, body)"


def lock(sql: Sql, targets: Sequence[Lease | SessionKey]) -> None:
    """Lock a transaction's sessions first, and then its profiles, each in one order, so that two do not deadlock."""
    rows = [target.row for target in targets if isinstance(target, Lease)]
    keys = [digests(target) for target in targets if isinstance(target, SessionKey)]
    wanted, parameters = ["SELECT unnest(?::bigint[])"], [rows]
    if keys:
        wanted.append(
            "SELECT row_id FROM sessions JOIN unnest(?::text[], ?::text[]) k (profile, id) USING (profile, id)"
        )
    sql(
        f"{{SELECT 1 FROM sessions WHERE row_id = ANY(ARRAY({' UNION '.join(wanted)})) ORDER BY row_id FOR UPDATE}}",
        [*parameters, *map(list, zip(*keys, strict=True))],
    )
    if keys:
        profiles = [profile for profile, _ in keys]
        sql("{SELECT 1 FROM profile_states WHERE profile = ANY(?::text[]) ORDER BY profile FOR UPDATE}", [profiles])


def create(sql: Sql, key: SessionKey, dump: Dump, durable: bool) -> Lease | None:
    (profile, session_id), listed = digests(key), int(not dump.setup.transient and not dump.setup.root)
    parent = digest(dump.parent) if dump.parent else ""
    if dump.setup.root and not sql(f"SELECT 1 FROM sessions WHERE {BY_KEY} {{FOR SHARE}}", (profile, parent)):
        return None  # nothing would ever erase it
    inserted = sql(
        "INSERT INTO sessions (profile, id, owner_epoch, created, updated, head, listed, requests, forked_at, parent) "
        f"VALUES (?, ?, 1, ?, ?, ?, ?, ?, ?, (SELECT row_id FROM sessions WHERE {BY_KEY})) "
        "ON CONFLICT DO NOTHING RETURNING row_id",
        [
            *(profile, session_id, dump.created, dump.updated, encode(dump.head), listed),
            *(len(dump.requests), dump.forked_at, profile, parent),
        ],
    )
    if not inserted:
        return None
    [(row,)] = inserted
    count_sessions(sql, profile, listed)
    sql("INSERT INTO names (session, body) VALUES (?, ?)", (row, encode(key)))
    insert_frames(sql, [(row, frame, dump.snapshots[frame.digest]) for frame in dump.frames])
    _insert_first_messages(sql, row, dump)
    insert_requests(sql, [(row, number, request) for number, request in enumerate(dump.requests)])
    insert_turns(sql, [(row, turn) for turn in dump.turns])
    _overwrite(sql, "setups", [(row, dump.setup)])
    _overwrite(sql, "titles", [(row, dump.title or None)])
    _overwrite(sql, "positions", [(row, None if dump.position == Position() else dump.position)])
    return Lease(row, 1, durable)


def _insert_first_messages(sql: Sql, row: int, dump: Dump) -> None:
    """A fork takes its larger messages from its parent's rows, since writing them would hold up every other commit."""
    placed, taken = list(_placed(0, 0, dump.messages, dump.rewound)), set[int]()
    if origin := dump.origin:
        wanted = [(number, place, old) for (number, place, _), old in zip(placed, origin.numbers, strict=False)]
        for first in range(0, len(wanted), ROWS_PER_STATEMENT):
            clause, parameters = values(wanted[first : first + ROWS_PER_STATEMENT])
            copied = sql(
                "INSERT INTO messages$slots (session, number, place, $held) "
                f"SELECT s.row_id, v.column1, v.column2, $held FROM ({clause}) AS v CROSS JOIN sessions s "
                "JOIN sessions p ON p.row_id = s.parent JOIN messages$slots m ON m.session = p.row_id "
                f"WHERE s.row_id = ? AND p.created = ? AND m.number = v.column3 AND $bytes > {SHARED_BYTES} "
                "RETURNING number",
                [*parameters, row, origin.created],
            )
            taken.update(number for (number,) in copied)
    insert(
        sql, _MESSAGES, [(row, number, place, encode(each)) for number, place, each in placed if number not in taken]
    )


def count_sessions(sql: Sql, profile: str, more: int) -> None:
    """Keep the number of a profile's listed sessions, so that a page of them need not count the rest."""
    sql(
        "INSERT INTO profile_states (profile, sessions) VALUES (?, ?) "
        "ON CONFLICT (profile) DO UPDATE SET sessions = profile_states.sessions + excluded.sessions",
        (profile, more),
    )


def commit_all(sql: Sql, commits: Sequence[Commit]) -> list[bool]:
    """Write a group of commits, and say which landed. The first statement is the fence that decides."""
    clause, parameters = values([_fence_row(commit) for commit in commits])
    held = sql(
        "UPDATE sessions SET updated = v.column3, head = v.column4, requests = requests + v.column5, "
        "alive_until = CASE v.column6 WHEN 1 THEN 0 ELSE alive_until END, "
        "corrections = CASE WHEN v.column7 < 0 THEN corrections ELSE 0 END "
        f"FROM ({clause}) AS v WHERE row_id = v.column1 AND owner_epoch = v.column2 "
        "AND v.column7 IN (-1, corrections) RETURNING row_id, owner_epoch, requests",
        parameters,
    )
    logged = {(row, epoch): requests for row, epoch, requests in held}
    landed = [(commit.lease.row, commit.lease.epoch) in logged for commit in commits]
    changes, messages, requests = [], list[Sequence[object]](), []
    for commit in (commit for commit, ok in zip(commits, landed, strict=True) if ok):
        row, change = commit.lease.row, commit.change
        changes.append((row, change))
        if change.rewind is not None:
            sql("UPDATE messages$slots SET place = NULL WHERE session = ? AND number >= ?", (row, change.rewind))
            sql("UPDATE sessions SET revision = revision + 1 WHERE row_id = ?", (row,))
        if change.taken:
            sql("DELETE FROM corrections WHERE session = ?", (row,))
        place = change.head.entries - sum(map(count_entries, change.messages))
        messages += message_rows(row, commit.first, place, change.messages)
        first = logged[row, commit.lease.epoch] - len(change.requests)
        requests += [(row, number, request) for number, request in enumerate(change.requests, first)]
    insert_frames(sql, [(row, *change.rebuild) for row, change in changes if change.rebuild])
    insert(sql, _MESSAGES, messages)
    insert_requests(sql, requests)
    insert_turns(sql, [(row, turn) for row, change in changes for turn in change.turns])
    _overwrite(sql, "setups", [(row, change.setup) for row, change in changes])
    _overwrite(sql, "titles", [(row, change.title) for row, change in changes])
    _overwrite(sql, "positions", [(row, change.position) for row, change in changes])
    return landed


def _fence_row(commit: Commit) -> tuple[object, ...]:
    """The last value is how many corrections must be in the queue, or -1 for any number."""
    lease, change = commit.lease, commit.change
    queued = len(change.taken) if change.unless_corrected else -1
    return lease.row, lease.epoch, commit.at, encode(change.head), len(change.requests), int(change.ends_turn), queued


def message_rows(
    row: int, first: int, place: int, messages: Iterable[StoredMessage], rewound: Ranges = ()
) -> Iterator[tuple[int, int, int | None, bytes]]:
    return ((row, number, at, encode(message)) for number, at, message in _placed(first, place, messages, rewound))


def _placed(
    first: int, place: int, messages: Iterable[StoredMessage], rewound: Ranges
) -> Iterator[tuple[int, int | None, StoredMessage]]:
    """Give each message its number and its place: the index of its first entry in `history()`, or None if rewound."""
    for number, message in enumerate(messages, first):
        if rewound and within(rewound, number):
            yield number, None, message
        else:
            yield number, place, message
            place += count_entries(message)


def _overwrite(sql: Sql, table: str, records: Iterable[tuple[int, object]]) -> None:
    """Replace each session's one record in this table, unless the new one is None."""
    overwrite(sql, table, "session", [(row, encode(record)) for row, record in records if record is not None])


def insert_turns(sql: Sql, turns: Iterable[tuple[int, TurnRecord]]) -> None:
    overwrite(sql, "turns", "session, id", [(row, digest(turn.turn_id), encode(turn)) for row, turn in turns])


def insert_requests(sql: Sql, requests: Iterable[tuple[int, int, LoggedRequest]]) -> None:
    """Large messages that are not in history go to `unsent`, once, however many attempts carried them."""
    rows, unsent = [], {}
    for row, number, request in requests:
        apart = None
        if request.sent.extra and len(extra := encode(request.sent.extra)) > INLINE_BYTES:
            unsent[row, (apart := digest(extra))] = extra
            request = replace(request, sent=replace(request.sent, extra=()))
        rows.append((row, number, apart, encode(request)))
    bodies = [(*key, body) for key, body in unsent.items()]
    insert(sql, "unsent (session, digest, body)", bodies, "{ON CONFLICT DO NOTHING}")
    insert(sql, "requests (session, number, unsent, body)", rows)


def insert_frames(sql: Sql, frames: Sequence[tuple[int, Frame, Snapshot]]) -> None:
    if not frames:
        return
    sql(f"{{SELECT pg_advisory_xact_lock_shared({_SNAPSHOTS_LOCK})}}", ())
    for first in range(0, len(frames), ROWS_PER_STATEMENT):
        some = frames[first : first + ROWS_PER_STATEMENT]
        clause, parameters = values([(row, frame.generation, frame.digest, encode(frame)) for row, frame, _ in some])
        sql(
            "INSERT INTO frames (session, generation, profile, snapshot, body) SELECT row_id, v.column2, profile, "
            f"v.column3, v.column4 FROM ({clause}) AS v JOIN sessions ON row_id = v.column1",
            parameters,
        )
    sessions: dict[str, tuple[Snapshot, set[int]]] = {}
    for row, _, snapshot in frames:
        sessions.setdefault(snapshot.digest, (snapshot, set()))[1].add(row)
    for its_digest, (snapshot, users) in sorted(sessions.items()):
        sql(
            "INSERT INTO snapshots (profile, digest, body) SELECT profile, ?, ? FROM "
            f"(SELECT DISTINCT profile FROM sessions WHERE row_id IN ({marks(users)})) AS p "
            "{ORDER BY profile ON CONFLICT DO NOTHING}",
            (its_digest, snapshot.encoded, *users),
        )


def log(sql: Sql, lease: Lease, requests: Sequence[LoggedRequest]) -> None:
    """Add receipts to a session, unless it has been deleted."""
    update = "UPDATE sessions SET requests = requests + ? WHERE row_id = ? RETURNING requests, fenced"
    for total, fenced in sql(update, (len(requests), lease.row)):
        if lease.epoch < fenced:  # words may have been forgotten since, and an error can quote them too
            requests = list(map(_without_text, requests))
        insert_requests(sql, [(lease.row, n, request) for n, request in enumerate(requests, total - len(requests))])


def _without_text(request: LoggedRequest) -> LoggedRequest:
    error = request.receipt.error and "the cause was not kept, since words were being forgotten"
    return LoggedRequest(replace(request.receipt, error=error), replace(request.sent, extra=()))


def to_erase(sql: Sql, profile: str, session_id: str | None) -> list[int]:
    """The next sessions to erase. A large profile goes in steps, so that other commits get their turn."""
    select = f"SELECT row_id FROM sessions WHERE profile = ? %s LIMIT {SESSIONS_PER_ERASURE}"
    if session_id is None:
        return [row for (row,) in sql(select % "", [digest(profile)])]
    own = [row for (row,) in sql(select % "AND id = ?", [digest(profile), digest(session_id)])]
    delegates = sql(select % "AND listed = 0 AND parent = ?", [digest(profile), *own]) if own else []
    return [*(row for (row,) in delegates), *own][:SESSIONS_PER_ERASURE]  # it goes last, since they are found by it


def erase(sql: Sql, rows: Sequence[int]) -> set[int]:
    """Delete sessions, and return the rows that were still there. The schema removes a session's records with it."""
    among = f"IN ({marks(rows)})"
    sql(f"{{SELECT 1 FROM sessions WHERE row_id {among} ORDER BY row_id FOR UPDATE}}", rows)
    theirs = f"profile IN (SELECT profile FROM sessions WHERE row_id {among}) AND listed = 0 AND parent {among}"
    if late := [
        row for (row,) in sql(f"SELECT row_id FROM sessions WHERE {theirs}", [*rows, *rows]) if row not in rows
    ]:
        erase(sql, late)  # delegates that another process has started since these rows were chosen
    used = sql(f"SELECT DISTINCT profile, snapshot FROM frames WHERE session {among}", rows)
    erased = sql(f"DELETE FROM sessions WHERE row_id {among} RETURNING row_id, profile, listed", rows)
    for profile in sorted({profile for _, profile, _ in erased}):
        count_sessions(sql, profile, -sum(listed for _, its_profile, listed in erased if its_profile == profile))
    drop_unused_snapshots(sql, used)
    return {row for row, _, _ in erased}


def drop_unused_snapshots(sql: Sql, candidates: Iterable[Sequence[object]]) -> None:
    """Each candidate is the digest of a profile and that of a snapshot."""
    sql(f"{{SELECT pg_advisory_xact_lock({_SNAPSHOTS_LOCK})}}", ())
    for key in candidates:
        if not sql("SELECT 1 FROM frames WHERE profile = ? AND snapshot = ? LIMIT 1", key):
            sql("DELETE FROM snapshots WHERE profile = ? AND digest = ?", key)
