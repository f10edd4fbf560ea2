"""The SQLite engine, for `stillframe.db` and for the store in RAM."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stillframe_actors.errors import StoreError

from .engine import SCHEMA_VERSION, Mode, Sql

APPLICATION_ID = 0x53544652  # "STFR"
BUSY_SECONDS = 30
RAM_PAGES = 262_144  # 1 GiB

_SCHEMA = """
CREATE TABLE sessions (
    row_id INTEGER PRIMARY KEY AUTOINCREMENT, profile TEXT NOT NULL, id TEXT NOT NULL, epoch INTEGER NOT NULL,
    created REAL NOT NULL, updated REAL NOT NULL, head BLOB NOT NULL, UNIQUE (profile, id)
);
CREATE TABLE setups (session INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE snapshots (profile TEXT NOT NULL, digest TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (profile, digest));
CREATE TABLE frames (
    session INTEGER NOT NULL, generation INTEGER NOT NULL, digest TEXT NOT NULL, body BLOB NOT NULL,
    UNIQUE (session, generation)
);
CREATE INDEX frames_by_digest ON frames (digest);
CREATE TABLE messages (session INTEGER NOT NULL, number INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (session, number));
CREATE TABLE requests (row_id INTEGER PRIMARY KEY, session INTEGER NOT NULL, body BLOB NOT NULL);
CREATE INDEX requests_by_session ON requests (session);
CREATE TABLE turns (session INTEGER NOT NULL, id TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (session, id))
"""


class SqliteEngine:
    def __init__(self, path: Path | None) -> None:
        """With no path the database is in RAM, and must be used from one thread."""
        self._path = path
        self._name = str(path or "the session store in RAM")
        self._connections: dict[int, sqlite3.Connection] = {}  # by thread
        self.durable = path is not None

    def exists(self) -> bool:
        return bool(self._connections) or (self._path is not None and os.path.exists(self._path))

    @contextmanager
    def connect(self, mode: Mode) -> Iterator[Sql]:
        with self._translated():
            connection = self._connection()

            def sql(statement: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]:
                return connection.execute(statement, parameters).fetchall()

            if mode == "statement":
                yield sql
                return
            with connection:
                connection.execute("BEGIN IMMEDIATE" if mode == "write" else "BEGIN")
                yield sql

    def scrub(self) -> None:
        """`secure_delete` has zeroed the pages, but the log still holds their old versions."""
        with self._translated():
            if self._path and self._connection().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise StoreError(f"{self._name}-wal may still hold deleted text: another process is reading it")

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"{self._name}: {getattr(error, 'strerror', None) or error}") from error

    def _connection(self) -> sqlite3.Connection:
        thread = threading.get_ident()
        if thread not in self._connections:
            if self._path and not self._path.exists():
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.touch(mode=0o600)  # SQLite gives its log the same mode
            connection = sqlite3.connect(
                self._path or ":memory:", BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
            self._connections[thread] = connection
        return self._connections[thread]

    def _prepare(self, connection: sqlite3.Connection) -> None:
        """Nothing is written until the file is known to be empty, or ours and of a version that we can read."""
        empty = self._is_empty(connection)
        if self._path:
            _use_write_ahead_log(connection)
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        else:
            connection.execute(f"PRAGMA max_page_count = {RAM_PAGES}")
        if empty:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if self._is_empty(connection):  # another process may have been first
                    for statement in _SCHEMA.split(";"):
                        connection.execute(statement)
                    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        tables, application, version = connection.execute(
            "SELECT (SELECT count(*) FROM sqlite_schema), * FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise StoreError(f"{self._name} is not a Stillframe database")
        if version > SCHEMA_VERSION:
            raise StoreError(f"{self._name} has format {version}, but this Stillframe reads up to {SCHEMA_VERSION}")
        return not tables


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """This one statement does not wait when the database is busy."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
