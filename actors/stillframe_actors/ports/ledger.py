"""The ledger: one entry for each request to a model, kept apart from the sessions so that it outlives them."""

from typing import Literal, Protocol

from msgspec import Struct

from ..values.receipts import Receipt

UsageKey = Literal["profile", "agent", "model", "purpose", "cause", "day"]

DELETED = ""  # stands for the profiles that have been deleted; no profile can have this name


class Entry(Struct, frozen=True):
    """A request to be counted. The ledger keeps its figures, and nothing that says which session made it."""

    profile: str  # the profile's key
    name: str | None  # and its name
    agent: str | None
    receipt: Receipt
    session_row: int | None  # if the session is in the ledger's own store, which can then tell that it was erased


class UsageRow(Struct, frozen=True, kw_only=True):
    """The totals of a group of requests. A key that the report is not grouped by is None."""

    profile: str | None = None  # None is also the root, and "" stands for all deleted profiles
    agent: str | None = None  # None is also the unnamed agent
    model: str | None = None
    purpose: str | None = None
    cause: str | None = None  # why the cache missed; None is also a request that was no miss
    day: str | None = None  # in UTC, as 2026-01-31
    requests: int = 0
    input_tokens: int = 0  # with the cached part
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float = 0.0  # in US dollars, without the requests that are `unpriced`
    lost_cost: float = 0.0  # the part of it that cache misses added
    failed: int = 0  # requests that ended in an error or were cancelled
    estimated: int = 0  # requests whose usage is our estimate
    unpriced: int = 0  # requests whose cost is not known
    simulated: int = 0  # requests that a simulator answered


class UsageQuery(Struct, frozen=True):
    since: float
    until: float  # not included
    profiles: tuple[str, ...] | None  # their keys; None for all, the deleted ones included
    by: tuple[UsageKey, ...]


class Ledger(Protocol):
    @property
    def exists(self) -> bool:
        """False while writing to it would be what creates the database."""

    def add(self, entry: Entry) -> None:
        """Have the store's next write transaction take this entry along, whatever else that is for."""

    def write_soon(self) -> None:
        """Start such a transaction, for entries that no write of a session will follow."""

    async def settle(self) -> None:
        """Wait until other processes can see every entry that was added."""

    async def report(self, query: UsageQuery) -> list[UsageRow]:
        """Total the entries, with a row for each group, in no particular order."""

    async def spent(self, profile: str, since: float, now: float) -> float:
        """The dollars that the profile has spent, in any process, from this time on."""
