"""What a session store keeps, and what it must do. SQLite and PostgreSQL both implement this."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, Literal, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ..kernel import Promise
from ..values.caching import LastRequest
from ..values.context import Context, Frame, Prompt, Ranges, within
from ..values.events import Reply
from ..values.position import Position, Ticket
from ..values.receipts import Receipt
from ..values.sampling import Sampling
from ..values.snapshot import ModelSpec, Snapshot, ToolSpec
from ..values.text import digest
from ..values.transcript import Injection, Message, StoredMessage, UserMessage, count_entries, starts_turn
from ..values.versions import Version
from .ledger import Ledger

T = TypeVar("T")

SHOW_SECONDS = 0.02
SHOW_PATIENCE_SECONDS = 5 * SHOW_SECONDS  # how long another process waits for a turn to show, if that matters to it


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


class Setup(Struct, frozen=True, omit_defaults=True):
    """What the caller gave when opening the session."""

    cwd: str | None = None
    instructions: str | None = None
    transient: Transient | None = None
    agent: str | None = None  # None is the unnamed agent
    root: str | None = None  # for a delegate's session: the ID of the session at the top, with which it is erased
    depth: int = 0  # how many delegations lead from there to this one
    tools: tuple[ToolSpec, ...] | None = None  # those that a client of the server runs, by name
    sampling: Sampling = ()  # what that client asked for when it made the session

    def host_id(self, session_id: str) -> str:
        """The ID that tools and hooks are given. The host knows nothing of a delegate's own session."""
        return self.root or session_id


class Head(Struct, frozen=True, array_like=True):
    """The few values that change at every commit."""

    turns: int = 0
    last: LastRequest | None = None
    entries: int = 0  # the length of `Session.history()`

    def then(self, messages: Sequence[StoredMessage], last: LastRequest | None = None) -> "Head":
        """The head after these messages, and after that request if one was made."""
        turns, entries = sum(map(starts_turn, messages)), sum(map(count_entries, messages))
        return Head(self.turns + turns, last or self.last, self.entries + entries)


class SessionInfo(Struct, frozen=True):
    """One entry of `Runtime.sessions()`. Times are seconds since the Unix epoch."""

    id: str
    created: float
    updated: float
    turns: int
    stored: bool  # False if it lives in RAM only
    title: str = ""  # the start of its first message
    parent: str | None = None  # the session that it was forked from, for as long as that exists


class Page(Struct, Generic[T], frozen=True):
    """A part of a list, and the length of the whole."""

    items: list[T]
    total: int


class SearchHit(Struct, frozen=True):
    """A message that a search found."""

    session_id: str
    role: Literal["user", "assistant", "tool"]
    snippet: str
    updated: float  # when its session last changed


class Sent(Struct, frozen=True, array_like=True, omit_defaults=True):
    """With its generation's frame, enough to make a request again byte for byte."""

    end: int | None  # it carried the stored messages before this one; None if it had no prefix at all
    extra: tuple[StoredMessage, ...] = ()
    stale: dict[str, Version] | None = None  # how the sources that differed from the snapshot stood, for replays
    model: ModelSpec | None = None  # of the fallback that it went to

    def prompt(self, context: Context) -> Prompt:
        """What the request carried, given its generation's context as it was before message number `end`."""
        if self.end is None:
            context = Context.bare(context.snapshot)
        if self.model:
            context = replace(context, snapshot=context.snapshot.for_model(self.model))
        return context.prompt(*self.extra)


class LoggedRequest(Struct, frozen=True):
    receipt: Receipt
    sent: Sent


class Bookmark(Struct, frozen=True):
    """A point of a conversation that a fork can start from, even in the middle of a turn."""

    end: int  # the number of the next message
    position: Position


class TurnRecord(Struct, frozen=True, omit_defaults=True):
    """The outcome so far of a turn, kept under each of its tickets."""

    turn_id: str
    digest: str  # of what was asked
    reply: Reply
    first: int | None = None  # the number of the turn's first message
    output: Injection | None = None  # the typed output that was asked for; `reply` is stored without its value
    bookmark: Bookmark | None = None  # only under a ticket that asks for one
    reserved: bool = False  # a request is going on from the bookmark, in this session


class Correction(Struct, frozen=True):
    """A message that another process has left for a running turn."""

    label: str  # of that turn
    ticket: Ticket
    message: UserMessage


