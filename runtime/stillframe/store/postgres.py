"""The PostgreSQL engine: one connection for each thread, and writes that land exactly once.

A write whose connection breaks at COMMIT may or may not have landed. So each write first raises its thread's serial
number in `writers`. The retry does the same: it waits for the old transaction to end, and if the number is already
raised, that transaction committed and its result stands.

A server that is frozen keeps its connections open, so no timeout of the network ends a wait for it. A watchdog does.
"""

import random
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from stillframe_actors.values.errors import ConfigError, StoreError

from .engine import Mode, Sql
from .postgres_client import LOCK_SECONDS, Client
from .postgres_schema import prepare

T = TypeVar("T")

RETRY_SECONDS = 10
QUIET_SECONDS = 5.0  # after this long without an answer, the watchdog looks whether the server takes connections
STATEMENT_SECONDS = 2 * LOCK_SECONDS  # the longest wait for a server that does
REST_SECONDS = 2  # after a server has not answered in time, calls fail for this long without trying it
STALL_SECONDS = 3  # a paused process loses its transaction, and so its locks, after this long

_DEFAULTS = {
    "application_name": "stillframe",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_LIMIT_STALL = f"SET LOCAL idle_in_transaction_session_timeout = '{STALL_SECONDS}s'"


class PostgresEngine:
    durable = True

    def __init__(self, url: str) -> None:
        self._options: dict[str, Any] = _DEFAULTS | parse_url(url) | {"client_encoding": "utf8"}
        host, port, database = (self._options.get(key, "") for key in ("host", "port", "dbname"))
        self.name = f"PostgreSQL at {host or 'localhost'}{port and ':'}{port}/{database}"
        self._clients: dict[int, Client] = {}  # by thread
        self._ready = False
        self._down_since: float | None = None
        self._rest_until = 0.0
        self._closing = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="stillframe-store-watchdog", daemon=True)
        self._watchdog.start()

    def exists(self) -> bool:
        return True

    def run(self, mode: Mode, work: Callable[[Sql], T]) -> T:
        thread = threading.get_ident()
        client = self._clients.get(thread) or self._clients.setdefault(thread, Client())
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

    def scrub(self) -> bool:
        """The server's files are its own: deleted rows stay in them until its vacuum and log recycling."""
        return True

    def close(self) -> None:
        self._closing.set()
        self._watchdog.join()
        while self._clients:
            self._clients.popitem()[1].disconnect()

    def _attempt(self, client: Client, mode: Mode, work: Callable[[Sql], T], results: list[T]) -> T:
        if client.connection is None:
            self._connect(client)
        if mode == "statement" and not client.pooled:
            return work(client.sql)
        if mode in ("statement", "snapshot"):
            client.sql(client.begin("REPEATABLE READ READ ONLY" if mode == "snapshot" else "READ COMMITTED"))
            result = work(client.sql)
            client.sql("COMMIT")
            return result
        begin = _begin_write(client) + ("" if mode == "write" else "; SET LOCAL synchronous_commit = off")
        if client.sql(
            f"{begin}; INSERT INTO writers VALUES ({client.id}, {client.serial}, now()) ON CONFLICT (id) "
            "DO UPDATE SET serial = excluded.serial, seen = now() WHERE writers.serial < excluded.serial RETURNING 1"
        ):
            results.append(work(client.sql))
        client.sql("COMMIT")
        return results[-1]

    def _connect(self, client: Client) -> None:
        if (began := time.monotonic()) < self._rest_until:
            raise errors.ConnectionTimeout
        try:
            client.connect(self._options)
        except psycopg.Error as error:
            self._down_since = self._down_since or began
            if isinstance(error, errors.ConnectionTimeout):
                self._rest_until = time.monotonic() + REST_SECONDS
            raise
        self._down_since = None
        if not self._ready:
            client.sql(_begin_write(client))
            prepare(client.sql, self.name)
            client.sql("COMMIT")
            self._ready = True

    def _watch(self) -> None:
        """Cut the connections of a server that has stopped answering. Only an upgrade may take any time."""
        while not self._closing.wait(QUIET_SECONDS / 5):
            now, clients = time.monotonic(), list(self._clients.values())
            waits = {client: now - asked for client in clients if (asked := client.asked_at)}
            for client, waited in waits.items():
                if waited > STATEMENT_SECONDS and self._ready:
                    client.cut()
            if (longest := max(waits.values(), default=0)) > QUIET_SECONDS and self._is_frozen():
                self._down_since, self._rest_until = now - longest, time.monotonic() + REST_SECONDS
                for client in clients:
                    client.cut()

    def _is_frozen(self) -> bool:
        try:
            psycopg.connect(**self._options).close()
        except psycopg.Error as error:
            return isinstance(error, errors.ConnectionTimeout)
        return False

    def _failure(self, error: psycopg.Error, unknown: bool) -> StoreError:
        """Only the first line: the details can quote stored text."""
        cause = (str(error) or type(error).__name__).splitlines()[0]
        if time.monotonic() < self._rest_until:
            cause = "the server does not answer"
        return StoreError(f"{self.name}: {cause}" + ("; the write may or may not have landed" if unknown else ""))


def _begin_write(client: Client) -> str:
    return f"{client.begin('READ COMMITTED')}; {_LIMIT_STALL}"


def parse_url(url: str) -> dict[str, Any]:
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
