"""One thread's connection to PostgreSQL, direct or through a pooler."""

import secrets
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg

from .engine import IN_PLAIN_TABLES

LOCK_SECONDS = 30

# The queries all go by key, and the planner's statistics lag behind a new or fast-growing database.
_SETTINGS = {
    "search_path": "stillframe",
    "lock_timeout": f"{LOCK_SECONDS}s",
    "idle_in_transaction_session_timeout": "60s",
    "enable_seqscan": "off",
    "jit": "off",
}
_DURABLE = "SELECT set_config('synchronous_commit', 'on', {local}) WHERE current_setting('synchronous_commit') = 'off'"


def _setting_up(local: bool) -> str:
    changes = [f"SET {'LOCAL ' * local}{name} = '{value}'" for name, value in _SETTINGS.items()]
    return "; ".join([*changes, _DURABLE.format(local=local)])


class Client:
    """A connection, and its row in `writers`.

    A pooler may lend the server's connection to other programs between two transactions. So behind one, the settings
    are made for each transaction, and nothing is set on the connection.
    """

    def __init__(self) -> None:
        self.connection: psycopg.Connection | None = None
        self.id, self.serial = secrets.randbits(63), 0
        self.pooled = False
        self.asked_at: float | None = None  # when the statement that it waits for was sent
        self._socket: socket.socket | None = None  # a second handle, by which another thread can cut the connection
        self._cutting = threading.Lock()

    def connect(self, options: dict[str, Any]) -> None:
        self.connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        self._socket = socket.socket(fileno=socket.dup(self.connection.fileno()))
        [(process,)] = self.sql("SELECT pg_backend_pid()")
        self.pooled = process != self.connection.info.backend_pid  # a pooler greets us with a number of its own
        if not self.pooled:
            self.sql(_setting_up(local=False))

    def begin(self, kind: str) -> str:
        """Return the statements that open a transaction of this kind."""
        return f"BEGIN ISOLATION LEVEL {kind}" + (f"; {_setting_up(local=True)}" if self.pooled else "")

    def sql(self, statement: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        assert self.connection
        statement = statement.replace("?", "%b").replace("{", "").replace("}", "")
        statement = statement.replace("$now", "extract(epoch FROM clock_timestamp())::float8")
        for word, meaning in IN_PLAIN_TABLES.items():
            statement = statement.replace(word, meaning)
        self.asked_at = time.monotonic()
        try:
            cursor = self.connection.execute(statement.encode(), parameters or None, binary=bool(parameters))
        finally:
            self.asked_at = None
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.rownumber is not None else []

    def cut(self) -> None:
        """Break the connection from any thread, which fails the statement that is waiting on it."""
        with self._cutting, suppress(OSError):
            if self._socket:
                self._socket.shutdown(socket.SHUT_RDWR)

    def disconnect(self) -> None:
        with self._cutting:
            if self.connection:
                self.connection.close()
            if self._socket:
                self._socket.close()
            self.connection = self._socket = None
