"""The SQLite engine, for `stillframe.db` and for the store in RAM."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from stillframe_actors.values.errors import StoreError

from . import ram_limit
from .engine import APPLICATION_ID, IN_PLAIN_TABLES, SCHEMA_VERSION, Mode, Sql, check_version
from .sqlite_schema import FROM_FORMAT_1, RAM_SCHEMA, SCHEMA
from .upgrade import upgrade_records

T = TypeVar("T")

OLDEST_SQLITE = (3, 35)  # for RETURNING
BUSY_SECONDS = 30
SCRUB_WAIT_MS = 10
CHECKED_BYTES = 16 * 2**20  # a larger file would take too long to check at every start

_POSTGRES_ONLY = re.compile(r"\{[^}]*\}")
_NOW = "((julianday('now') - 2440587.5) * 86400)"
_IN_SLOTS = {"$slots": "_slots", "$held": "bytes, slot", "$bytes": "bytes"}


class SqliteEngine:
    def __init__(self, path: Path | None) -> None:
        """With no path the database is in RAM, and must be used from one thread."""
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            needed = ".".join(map(str, OLDEST_SQLITE))
            raise StoreError(f"this Python has SQLite {sqlite3.sqlite_version}, and Stillframe needs {needed} or later")
        self._path = path
        self.name = str(path or "the session store in RAM")
        self._connections: dict[int, sqlite3.Connection] = {}  # by thread
        self.durable = path is not None

    def exists(self) -> bool:
        return bool(self._connections) or (self._path is not None and os.path.exists(self._path))

    def run(self, mode: Mode, work: Callable[[Sql], T]) -> T:
        try:
            connection = self._connection()
            sql = partial(self._sql, connection)
            if mode == "statement":
                return work(sql)
            if mode == "unsynced write":
                connection.execute("PRAGMA synchronous = NORMAL")
            try:
                with connection:
                    connection.execute("BEGIN" if mode == "snapshot" else "BEGIN IMMEDIATE")
                    return work(sql)
            finally:
                if mode == "unsynced write":
                    connection.execute("PRAGMA synchronous = FULL")
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from error

    def _sql(self, connection: sqlite3.Connection, statement: str, parameters: Sequence[object]) -> list[Any]:
        statement = _in_sqlite(statement, self.durable)
        return connection.execute(statement, parameters).fetchall() if statement else []

    def scrub(self) -> bool:
        """Empty the log, which holds the old versions of zeroed pages. Writers wait while this waits."""
        try:
            connection = self._connection()
            connection.execute(f"PRAGMA busy_timeout = {SCRUB_WAIT_MS}")
            try:
                return not (self._path and connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
            finally:
                connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from error

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _explained(self, error: sqlite3.Error | OSError) -> StoreError:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return self._damaged(error)
        if code == "SQLITE_FULL" and not self._path:
            return ram_limit.refusal()
        return StoreError(f"{self.name}: {getattr(error, 'strerror', None) or error}")

    def _connection(self) -> sqlite3.Connection:
        thread = threading.get_ident()
        if thread not in self._connections:
            if self._path and not self._path.exists():
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.touch(mode=0o600)  # SQLite gives its log the same mode
            elif self._path and not self._connections:
                self._vet(self._path.resolve())
            connection = sqlite3.connect(
                self._path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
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
        version = self._version(connection)
        connection.execute("PRAGMA temp_store = MEMORY")  # or a statement's journal could put text in a file
        if self._path:
            _use_write_ahead_log(connection)
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        else:
            [(page,)] = connection.execute("PRAGMA page_size")
            connection.execute(f"PRAGMA max_page_count = {(ram_limit.FULL_BYTES + ram_limit.RESERVE_BYTES) // page}")
        try:
            if version < SCHEMA_VERSION:
                self._make_current(connection)
        except sqlite3.OperationalError as error:
            if not version:
                raise
            problem = f"{self.name} could not be upgraded to format {SCHEMA_VERSION}, and is unchanged: {error}"
            raise StoreError(problem) from error

    def _make_current(self, connection: sqlite3.Connection) -> None:
        """Create the tables or upgrade them, in one transaction."""
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            version = self._version(connection)  # another process may have been first
            for statement in {0: SCHEMA if self._path else RAM_SCHEMA, 1: FROM_FORMAT_1}.get(version, ()):
                connection.execute(statement)
            if version == 1:
                upgrade_records(partial(self._sql, connection), self.name)

    def _vet(self, path: Path) -> None:
        """A writer that closes folds a crash's log into the file, and a mere reader leaves a new log behind."""
        mode = "ro" if os.path.exists(f"{path}-wal") else "rw"
        with closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}", timeout=BUSY_SECONDS, uri=True)) as connection:
            if not self._version(connection) or path.stat().st_size > CHECKED_BYTES:
                return
            [(verdict,)] = connection.execute("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise self._damaged(verdict.splitlines()[-1])

    def _damaged(self, cause: object) -> StoreError:
        return StoreError(f"{self.name} is damaged ({cause}); restore it from a backup, or move it away to start anew")

    def _version(self, connection: sqlite3.Connection) -> int:
        """The file's format, or 0 if it is empty."""
        tables, application, version = connection.execute(
            "SELECT (SELECT count(*) FROM sqlite_schema), * FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise StoreError(f"{self.name} is not a Stillframe database")
        check_version(self.name, version)
        return int(version) if tables else 0


@lru_cache(maxsize=256)
def _in_sqlite(statement: str, on_disk: bool) -> str:
    """Fill in the parts of a statement that differ between the engines."""
    statement = _POSTGRES_ONLY.sub("", statement).replace("$now", _NOW)
    for word, meaning in (_IN_SLOTS if on_disk else IN_PLAIN_TABLES).items():
        statement = statement.replace(word, meaning)
    return statement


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
