"""What the store's queries share: keys, decoders, and statements of many rows.

The SQL is in the subset that SQLite and PostgreSQL share. Records are JSON, so they read in any client.

Columns hold only digests of profiles, session IDs and turn IDs. Those can be personal too, and it is only a `body`
that SQLite erases without trace.
"""

from collections.abc import Sequence, Sized
from itertools import chain

from msgspec.json import Decoder

from stillframe_actors.ports.store import Correction, Head, LoggedRequest, SessionKey, Setup, TurnRecord
from stillframe_actors.values.context import Frame
from stillframe_actors.values.position import Position
from stillframe_actors.values.snapshot import Snapshot
from stillframe_actors.values.text import digest
from stillframe_actors.values.transcript import StoredMessage

from .engine import Sql

ROWS_PER_STATEMENT = 1000
BY_KEY = "profile = ? AND id = ?"

HEAD, SETUP, FRAME, POSITION = Decoder(Head), Decoder(Setup), Decoder(Frame), Decoder(Position)
KEY, REQUEST, TURN, CORRECTION = Decoder(SessionKey), Decoder(LoggedRequest), Decoder(TurnRecord), Decoder(Correction)
MESSAGE: Decoder[StoredMessage] = Decoder(StoredMessage)
MESSAGES: Decoder[tuple[StoredMessage, ...]] = Decoder(tuple[StoredMessage, ...])
TITLE = Decoder(str)
_SNAPSHOT = Decoder(Snapshot)


def digests(key: SessionKey) -> tuple[str, str]:
    return digest(key.profile), digest(key.id)


def decode_snapshot(its_digest: str, body: bytes) -> Snapshot:
    snapshot = _SNAPSHOT.decode(body)
    vars(snapshot).update(encoded=body, digest=its_digest)  # as stored, whatever fields later versions add
    return snapshot


def marks(items: Sized) -> str:
    return ",".join("?" * len(items))


def values(rows: Sequence[Sequence[object]]) -> tuple[str, list[object]]:
    """A VALUES clause for these rows, and its parameters."""
    row = f"({marks(rows[0])})"
    return f"VALUES {','.join([row] * len(rows))}", list(chain.from_iterable(rows))


def insert(sql: Sql, into: str, rows: Sequence[Sequence[object]], conflict: str = "") -> None:
    """Insert any number of rows. Each statement must win the GIL back from the event loop, so they are few."""
    for first in range(0, len(rows), ROWS_PER_STATEMENT):
        clause, parameters = values(rows[first : first + ROWS_PER_STATEMENT])
        sql(f"INSERT INTO {into} {clause} {conflict}", parameters)


def overwrite(sql: Sql, table: str, key: str, rows: Sequence[Sequence[object]]) -> None:
    """Insert rows of the key's columns and a body, in place of any that have the same key."""
    insert(sql, f"{table} ({key}, body)", rows, f"{{ON CONFLICT ({key}) DO UPDATE SET body = excluded.body}}")