class Change(Struct, frozen=True, kw_only=True):
    """What a commit does to a session. A field that is None stays as it is."""

    head: Head
    messages: tuple[StoredMessage, ...] = ()
    requests: Sequence[LoggedRequest] = ()
    position: Position | None = None
    turns: Sequence[TurnRecord] = ()
    title: str | None = None
    setup: Setup | None = None
    rebuild: tuple[Frame, Snapshot] | None = None
    rewind: int | None = None  # messages from this number on leave the conversation
    taken: Sequence[Correction] = ()  # these leave the queue
    ends_turn: bool = False  # the session no longer shows as running
    unless_corrected: bool = False  # land only if no other correction is in the queue


class Commit(Struct, frozen=True):
    """Lands whole or not at all."""

    lease: Lease
    at: float
    first: int  # the number of the first new message
    change: Change


class Resumed(Struct, frozen=True):
    """The current generation of a session; the archive is not read."""

    lease: Lease
    setup: Setup
    head: Head
    position: Position
    frame: Frame
    snapshot: Snapshot
    tail: list[StoredMessage]

    def context(self) -> Context:
        return Context.of(self.snapshot, self.frame, self.tail)


class Standing(Struct, frozen=True):
    """What a session is doing, as any process can see it without a claim."""

    lease: Lease  # the latest that was granted, to whomever
    position: Position
    end: int  # the number of the next message
    running: str | None  # the label of the turn that a living process is at
    record: TurnRecord | None  # of the ticket that was asked about
    rewound: bool  # that record's turn is no longer part of the conversation

    def is_running(self, ticket_id: str) -> bool:
        """Whether a living process is at the turn that was sent with this ticket."""
        return self.running == digest(ticket_id)

    @property
    def unfinished(self) -> bool:
        """Whether that record's turn is still running, or was cut short and is not yet closed."""
        record, position = self.record, self.position
        return bool(record and position.stage != "paused" and record.turn_id in (t.id for t in position.tickets))


class Origin(Struct, frozen=True):
    """Where a new fork's first messages are already stored, so that a store need not write them again."""

    created: float  # of the parent, in case another session has taken its ID since
    numbers: list[int]  # in the parent, of each message


class Dump(Struct, frozen=True):
    """Everything about one session."""

    created: float
    updated: float
    setup: Setup
    head: Head
    frames: list[Frame]  # by generation
    snapshots: dict[str, Snapshot]  # by digest
    messages: list[StoredMessage]  # by number, rewound ones included
    requests: list[LoggedRequest] = []
    turns: list[TurnRecord] = []
    position: Position = Position()
    rewound: Ranges = ()
    title: str = ""
    parent: str | None = None  # the session that it was forked from
    forked_at: int | None = None  # the number, in that session, of the first message that it did not take
    origin: Origin | None = None  # given to `Store.create`, and not stored

    def kept(self) -> list[tuple[int, StoredMessage]]:
        """The conversation: the messages that were not rewound, with their numbers."""
        return [(n, message) for n, message in enumerate(self.messages) if not within(self.rewound, n)]

    def context(self, generation: int = -1, end: int | None = None) -> Context:
        """The context of that generation, as it was before message number `end`."""
        frame = self.frames[generation]
        numbered = enumerate(self.messages[frame.cut : end], frame.cut)
        return Context.of(self.snapshots[frame.digest], frame, (m for n, m in numbered if not within(frame.rewound, n)))

    def prompt(self, request: LoggedRequest) -> Prompt:
        """What that request carried."""
        return request.sent.prompt(self.context(request.receipt.generation, request.sent.end or 0))


