"""What differs between databases: connections, transactions, the schema, and erasing traces."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from stillframe_actors.values.errors import StoreError

T = TypeVar("T")

APPLICATION_ID = 0x53544652  # "STFR"
SCHEMA_VERSION = 2
SHARED_BYTES = 1024  # a fork takes larger messages from its parent's rows; SQLite's schema holds this number

# Runs one statement, with `?` for each parameter, and returns its rows. What is {in braces} is for PostgreSQL alone:
# SQLite has one writer at a time, so it needs no locks, and its triggers settle conflicts.
# `$now` is the database's time, in seconds since the Unix epoch. `$slots` after the name of a table of records gives
# its columns without the body, which is how they can be updated. `$held` is then what says where the body is, and
# `$bytes` its size.
Sql = Callable[[str, Sequence[object]], list[tuple[Any, ...]]]
IN_PLAIN_TABLES = {"$slots": "", "$held": "body", "$bytes": "length(body)"}

Mode = Literal["write", "unsynced write", "snapshot", "statement"]


class DamagedRecordError(StoreError):
    """One record does not decode. The rest of the store can still be used."""


class Engine(Protocol):
    """Every method blocks, and is called from the store's threads. Failures are StoreError."""

    name: str  # for messages, so it holds no password
    durable: bool

    def exists(self) -> bool:
        """False if nothing was ever stored. Reads then answer without creating anything."""

    def run(self, mode: Mode, work: Callable[[Sql], T]) -> T:
        """Call `work` in a write transaction, in one consistent read, or for a single statement.

        An unsynced write does not wait for the disk, so a power cut may undo it.
        It may be called again after a transaction that did not commit, so it must have no other effect.
        """

    def scrub(self) -> bool:
        """Remove what remains of committed deletions from the database's files. False if a reader is in the way."""

    def close(self) -> None: ...


def decoding(engine: Engine, query: Callable[[Sql], T], sql: Sql) -> T:
    """Run a query, and report a record that it cannot decode by the database's name."""
    try:
        return query(sql)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedRecordError(f"{engine.name} holds a damaged record: {error}") from error


def check_version(name: str, version: int) -> None:
    if version > SCHEMA_VERSION:
        raise StoreError(f"{name} has format {version} and needs a newer Stillframe; this one reads {SCHEMA_VERSION}")
