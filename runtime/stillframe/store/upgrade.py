"""Filling in what format 2 keeps and format 1 did not, after the engine has changed the tables.

It all happens in the transaction that changed them. So a process that is killed, or a disk that is full, leaves the
store whole and in format 1. No message or snapshot is rewritten, which keeps every session's next request as it was.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.json import Decoder, encode
from msgspec.structs import replace

from stillframe_actors.ports.store import LoggedRequest, TurnRecord
from stillframe_actors.values.position import OpenCall, Position, Ticket
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.transcript import (
    AssistantMessage,
    StoredMessage,
    UserMessage,
    count_entries,
    ends_turn,
    message_digest,
    title_of,
)

from .engine import SCHEMA_VERSION, Sql
from .ledger_upgrade import LedgerUpgrade
from .rows import HEAD, MESSAGE, REQUEST, TURN, overwrite, values
from .writes import INLINE_BYTES, insert_requests, insert_turns

T = TypeVar("T")

RECORDS_PER_READ = 100
PROGRESS_SECONDS = 2.0

log = logging.getLogger("stillframe")


def upgrade_records(sql: Sql, name: str) -> None:
    """Upgrade each session. One that takes long is reported as a warning, which Python shows with no logging set up."""
    sessions, reported = sql("SELECT row_id, head FROM sessions ORDER BY row_id", ()), 0
    due, ledger = time.monotonic() + PROGRESS_SECONDS, LedgerUpgrade(sql)
    for done, (row, head) in enumerate(sessions, 1):
        (upgrade := _Upgrade(sql, row)).run(head)
        ledger.add_session(row, upgrade.receipts)
        if time.monotonic() >= due or (reported and done == len(sessions)):
            due, reported = time.monotonic() + PROGRESS_SECONDS, done
            log.warning("upgrading %s to format %d: %d of %d sessions", name, SCHEMA_VERSION, done, len(sessions))
    sql("INSERT INTO profile_states (profile, sessions) SELECT profile, count(*) FROM sessions GROUP BY profile", ())


class _Upgrade:
    """One session's upgrade. A damaged record is left as it is, to fail only the calls that read it."""

    def __init__(self, sql: Sql, row: int) -> None:
        self._sql, self._row = sql, row
        bodies = sql("SELECT body FROM turns WHERE session = ?", (row,))
        self._turns = list(filter(None, (_decode(TURN, body) for (body,) in bodies)))
        self._asked: dict[str, list[int]] = defaultdict(list)  # the numbers of users' messages, by digest
        self._ends: dict[float, set[int]] = defaultdict(set)  # where the requests of each moment ended in history
        self._entries = self._requests = self._first = 0
        self._last: StoredMessage | None = None
        self.receipts: list[Receipt] = []

    def run(self, head: bytes) -> None:
        self._place_messages()
        self._number_requests()
        turns = list(map(self._located, sorted(self._turns, key=_began)))
        insert_turns(self._sql, [(self._row, turn) for turn in turns])
        if self._last and not ends_turn(self._last):  # its process stopped in mid-turn
            overwrite(self._sql, "positions", "session", [(self._row, encode(self._position(self._last, turns)))])
        if decoded := _decode(HEAD, head):
            head = encode(replace(decoded, entries=self._entries))
        self._sql("UPDATE sessions SET head = ?, requests = ? WHERE row_id = ?", (head, self._requests, self._row))

    def _pages(self, table: str, key: str, where: str = "") -> Iterator[list[tuple[int, bytes]]]:
        select = f"SELECT {key}, body FROM {table} WHERE session = ? AND {key} > ? {where} ORDER BY {key} LIMIT ?"
        after = -1
        while page := self._sql(select, (self._row, after, RECORDS_PER_READ)):
            yield page
            after = page[-1][0]
            if len(page) < RECORDS_PER_READ:
                return

    def _set(self, table: str, key: str, column: str, rows: list[tuple[int, int]]) -> None:
        """Set a column of this session's records, from pairs of a key and a value."""
        clause, parameters = values(rows)
        self._sql(
            f"UPDATE {table}$slots SET {column} = v.column2 FROM ({clause}) AS v "
            f"WHERE session = ? AND {key} = v.column1",
            [*parameters, self._row],
        )

    def _place_messages(self) -> None:
        for page in self._pages("messages", "number"):
            places = []
            for number, body in page:
                places.append((number, self._entries))
                message = self._last = _decode(MESSAGE, body)
                self._entries += count_entries(message) if message else 1
                if isinstance(message, UserMessage):
                    self._first = number
                    if self._turns:
                        self._asked[message_digest(replace(message, injected=()))].append(number)
                    if number == 0:
                        overwrite(self._sql, "titles", "session", [(self._row, encode(title_of([message])))])
            self._set("messages", "number", "place", places)

    def _number_requests(self) -> None:
        for page in self._pages("requests", "row_id", "AND number IS NULL"):
            numbered = [(key, number, body) for number, (key, body) in enumerate(page, self._requests)]
            self._requests += len(page)
            self._set("requests", "row_id", "number", [(key, number) for key, number, _ in numbered])
            for key, number, body in numbered:
                if request := _decode(REQUEST, body):
                    self._note(request)
                    if request.sent.extra and len(body) > 2 * INLINE_BYTES:  # a copy for each attempt, in format 1
                        self._sql("DELETE FROM requests WHERE session = ? AND row_id = ?", (self._row, key))
                        insert_requests(self._sql, [(self._row, number, request)])

    def _note(self, request: LoggedRequest) -> None:
        self.receipts.append(request.receipt)
        if self._turns and request.receipt.purpose == "turn" and request.sent.end is not None:
            self._ends[request.receipt.at].add(request.sent.end + len(request.sent.extra))

    def _located(self, turn: TurnRecord) -> TurnRecord:
        """Find the turn's message: it has the turn's digest, and the turn's first request ended with it."""
        alike, ends = self._asked[turn.digest], self._ends[_began(turn)]
        first = next((number for number in alike if number + 1 in ends), alike[0] if alike else None)
        if first is not None:
            alike.remove(first)
        return replace(turn, first=first)

    def _position(self, last: StoredMessage, turns: list[TurnRecord]) -> Position:
        tickets = tuple(Ticket(turn.turn_id, turn.digest) for turn in turns if turn.first == self._first)
        calls = tuple(OpenCall(call, call.id) for call in last.tool_calls) if isinstance(last, AssistantMessage) else ()
        return Position("calling" if calls else "asking", self._first, tickets, calls)


def _began(turn: TurnRecord) -> float:
    return turn.reply.receipts[0].at if turn.reply.receipts else 0


def _decode(decoder: Decoder[T], body: bytes) -> T | None:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return decoder.decode(body)
    return None
