"""A store's ledger. Entries wait in a list, and the store's next write transaction takes them along.

So a turn's entries land in the transaction that stores its receipts, and cost no wait of their own. They also land
when that commit is refused or its session is gone, since the money was spent all the same.
"""

import logging
import math
import random
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from stillframe_actors.kernel import Promise
from stillframe_actors.ports.ledger import Entry, UsageQuery, UsageRow
from stillframe_actors.values.text import digest

from . import ledger_rows
from .engine import Sql
from .ledger_rows import Row

MOST_WAITING = 100_000  # entries, while the store cannot be written
FOLD_EVERY = 20_000  # entries, in RAM

# A busy profile's spend is summed in two parts: the last minute at each check, and the rest twice a minute.
BUSY_ROWS = 1000
RECENT_SECONDS = 60
RESUM_SECONDS = 30
BUSY_PROFILES = 1024

log = logging.getLogger("stillframe")

Work = Callable[[Sql], object]
Waiting = tuple[Entry, int]  # with its row's ID, so that writing it again after an unknown outcome adds nothing


class SqlLedger:
    def __init__(
        self, read: Callable[..., Awaitable[Any]], write: Callable[[Work], Promise[Any]], durable: bool
    ) -> None:
        """`read` and `write` are the store's, which run their work in a thread."""
        self._read, self._write, self._durable = read, write, durable
        self.exists = False
        self._waiting: list[Waiting] = []  # the event loop appends, and the writer's thread removes
        self._ids = random.Random()  # seeded once, since asking the system for each would give up the GIL
        self._unfolded = 0
        self._earlier: dict[tuple[str, float], tuple[float, float]] = {}  # a cut, and the dollars up to it

    def add(self, entry: Entry) -> None:
        if len(self._waiting) < MOST_WAITING:
            self._waiting.append((entry, self._ids.getrandbits(63)))
        else:
            log.error("a request was left out of the ledger, since %d others wait for the store", MOST_WAITING)

    def write_soon(self) -> None:
        if self._waiting:
            self._write(_nothing_else)

    async def settle(self) -> None:
        if self._waiting:
            await self._write(_nothing_else).wait()

    async def report(self, query: UsageQuery) -> list[UsageRow]:
        await self.settle()
        return await self._read("snapshot", ledger_rows.report, query) or []

    async def spent(self, profile: str, since: float, now: float) -> float:
        await self.settle()
        key, cut = (profile, since), now - RECENT_SECONDS
        start, earlier = self._earlier.get(key, (since, 0.0))
        if not cut - RESUM_SECONDS < start <= cut:
            start, earlier = since, 0.0
        found = await self._read("statement", ledger_rows.spent, digest(profile), start, cut)
        rows, cost, before_cut = found or (0, 0.0, 0.0)
        if rows > BUSY_ROWS and start == since < cut:
            if len(self._earlier) >= BUSY_PROFILES:
                self._earlier.clear()
            self._earlier[key] = cut, before_cut
        return earlier + float(cost)

    async def anonymise(self, profile: str) -> bool:
        """Leave only totals that are nobody's of this profile. Returns whether the ledger had anything of it."""
        if not await self._read("statement", ledger_rows.has, digest(profile)):
            return False
        await self._write(partial(ledger_rows.anonymise, profile=digest(profile))).wait()
        self._earlier.clear()
        return True

    async def copy_to(self, other: "SqlLedger") -> None:
        """Give the other ledger the rows that it lacks."""
        after: Row = (ledger_rows.NOBODY, -math.inf, 0)
        while (page := await self._read("snapshot", ledger_rows.page, after)) and page[0]:
            await other._write(partial(ledger_rows.add_page, rows=page[0], named=page[1])).wait()
            after = page[0][-1][:3]

    def waiting(self) -> list[Waiting]:
        """What the next transaction is to write. This and the next two are for the writer's thread."""
        return self._waiting.copy()

    def write(self, sql: Sql, waiting: Sequence[Waiting]) -> None:
        profiles = {key: digest(key) for key in {entry.profile for entry, _ in waiting}}
        rows = [ledger_rows.row_of(profiles[e.profile], row_id, e.agent, e.receipt) for e, row_id in waiting]
        if unnamed := ledger_rows.add(sql, rows):
            _name(sql, unnamed, rows, waiting)
        if not self._durable:
            self._fold(sql, rows)

    def written(self, waiting: Sequence[Waiting]) -> None:
        del self._waiting[: len(waiting)]
        self.exists = True

    def _fold(self, sql: Sql, rows: Sequence[Row]) -> None:
        """Keep a ledger in RAM small, by turning its older rows into totals for each hour."""
        self._unfolded += len(rows)
        if self._unfolded >= FOLD_EVERY:
            ledger_rows.fold(sql, rows[-1][1] - RECENT_SECONDS - RESUM_SECONDS, 3600)
            self._unfolded = 0


def _nothing_else(sql: Sql) -> None:
    """The work of a transaction that is only for the waiting entries."""


def _name(sql: Sql, unnamed: set[str], rows: Sequence[Row], waiting: Sequence[Waiting]) -> None:
    """Keep the names of new profiles. One whose session is gone too was deleted during the request, and stays so."""
    names = {}
    for (profile, *_), (entry, _) in zip(rows, waiting, strict=True):
        if profile not in unnamed or profile in names or not entry.name:
            continue
        if entry.session_row is None or sql("SELECT 1 FROM sessions WHERE row_id = ?", (entry.session_row,)):
            names[profile] = entry.name
    ledger_rows.add_names(sql, names)
    for profile in sorted(unnamed - names.keys()):
        ledger_rows.anonymise(sql, profile)
