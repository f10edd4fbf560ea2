"""SQLite's tables, laid out so that a deleted record leaves no copy behind.

When SQLite rebalances a b-tree it can leave copies of the rows that it moved in the unused part of a page, and
`secure_delete` never finds them. So text lives only in `slots`, whose rows never move: a row is appended or
overwritten at the same size, and never deleted. A record is padded to a size class; deleting it zeroes its slot
and lists that in `spare` for the next record of the class. Views and triggers hide this from the queries.
A fork shares the slots of its parent's larger messages, and such a slot is zeroed when its last user is deleted.

The store in RAM has no file to leave a copy in, so it has plain tables.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .engine import APPLICATION_ID, SCHEMA_VERSION, SHARED_BYTES

_SIZE = (
    "(((length(NEW.body) - 1) | CASE WHEN length(NEW.body) <= 512 THEN 31 WHEN length(NEW.body) <= 4096 THEN 255 "
    "WHEN length(NEW.body) <= 32768 THEN 2047 WHEN length(NEW.body) <= 262144 THEN 16383 "
    "WHEN length(NEW.body) <= 2097152 THEN 131071 ELSE 1048575 END) + 1)"
)
_SPARE = f"(SELECT min(slot) FROM spare WHERE size = {_SIZE})"
_SLOT = f"coalesce({_SPARE}, (SELECT max(slot) + 1 FROM slots), 1)"


@dataclass(frozen=True)
class Records:
    """A table of these columns and `body`. Only `body` may hold a user's text."""

    name: str
    key: str
    others: str = ""
    again: Literal["abort", "ignore", "replace"] = "abort"  # what inserting a key twice does
    shared: bool = False  # several rows may have one slot

    @property
    def columns(self) -> str:
        return f"{self.key}, {self.others}" if self.others else self.key

    @property
    def keys(self) -> list[str]:
        return [column.split()[0] for column in self.key.split(", ")]

    def plain_table(self) -> str:
        key = f"PRIMARY KEY ({', '.join(self.keys)}) ON CONFLICT {self.again}"
        return f"CREATE TABLE {self.name} ({self.columns}, body BLOB, {key})"

    def slot_table(self) -> str:
        """The table that holds the columns, and says which slot has the body."""
        key = f"PRIMARY KEY ({', '.join(self.keys)})"
        rowid = "" if self.keys == ["row_id"] else "WITHOUT ROWID"
        return f"CREATE TABLE {self.name}_slots ({self.columns}, bytes INTEGER, slot INTEGER, {key}) {rowid}"

    def view(self) -> Iterator[str]:
        """The view and the triggers that make the slot table and the slots act as one table."""
        name, table = self.name, f"{self.name}_slots"
        names = [column.split()[0] for column in self.columns.split(", ")]
        listed = ", ".join(names)
        new, old = (" AND ".join(f"{column} = {row}.{column}" for column in self.keys) for row in ("NEW", "OLD"))
        yield f"""CREATE VIEW {name} AS
            SELECT {listed}, substr(body, 1, bytes) AS body FROM {table} JOIN slots USING (slot)"""
        yield f"""CREATE TRIGGER {name}_insert INSTEAD OF INSERT ON {name}
            {f"WHEN NOT EXISTS (SELECT 1 FROM {table} WHERE {new})" if self.again == "ignore" else ""} BEGIN
                {f"DELETE FROM {table} WHERE {new};" if self.again == "replace" else ""}
                INSERT INTO {table} ({listed}, bytes, slot)
                    VALUES (NEW.{", NEW.".join(names)}, length(NEW.body), {_SLOT});
                INSERT INTO slots VALUES ({_SLOT}, CAST(NEW.body || zeroblob({_SIZE} - length(NEW.body)) AS BLOB))
                    ON CONFLICT DO UPDATE SET body = excluded.body;
                DELETE FROM spare WHERE size = {_SIZE} AND slot = {_SPARE};
            END"""
        yield f"CREATE TRIGGER {name}_delete INSTEAD OF DELETE ON {name} BEGIN DELETE FROM {table} WHERE {old}; END"
        if self.shared:
            yield f"CREATE INDEX {name}_by_slot ON {table} (slot) WHERE bytes > {SHARED_BYTES}"
        others = f"SELECT 1 FROM {table} WHERE slot = OLD.slot AND bytes > {SHARED_BYTES}"
        yield f"""CREATE TRIGGER {name}_erase AFTER DELETE ON {table}
            {f"WHEN NOT EXISTS ({others})" if self.shared else ""} BEGIN
                UPDATE slots SET body = zeroblob(length(body)) WHERE slot = OLD.slot;
                INSERT INTO spare SELECT length(body), slot FROM slots WHERE slot = OLD.slot;
            END"""


