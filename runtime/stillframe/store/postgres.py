"""The PostgreSQL engine: one connection for each thread, and writes that land exactly once.

A write whose connection breaks at COMMIT may or may not have landed. So each write first raises its thread's serial
number in `writers`. The retry does the same: it waits for the old transaction to end, and if the number is already
raised, that transaction committed and its result stands.
"""

import random
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from stillframe_actors.values.errors import ConfigError, StoreError

from .engine import Mode, Sql
from .postgres_schema import prepare

T = TypeVar("T")

RETRY_SECONDS = 10
LOCK_SECONDS = 30
STALL_SECONDS = 3  # a paused process loses its transaction, and so its locks, after this long

_DEFAULTS = {
    "application_name": "stillframe",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# The queries all go by key, and the planner's statistics lag behind a new or fast-growing database.
_SESSION = f"""
SET search_path = stillframe; SET lock_timeout = '{LOCK_SECONDS}s'; SET idle_in_transaction_session_timeout = '60s';
SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off;
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_BEGIN_WRITE = f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{STALL_SECONDS}s'"


@dataclass
class _Client:
    """One thread's connection, and its row in `writers`."""

    connection: psycopg.Connection | None = None
    id: int = field(default_factory=lambda: secrets.randbits(63))
    serial: int = 0

    def sql(self, statement: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        assert self.connection
        statement = statement.replace("?", "%b").replace("{", "").replace("}", "")
        statement = statement.replace("$now", "extract(epoch FROM clock_timestamp())::float8").replace("$slots", "")
        cursor = self.connection.execute(statement.encode(), parameters or None, binary=bool(parameters))
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.rownumber is not None else []

    def disconnect(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None


class PostgresEngine:
    durable = True

    def __init__(self, url: str) -> None:
        self._options: dict[str, Any] = _DEFAULTS | _parse(url) | {"client_encoding": "utf8"}
        host, port, database = (self._options.get(key, "") for key in ("host", "port", "dbname"))
        self.name = f"PostgreSQL at {host or 'localhost'}{port and ':'}{port}/{database}"
        self._clients: dict[int, _Client] = {}  # by thread
        self._ready = False
        self._down_since: float | None = None

    def exists(self) -> bool:
        return True

    def run(self, mode: Mode, work: Callable[[Sql], T]) -> T:
        client = self._clients.setdefault(threading.get_ident(), _Client())
        client.serial += 1
        results: list[T] = []  # of each attempt that came as far as COMMIT
        began = None
        while True:
            try:
                return self._attempt(client, mode, work, results)
            except psycopg.Error as error:
                lost = client.connection is None or client.connection.closed
                client.disconnect()
                began = began or time.monotonic()
                # In a long outage only the first calls wait, or the ones behind them would wait for each in turn.
                waited = time.monotonic() - min(began, self._down_since or began)
                passing = lost or isinstance(error, errors.DeadlockDetected | errors.SerializationFailure)
                if not (self._ready and passing and waited < RETRY_SECONDS):
                    raise self._failure(error, unknown=bool(results)) from None
                time.sleep(random.uniform(0.01, 0.1))
            except BaseException:
                client.disconnect()
                raise

    def scrub(self) -> None:
        """The server's files are its own: deleted rows stay in them until its vacuum and log recycling."""

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].disconnect()

    def _attempt(self, client: _Client, mode: Mode, work: Callable[[Sql], T], results: list[T]) -> T:
        if client.connection is None:
            self._connect(client)
        if mode == "statement":
            return work(client.sql)
        if mode == "snapshot":
            client.sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            result = work(client.sql)
            client.sql("COMMIT")
            return result
        begin = _BEGIN_WRITE if mode == "write" else f"{_BEGIN_WRITE}; SET LOCAL synchronous_commit = off"
        if client.sql(
            f"{begin}; INSERT INTO writers VALUES ({client.id}, {client.serial}, now()) ON CONFLICT (id) "
            "DO UPDATE SET serial = excluded.serial, seen = now() WHERE writers.serial < excluded.serial RETURNING 1"
        ):
            results.append(work(client.sql))
        client.sql("COMMIT")
        return results[-1]

    def _connect(self, client: _Client) -> None:
        began = time.monotonic()
        try:
            client.connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        except psycopg.Error:
            self._down_since = self._down_since or began
            raise
        self._down_since = None
        client.sql(_SESSION)
        if not self._ready:
            client.sql(_BEGIN_WRITE)
            prepare(client.sql, self.name)
            client.sql("COMMIT")
            self._ready = True

    def _failure(self, error: psycopg.Error, unknown: bool) -> StoreError:
        """Only the first line: the details can quote stored text."""
        cause = (str(error) or type(error).__name__).splitlines()[0]
        return StoreError(f"{self.name}: {cause}" + ("; the write may or may not have landed" if unknown else ""))


def _parse(url: str) -> dict[str, Any]:
    """libpq quotes what it cannot parse, and takes the rest of a password with a bare @ or / for the address."""
    try:
        options: dict[str, Any] = conninfo_to_dict(url)
        address = options.get("host", "") + options.get("dbname", "")
        if "@" not in address and options.get("port", "").replace(",", "").strip("0123456789") == "":
            return options
    except (psycopg.Error, UnicodeError):
        pass
    raise ConfigError(
        "the PostgreSQL URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE; "
        "percent-encode any @, /, ? or % in the password"
    )
