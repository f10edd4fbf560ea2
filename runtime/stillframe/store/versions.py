"""The history of a profile's memory files, in the store.

A version names its session by row. So the ID is never copied, and is gone from here when the session is deleted.
"""

from dataclasses import dataclass

from msgspec.json import Decoder, encode

from stillframe_actors.memory.entries import tidy_text
from stillframe_actors.ports.profile import Target
from stillframe_actors.values.memory_history import Author, StoredVersion, Tip, erased_meanwhile, version_of
from stillframe_actors.values.text import digest

from . import states
from .engine import Sql
from .rows import BY_KEY, KEY
from .sql import SqlStore

VERSIONS = 100  # of each file
BYTES = 2**20  # for all of them, though the last two stay whatever their size

VERSION = Decoder(StoredVersion)
_OF_FILE = "profile = ? AND target = ?"


@dataclass(frozen=True)
class StoredHistory:
    """One profile's `MemoryHistory`."""

    store: SqlStore
    profile: str

    async def check(self, author: Author) -> None:
        if author.epoch not in (None, (await self.store.profile_state(self.profile)).epoch):
            raise erased_meanwhile()

    async def record(self, target: Target, before: str, after: str, author: Author) -> None:
        if author.recorded:
            await self.store.change(self.profile, record, self.profile, target, before, after, author)

    async def tip(self, target: Target) -> Tip:
        return await self.store.query(_tip, self.profile, target) or Tip()

    async def notice(self, target: Target, text: str, at: float, after: Tip) -> Tip | None:
        return await self.store.note(self.profile, _notice, self.profile, target, text, at, after)

    async def versions(self, target: Target) -> list[tuple[StoredVersion, str | None]]:
        return await self.store.query(versions, self.profile, target) or []


def versions(sql: Sql, profile: str, target: Target) -> list[tuple[StoredVersion, str | None]]:
    name = "(SELECT body FROM names WHERE session = v.author)"
    rows = sql(f"SELECT body, {name} FROM versions v WHERE {_OF_FILE} ORDER BY number", (digest(profile), target))
    return [(VERSION.decode(body), KEY.decode(key).id if key else None) for body, key in rows]


def record(sql: Sql, profile: str, target: Target, before: str, after: str, author: Author) -> None:
    """Add a write, after the edit that it found if nobody had noticed that. The caller holds the file's lock."""
    epoch = states.lock(sql, profile)
    if author.epoch not in (None, epoch):  # an erasure has begun, which waits for the lock and then has the last word
        return
    (number, latest), before, after = _latest(sql, profile, target), tidy_text(before), tidy_text(after)
    if latest and latest.by == "file" and latest.version == version_of(after) and before != after:
        # A reader noticed this very write between the file's change and now.
        sql(f"DELETE FROM versions WHERE {_OF_FILE} AND number = ?", (digest(profile), target, number))
        number, latest = _latest(sql, profile, target)
    if Tip(number, latest.version if latest else None).lacks(before):
        add(sql, profile, target, number := number + 1, _version(before, Author("file", author.at)))
    add(sql, profile, target, number + 1, _version(after, author), author.session_id)


def seed(sql: Sql, profile: str, target: Target, history: list[tuple[StoredVersion, str | None]]) -> None:
    """Store the history from another database, unless this one has any."""
    states.lock(sql, profile)
    if not _latest(sql, profile, target)[1]:
        for number, (version, session_id) in enumerate(history, 1):
            add(sql, profile, target, number, version, session_id)


def _notice(sql: Sql, profile: str, target: Target, text: str, at: float, after: Tip) -> Tip | None:
    epoch = states.lock(sql, profile)
    number, latest = _latest(sql, profile, target)
    if Tip(number, latest.version if latest else None, epoch) != after:
        return None
    add(sql, profile, target, after.number + 1, version := _version(text, Author("file", at)))
    return Tip(after.number + 1, version.version, after.epoch)


def _tip(sql: Sql, profile: str, target: Target) -> Tip:
    epoch = states.read(sql, profile).epoch
    number, latest = _latest(sql, profile, target)
    return Tip(number, latest.version if latest else None, epoch)


def _latest(sql: Sql, profile: str, target: Target) -> tuple[int, StoredVersion | None]:
    """The last version, after its number."""
    select = f"SELECT number, body FROM versions WHERE {_OF_FILE} ORDER BY number DESC LIMIT 1"
    for number, body in sql(select, (digest(profile), target)):
        return number, VERSION.decode(body)
    return 0, None


def _version(text: str, author: Author) -> StoredVersion:
    return StoredVersion(version_of(text), author.at, author.by, text)


def add(
    sql: Sql, profile: str, target: Target, number: int, version: StoredVersion, session_id: str | None = None
) -> None:
    """Store a version, and drop the oldest ones that are then beyond the bounds."""
    file = (digest(profile), target)
    sql(
        "INSERT INTO versions (profile, target, number, author, body) "
        f"VALUES (?, ?, ?, (SELECT row_id FROM sessions WHERE {BY_KEY}), ?)",
        (*file, number, file[0], digest(session_id) if session_id else "", encode(version)),
    )
    while True:
        [(oldest, count, size)] = sql(
            f"SELECT min(number), count(*), sum($bytes) FROM versions$slots WHERE {_OF_FILE}", file
        )
        if count <= 2 or (count <= VERSIONS and size <= BYTES):
            return
        sql(f"DELETE FROM versions$slots WHERE {_OF_FILE} AND number = ?", (*file, oldest))