_RECORDS_SINCE_1 = (
    Records("names", "session INTEGER"),
    Records("setups", "session INTEGER", again="replace"),
    Records("snapshots", "profile TEXT, digest TEXT", again="ignore"),
    Records("frames", "session INTEGER, generation INTEGER", "profile TEXT, snapshot TEXT"),
    Records("messages", "session INTEGER, number INTEGER", "place INTEGER", shared=True),
    Records("requests", "row_id INTEGER", "session INTEGER, number INTEGER, unsent TEXT"),
    Records("turns", "session INTEGER, id TEXT", again="replace"),
)
_RECORDS_SINCE_2 = (
    Records("titles", "session INTEGER", again="replace"),
    Records("positions", "session INTEGER", again="replace"),
    Records("corrections", "session INTEGER, number INTEGER"),
    Records("unsent", "session INTEGER, digest TEXT", again="ignore"),
    Records("ledger_names", "owner TEXT", again="ignore"),
    Records("configs", "profile TEXT", again="replace"),
    Records("versions", "profile TEXT, target TEXT, number INTEGER", "author INTEGER"),
)
_RECORDS = _RECORDS_SINCE_1 + _RECORDS_SINCE_2

_SESSION_COLUMNS_SINCE_2 = (
    "listed INTEGER NOT NULL DEFAULT 1",
    "parent INTEGER",
    "forked_at INTEGER",
    "requests INTEGER NOT NULL DEFAULT 0",
    "corrections INTEGER NOT NULL DEFAULT 0",
    "revision INTEGER NOT NULL DEFAULT 0",
    "running TEXT NOT NULL DEFAULT ''",
    "runner TEXT NOT NULL DEFAULT ''",
    "alive_until REAL NOT NULL DEFAULT 0",
    "fenced INTEGER NOT NULL DEFAULT 0",
)
_SESSIONS = f"""CREATE TABLE sessions (
    row_id INTEGER PRIMARY KEY AUTOINCREMENT, profile TEXT NOT NULL, id TEXT NOT NULL, owner_epoch INTEGER NOT NULL,
    created REAL NOT NULL, updated REAL NOT NULL, head BLOB NOT NULL, {", ".join(_SESSION_COLUMNS_SINCE_2)},
    UNIQUE (profile, id)
)"""
_TABLES_SINCE_2 = (  # they hold no text, so they need no slots
    """CREATE TABLE profile_states (
        profile TEXT PRIMARY KEY, epoch INTEGER NOT NULL DEFAULT 0, sessions INTEGER NOT NULL DEFAULT 0,
        changes INTEGER NOT NULL DEFAULT 0, erased INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID""",
    """CREATE TABLE ledger (
        profile TEXT, at REAL, id INTEGER, agent TEXT, model TEXT, purpose TEXT, cause TEXT, requests INTEGER,
        input_tokens INTEGER, output_tokens INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER, cost REAL,
        lost_cost REAL, failed INTEGER, estimated INTEGER, unpriced INTEGER, simulated INTEGER,
        PRIMARY KEY (profile, at, id)
    ) WITHOUT ROWID""",
)


def _links(slots: str) -> Iterator[str]:
    """The indexes, and the trigger that removes a session's records with it. `slots` ends the records' table names."""
    yield "CREATE INDEX sessions_by_time ON sessions (profile, listed, updated, id)"
    yield f"CREATE INDEX frames_by_snapshot ON frames{slots} (profile, snapshot)"
    yield f"CREATE INDEX messages_by_place ON messages{slots} (session, place)"
    yield f"CREATE INDEX requests_by_session ON requests{slots} (session, number)"
    owned = [records.name for records in _RECORDS if "session INTEGER" in records.columns]
    deletions = " ".join(f"DELETE FROM {name}{slots} WHERE session = OLD.row_id;" for name in owned)
    yield f"CREATE TRIGGER sessions_erase AFTER DELETE ON sessions BEGIN {deletions} END"
    yield f"PRAGMA application_id = {APPLICATION_ID}"
    yield f"PRAGMA user_version = {SCHEMA_VERSION}"


_VIEWS = tuple(statement for records in _RECORDS for statement in records.view())

SCHEMA = (
    _SESSIONS,
    "CREATE TABLE slots (slot INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    "CREATE TABLE spare (size INTEGER, slot INTEGER, PRIMARY KEY (size, slot)) WITHOUT ROWID",
    *_TABLES_SINCE_2,
    *(records.slot_table() for records in _RECORDS),
    *_VIEWS,
    *_links("_slots"),
)
RAM_SCHEMA = (_SESSIONS, *_TABLES_SINCE_2, *(records.plain_table() for records in _RECORDS), *_links(""))

# The two columns are renamed so that a process of format 1 which is still running can neither write nor delete.
FROM_FORMAT_1 = (
    *(f"DROP VIEW {records.name}" for records in _RECORDS_SINCE_1),
    *(f"DROP TRIGGER {records.name}_erase" for records in _RECORDS_SINCE_1),
    "DROP TRIGGER sessions_erase",
    "DROP INDEX frames_by_snapshot",
    "DROP INDEX requests_by_session",
    "ALTER TABLE sessions RENAME COLUMN epoch TO owner_epoch",
    "ALTER TABLE frames_slots RENAME COLUMN digest TO snapshot",
    *(f"ALTER TABLE sessions ADD COLUMN {column}" for column in _SESSION_COLUMNS_SINCE_2),
    "ALTER TABLE messages_slots ADD COLUMN place INTEGER",
    "ALTER TABLE requests_slots ADD COLUMN number INTEGER",
    "ALTER TABLE requests_slots ADD COLUMN unsent TEXT",
    *_TABLES_SINCE_2,
    *(records.slot_table() for records in _RECORDS_SINCE_2),
    *_VIEWS,
    *_links("_slots"),
)
