"""What differs between databases: connections, transactions, the schema, and erasing traces."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

SCHEMA_VERSION = 1

# Runs one statement, with `?` for each parameter, and returns its rows.
Sql = Callable[[str, Sequence[object]], list[tuple[Any, ...]]]

Mode = Literal["write", "snapshot", "statement"]


class Engine(Protocol):
    """Every method blocks, and is called from the store's threads. Failures are StoreError."""

    @property
    def durable(self) -> bool: ...

    def exists(self) -> bool:
        """False if nothing was ever stored. Reads then answer without creating anything."""

    def connect(self, mode: Mode) -> AbstractContextManager[Sql]:
        """This thread's connection: in a write transaction, in one consistent read, or for a single statement."""

    def scrub(self) -> None:
        """After a deletion has committed, remove what remains of it from the database's files."""

    def close(self) -> None: ...