class Store(Protocol):
    """A method that changes something returns once that is durable. Failures are StoreError.

    A read claims nothing. One that takes a key gives None if there is no such session.
    """

    @property
    def ledger(self) -> Ledger: ...

    async def create(self, key: SessionKey, dump: Dump) -> Lease | None:
        """Add a session and own it. None if the key is taken, or if it is a delegate's and its root is gone."""

    async def claim(self, key: SessionKey, label: str | None = None, unless_running: bool = False) -> Resumed | None:
        """Raise the epoch and read the session, in one transaction. With `label`, also do as `show_running` does.

        None if there is no such session, or if `unless_running` is set and a living process is at a turn of it.
        """

    async def holds(self, lease: Lease) -> bool:
        """Whether nobody has claimed or deleted the session since."""

    async def intact(self, lease: Lease) -> bool:
        """Whether the session has neither been deleted nor had words erased since, whoever owns it now."""

    def show_running(self, lease: Lease, label: str) -> Promise[bool]:
        """Let other processes see that a turn runs, until `show_idle` or a commit ends it, or this process dies.

        The answer says whether the lease holds.
        """

    def show_soon(self, lease: Lease, label: str) -> None:
        """Do as `show_running` does, within about SHOW_SECONDS. A turn that ends sooner costs no write."""

    def show_idle(self, lease: Lease) -> None:
        """End `show_running`, if no commit has."""

    async def commit(self, commit: Commit) -> bool:
        """False, with nothing written, if the lease no longer holds or `unless_corrected` stops it."""

    async def log(self, lease: Lease, requests: Sequence[LoggedRequest]) -> None:
        """Keep the receipts of side branches. They are facts whoever owns the session, so no epoch is checked.

        Unless the lease is `intact`, the text that they carry is left out.
        """

    async def reserve(self, lease: Lease, ticket_id: str, reserved: bool) -> bool:
        """Reserve this ticket's bookmark, or free it. Returns False if that changed nothing. It needs no ownership."""

    async def correct(self, lease: Lease, correction: Correction, most: int) -> bool:
        """Queue a correction if its turn is still running, and fewer than `most` wait."""

    async def corrections(self, lease: Lease) -> list[Correction]:
        """The queue, oldest first. It is empty if the lease no longer holds."""

    async def setup(self, key: SessionKey) -> Setup | None: ...

    async def peek(self, key: SessionKey) -> Resumed | None: ...

    async def standing(self, key: SessionKey, ticket_id: str | None = None) -> Standing | None: ...

    async def messages(
        self, lease: Lease, first: int, past: int, latest: int | None = None
    ) -> list[tuple[int, StoredMessage]]:
        """The messages in this range that were not rewound, with their numbers: all of them, or the `latest` few."""

    async def frame(self, lease: Lease, generation: int) -> tuple[Frame, Snapshot] | None: ...

    async def history(self, key: SessionKey, offset: int, limit: int | None) -> Page[Message] | None:
        """A negative offset counts from the end, here and in `requests`."""

    async def requests(self, key: SessionKey, offset: int, limit: int | None) -> Page[LoggedRequest] | None:
        """In the order in which they were logged. `sent.extra` is left out, since it can be large."""

    async def dump(self, key: SessionKey) -> Dump | None: ...

    async def sessions(self, profile: str, limit: int | None, after: tuple[float, str] | None) -> Page[SessionInfo]:
        """In the order of `recency`, from the first that follows this time of change and ID."""

    async def search(self, profile: str, query: str, limit: int) -> list[SearchHit]:
        """The profile's messages that hold every word of `query`, best first. Injected text is not searched."""

    async def erase(self, profile: str, session_id: str | None = None) -> int:
        """Remove one session and its delegates', or all of a profile, with no trace in any file. Returns how many."""


def recency(info: SessionInfo) -> tuple[float, str]:
    """The key by which sessions are listed, the greatest first. A store knows an ID only by its digest."""
    return info.updated, digest(info.id)


class Stores(Struct, frozen=True):
    ram: Store
    durable: Store | None

    @property
    def all(self) -> tuple[Store, ...]:
        """In the order of look-up: a session that left the disk when storing was switched off is in both."""
        return (self.ram, self.durable) if self.durable else (self.ram,)

    def choose(self, durable: bool) -> Store:
        return self.durable if durable and self.durable else self.ram

    async def sessions(self, profile: str, limit: int | None, after: tuple[float, str] | None) -> Page[SessionInfo]:
        """A page of a profile's sessions in both stores. One that has left the disk is listed as it is in RAM."""
        if self.durable is None:
            return await self.ram.sessions(profile, limit, after)
        on_disk = await self.durable.sessions(profile, limit, after)
        in_ram = await self.ram.sessions(profile, limit if not on_disk.total else None, after)
        if not in_ram.total or not on_disk.total:
            return in_ram if in_ram.total else on_disk
        moved = set()
        for info in (await self.ram.sessions(profile, None, None)).items:
            if await self.durable.setup(SessionKey(profile, info.id)):
                moved.add(info.id)
        if moved and limit is not None:
            on_disk = await self.durable.sessions(profile, limit + len(moved), after)
        found = sorted((*in_ram.items, *(i for i in on_disk.items if i.id not in moved)), key=recency, reverse=True)
        return Page(found[:limit], on_disk.total + in_ram.total - len(moved))

    async def read(self, read: Callable[[Store], Awaitable[T | None]]) -> T | None:
        """The answer of the first store that has one."""
        for store in self.all:
            if (found := await read(store)) is not None:
                return found
        return None
