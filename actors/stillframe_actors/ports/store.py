"""What a session store keeps, and what it must do. SQLite and PostgreSQL both implement this."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from ..values.caching import LastRequest
from ..values.context import Context, Frame, Prompt
from ..values.events import Reply
from ..values.receipts import Receipt
from ..values.snapshot import Snapshot
from ..values.transcript import StoredMessage


class SessionKey(Struct, frozen=True):
    profile: str  # the profile's folder name; the root's is empty
    id: str


class Lease(Struct, frozen=True):
    """The right to change a session. No two claims get the same one, even across deletion."""

    row: int
    epoch: int
    durable: bool  # which of the two stores granted it


class Transient(Struct, frozen=True):
    """Marks a session that serves one stateless request: it stays in RAM and writes no memory."""

    bare: bool = False  # also leave out tools, memory and skills
    temperature: float | None = None
    max_tokens: int | None = None


class Setup(Struct, frozen=True, omit_defaults=True):
    """What the caller gave when opening the session."""

    cwd: str | None = None
    instructions: str | None = None
    transient: Transient | None = None


class Head(Struct, frozen=True, array_like=True):
    """The few values that change at every commit."""

    turns: int = 0
    last: LastRequest | None = None


class SessionInfo(Struct, frozen=True):
    """One entry of `Runtime.sessions()`. Times are seconds since the Unix epoch."""

    id: str
    created: float
    updated: float
    turns: int
    stored: bool  # False if it lives in RAM only


class SearchHit(Struct, frozen=True):
    """A message that a search found."""

    session_id: str
    role: Literal["user", "assistant", "tool"]
    snippet: str
    updated: float  # when its session last changed


class Sent(Struct, frozen=True, array_like=True):
    """With its generation's frame, enough to make a request again byte for byte."""

    end: int | None  # it carried the stored messages before this one; None if it had no prefix at all
    extra: tuple[StoredMessage, ...] = ()


class LoggedRequest(Struct, frozen=True):
    receipt: Receipt
    sent: Sent


class TurnRecord(Struct, frozen=True):
    """The outcome so far of a turn that has a `turn_id`."""

    turn_id: str
    digest: str  # of what the user sent
    reply: Reply


class Commit(Struct, frozen=True):
    """Lands whole or not at all."""

    lease: Lease
    at: float
    head: Head
    first: int  # the number of the first of `messages`
    messages: Sequence[StoredMessage] = ()
    requests: Sequence[LoggedRequest] = ()
    turn: TurnRecord | None = None
    setup: Setup | None = None
    rebuild: tuple[Frame, Snapshot] | None = None


class Resumed(Struct, frozen=True):
    """The current generation of a session; the archive is not read."""

    lease: Lease
    setup: Setup
    head: Head
    frame: Frame
    snapshot: Snapshot
    tail: list[StoredMessage]

    def context(self) -> Context:
        return Context(self.snapshot, self.frame, self.tail)


class Dump(Struct, frozen=True):
    """Everything about one session."""

    created: float
    updated: float
    setup: Setup
    head: Head
    frames: list[Frame]  # by generation
    snapshots: dict[str, Snapshot]  # by digest
    messages: list[StoredMessage]
    requests: list[LoggedRequest] = []
    turns: list[TurnRecord] = []

    def prompt(self, request: LoggedRequest) -> Prompt:
        """What that request carried."""
        frame, sent = self.frames[request.receipt.generation], request.sent
        snapshot = self.snapshots[frame.digest]
        if sent.end is None:
            return Context.bare(snapshot).prompt(*sent.extra)
        return Context(snapshot, frame, self.messages[frame.cut : sent.end]).prompt(*sent.extra)


class Store(Protocol):
    """A method that changes something returns once that is durable. Failures are StoreError."""

    async def create(self, key: SessionKey, dump: Dump) -> Lease | None:
        """Add a session and own it. None if the key is taken."""

    async def claim(self, key: SessionKey) -> Resumed | None:
        """Raise the epoch and read the session, in one transaction."""

    async def holds(self, lease: Lease) -> bool:
        """Whether nobody has claimed or deleted the session since."""

    async def commit(self, commit: Commit) -> bool:
        """False, with nothing written, if the lease no longer holds."""

    async def log(self, lease: Lease, requests: Sequence[LoggedRequest]) -> None:
        """Keep the receipts of side branches. They are facts whoever owns the session, so no epoch is checked."""

    async def setup(self, key: SessionKey) -> Setup | None:
        """None if there is no such session. Like all reads, this claims nothing."""

    async def peek(self, key: SessionKey) -> Resumed | None: ...

    async def turn(self, lease: Lease, turn_id: str) -> TurnRecord | None: ...

    async def dump(self, key: SessionKey) -> Dump | None: ...

    async def sessions(self, profile: str) -> list[SessionInfo]: ...

    async def search(self, profile: str, query: str, limit: int) -> list[SearchHit]:
        """The profile's messages that hold every word of `query`, best first. Injected text is not searched."""

    async def erase(self, profile: str, session_id: str | None = None) -> int:
        """Remove one session, or all of a profile, leaving no trace in any file. Returns how many."""


class Stores(Struct, frozen=True):
    ram: Store
    durable: Store | None

    @property
    def all(self) -> tuple[Store, ...]:
        """In the order of look-up: a session that left the disk when storing was switched off is in both."""
        return (self.ram, self.durable) if self.durable else (self.ram,)

    def choose(self, durable: bool) -> Store:
        return self.durable if durable and self.durable else self.ram
