"""SQLite's tables, laid out so that a deleted record leaves no copy behind.

When SQLite rebalances a b-tree it can leave copies of the rows that it moved in the unused part of a page, and
`secure_delete` never finds them. So text lives only in `slots`, whose rows never move: a row is appended or
overwritten at the same size, and never deleted. A record is padded to a size class; deleting it zeroes its slot
and lists that in `spare` for the next record of the class. Views and triggers hide this from the queries.
"""

from collections.abc import Iterator

from .engine import APPLICATION_ID, SCHEMA_VERSION

_SIZE = (
    "(((length(NEW.body) - 1) | CASE WHEN length(NEW.body) <= 512 THEN 31 WHEN length(NEW.body) <= 4096 THEN 255 "
    "WHEN length(NEW.body) <= 32768 THEN 2047 WHEN length(NEW.body) <= 262144 THEN 16383 "
    "WHEN length(NEW.body) <= 2097152 THEN 131071 ELSE 1048575 END) + 1)"
)
_SPARE = f"(SELECT min(slot) FROM spare WHERE size = {_SIZE})"
_SLOT = f"coalesce({_SPARE}, (SELECT max(slot) + 1 FROM slots), 1)"


def _records(name: str, key: str, others: str = "", *, again: str = "fail") -> Iterator[str]:
    """A view that acts as a table of these columns and `body`. `again` is what inserting a key twice does."""
    columns = f"{key}, {others}" if others else key
    names = [column.split()[0] for column in columns.split(", ")]
    keys = names[: key.count(",") + 1]
    table, listed = f"{name}_slots", ", ".join(names)
    new, old = (" AND ".join(f"{column} = {row}.{column}" for column in keys) for row in ("NEW", "OLD"))
    yield f"""CREATE TABLE {table} ({columns}, bytes INTEGER, slot INTEGER, PRIMARY KEY ({", ".join(keys)}))
        {"" if keys == ["row_id"] else "WITHOUT ROWID"}"""
    yield f"CREATE VIEW {name} AS SELECT {listed}, substr(body, 1, bytes) AS body FROM {table} JOIN slots USING (slot)"
    yield f"""CREATE TRIGGER {name}_insert INSTEAD OF INSERT ON {name}
        {f"WHEN NOT EXISTS (SELECT 1 FROM {table} WHERE {new})" if again == "ignore" else ""} BEGIN
            {f"DELETE FROM {table} WHERE {new};" if again == "replace" else ""}
            INSERT INTO {table} VALUES (NEW.{", NEW.".join(names)}, length(NEW.body), {_SLOT});
            INSERT INTO slots VALUES ({_SLOT}, CAST(NEW.body || zeroblob({_SIZE} - length(NEW.body)) AS BLOB))
                ON CONFLICT DO UPDATE SET body = excluded.body;
            DELETE FROM spare WHERE size = {_SIZE} AND slot = {_SPARE};
        END"""
    yield f"CREATE TRIGGER {name}_delete INSTEAD OF DELETE ON {name} BEGIN DELETE FROM {table} WHERE {old}; END"
    yield f"""CREATE TRIGGER {name}_erase AFTER DELETE ON {table} BEGIN
            UPDATE slots SET body = zeroblob(length(body)) WHERE slot = OLD.slot;
            INSERT INTO spare SELECT length(body), slot FROM slots WHERE slot = OLD.slot;
        END"""


SCHEMA = (
    """CREATE TABLE sessions (
        row_id INTEGER PRIMARY KEY AUTOINCREMENT, profile TEXT NOT NULL, id TEXT NOT NULL, epoch INTEGER NOT NULL,
        created REAL NOT NULL, updated REAL NOT NULL, head BLOB NOT NULL, UNIQUE (profile, id)
    )""",
    "CREATE TABLE slots (slot INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    "CREATE TABLE spare (size INTEGER, slot INTEGER, PRIMARY KEY (size, slot)) WITHOUT ROWID",
    *_records("names", "session INTEGER"),
    *_records("setups", "session INTEGER", again="replace"),
    *_records("snapshots", "profile TEXT, digest TEXT", again="ignore"),
    *_records("frames", "session INTEGER, generation INTEGER", "profile TEXT, digest TEXT"),
    *_records("messages", "session INTEGER, number INTEGER"),
    *_records("requests", "row_id INTEGER", "session INTEGER"),
    *_records("turns", "session INTEGER, id TEXT", again="replace"),
    "CREATE INDEX frames_by_snapshot ON frames_slots (profile, digest)",
    "CREATE INDEX requests_by_session ON requests_slots (session)",
    """CREATE TRIGGER sessions_erase AFTER DELETE ON sessions BEGIN
        DELETE FROM names_slots WHERE session = OLD.row_id;
        DELETE FROM setups_slots WHERE session = OLD.row_id;
        DELETE FROM frames_slots WHERE session = OLD.row_id;
        DELETE FROM messages_slots WHERE session = OLD.row_id;
        DELETE FROM requests_slots WHERE session = OLD.row_id;
        DELETE FROM turns_slots WHERE session = OLD.row_id;
    END""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)
