"""The statements that put other text in place of a session's or a version's, for `forget`."""

from collections.abc import Sequence

from msgspec.json import encode

from stillframe_actors.ports.profile import Target
from stillframe_actors.ports.store import Dump, SessionKey
from stillframe_actors.values.memory_history import StoredVersion
from stillframe_actors.values.text import digest

from . import reads, states, writes
from .engine import Sql
from .rows import BY_KEY, digests, insert, overwrite
from .versions import VERSION

NumberedVersion = tuple[Target, int, StoredVersion]


def read(sql: Sql, key: SessionKey) -> tuple[int, Dump] | None:
    """A session, after the epoch of its lease."""
    epochs, dump = sql(f"SELECT owner_epoch FROM sessions WHERE {BY_KEY}", digests(key)), reads.dump(sql, key)
    return (epochs[0][0], dump) if dump else None


def rewrite(sql: Sql, key: SessionKey, epoch: int, old: Dump, new: Dump) -> bool:
    """Store `new` in place of `old`, unless someone could have changed that: then fence them off, and return False."""
    select = f"SELECT row_id, owner_epoch, fenced FROM sessions WHERE {BY_KEY} {{FOR UPDATE}}"
    for row, owner_epoch, fenced in sql(select, digests(key)):
        if not epoch == owner_epoch == fenced:
            states.fence(sql, "row_id = ?", row)
            return False
        sql("UPDATE sessions SET head = ?, revision = revision + 1 WHERE row_id = ?", (encode(new.head), row))
        _messages(sql, row, old, new)
        sql("DELETE FROM requests WHERE session = ? AND number < ?", (row, len(old.requests)))
        sql("DELETE FROM unsent WHERE session = ?", (row,))
        writes.insert_requests(sql, [(row, number, request) for number, request in enumerate(new.requests)])
        writes.insert_turns(sql, [(row, turn) for turn in new.turns])
        for table, record in (("setups", new.setup), ("titles", new.title), ("positions", new.position)):
            overwrite(sql, table, "session", [(row, encode(record))])
        sql("DELETE FROM frames WHERE session = ?", (row,))
        writes.insert_frames(sql, [(row, frame, new.snapshots[frame.digest]) for frame in new.frames])
        writes.drop_unused_snapshots(sql, [(digest(key.profile), its_digest) for its_digest in old.snapshots])
        return True
    return False


def _messages(sql: Sql, row: int, old: Dump, new: Dump) -> None:
    changed = [
        each
        for each in writes.message_rows(row, 0, 0, new.messages, new.rewound)
        if (number := each[1]) >= len(old.messages) or old.messages[number] != new.messages[number]
    ]
    for _, number, _, _ in changed:
        sql("DELETE FROM messages WHERE session = ? AND number = ?", (row, number))
    insert(sql, "messages (session, number, place, body)", changed)


def read_versions(sql: Sql, profile: str) -> list[NumberedVersion]:
    rows = sql("SELECT target, number, body FROM versions WHERE profile = ?", (digest(profile),))
    return [(target, number, VERSION.decode(body)) for target, number, body in rows]


def rewrite_versions(sql: Sql, profile: str, versions: Sequence[NumberedVersion]) -> None:
    states.lock(sql, profile)
    for target, number, version in versions:
        where, key = "profile = ? AND target = ? AND number = ?", (digest(profile), target, number)
        for (author,) in sql(f"SELECT author FROM versions WHERE {where}", key):
            sql(f"DELETE FROM versions WHERE {where}", key)
            insert(sql, "versions (profile, target, number, author, body)", [(*key, author, encode(version))])
