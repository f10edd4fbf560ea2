"""Every message between actors. `Request[T]` is answered with a `T`, or with a StillframeError.

    Session ──Complete──▶ Provider          Session ──Write──▶ Memory ──▶ disk      (snapshot untouched)
    Session ──Compare───▶ Assembler
    Session ──Compress──▶ Compressor ──Complete──▶ Provider
                          Compressor ──Assemble──▶ Assembler ──Read──▶ Memory
    Session ◀──Rebuild─── Compressor

Only the compressor sends `Rebuild`, and only `Rebuild` replaces a snapshot.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from .feed import Feed
from .kernel import Request
from .ports.profile import Profile, Target
from .ports.store import Bookmark, Lease, Setup
from .ports.tools import Toolset
from .reentry import Caller
from .values.caching import LastRequest
from .values.context import Frame, Prompt, Trigger
from .values.drift import Drift
from .values.errors import ProviderError
from .values.events import Event, Notice, Rebuilt, Reply
from .values.exchange import Completion, Exchange
from .values.memory_history import MemoryVersion
from .values.output import Output
from .values.position import Ticket
from .values.receipts import Purpose
from .values.settings import Settings
from .values.snapshot import Snapshot
from .values.transcript import Image, Injection, StoredMessage, UserMessage
from .values.withheld import Withheld

# ── To a session ──────────────────────────────────────────────────────────────────────────────────────


class Origin(Struct, frozen=True):
    """What another program knew of a conversation that is imported."""

    created: float
    updated: float
    title: str


class Open(Request[None], frozen=True):
    """Create or resume. On resume, a field of `setup` that is None keeps its stored value."""

    setup: Setup
    create: bool
    history: tuple[StoredMessage, ...] = ()  # what a new session starts with
    from_own_turn: bool = False  # a change could not land until the asker had returned
    durable: bool | None = None  # for a delegate's session, which is kept wherever its parent is
    origin: Origin | None = None


class Decision(Struct, frozen=True):
    """The host's answer to a call that waits: a result, an approval or a refusal."""

    call_id: str
    allow: bool
    reason: str = ""
    result: str | None = None
    images: tuple[Image, ...] = ()  # of the result
    by_client: bool = False  # it comes from a client of the server, who may answer only calls to its own tools


class Parent(Struct, frozen=True):
    """The turn that a delegate's session works for."""

    emit: Callable[[Event], None]  # takes the child's events
    durable: bool


class Send(Request[Reply], frozen=True):
    """Take a turn, after those that are already waiting. A decision takes up the turn that its call paused."""

    input: UserMessage | Decision
    deps: Any
    ticket: Ticket | None
    feed: Feed  # takes the turn's events
    streamed: bool  # the caller shows the text as it comes, so none can be taken back
    callers: tuple[Caller, ...]  # the turns whose tools are waiting for this one
    steer: bool = False  # join the running turn instead, if there is one
    output: Output | None = None  # reads what the message asks for
    parent: Parent | None = None
    following: tuple[
        StoredMessage, ...
    ] = ()  # the steps that a client says came after `input`, before the model's next
    bookmark: Ticket | None = None  # under which to record where this call leaves the session


class Watch(Request[None], frozen=True):
    """Fill `feed` with the events of this turn, or else of the running or the next one, until its reader ends it."""

    turn_id: str | None
    after: str | None  # the ID of the last event that the reader has had
    feed: Feed


class Fork(Request[None], frozen=True):
    """Copy the conversation to a new session, without its last turns."""

    session_id: str
    drop_turns: int
    bookmark: Bookmark | None = None  # copy it as it stood there
    transient: bool = False  # the copy serves one request


class Cancel(Request[bool], frozen=True):
    """Interrupt the running turn. The answer says whether there was one."""

    everything: bool = False  # also every other turn that this actor has or gets, since it is about to be stopped


class CheckDrift(Request[list[Drift]], frozen=True):
    """Compare the snapshot with every source, read afresh."""


class Delete(Request[None], frozen=True):
    """Stop all work and erase the session."""


class View(Struct, frozen=True):
    """A session's committed state at one moment."""

    lease: Lease
    setup: Setup
    prompt: Prompt
    last: LastRequest | None
    tokens: int  # the prompt's size, resting on reported usage


class Inspect(Request[View], frozen=True):
    """From the compressor: own the session, and show what a rebuild would start from."""

    may_store: bool = True  # False moves the session off the disk first, since a summary is conversation too
    between_turns: bool = False  # refuse, and claim nothing, if any process is at a turn
    check: bool = True  # False takes a stored session as it is in RAM, and leaves it to the commit to find it outdated


class Review(Request[None], frozen=True):
    """From the compressor: these turns are about to leave the context, so save what should last."""

    view: View


class Restore(Struct, frozen=True):
    """An earlier point of the conversation, for a rebuild to go back to."""

    frame: Frame  # the one that was in force there
    tail: tuple[StoredMessage, ...]  # the messages from its cut to that point
    first_dropped: int
    dropped: tuple[StoredMessage, ...]
    base_end: int  # the number of the next message when this was planned
    last: LastRequest | None


class Rebuild(Request[Rebuilt | None], frozen=True):
    """From the compressor: start a new generation. None means that it no longer fits and must be planned again."""

    lease: Lease
    base_generation: int
    snapshot: Snapshot
    cut: int
    lead: tuple[Injection, ...]
    trigger: Trigger
    began: float
    restore: Restore | None = None
    withheld: tuple[Withheld, ...] = ()  # besides what is withheld already


SessionMessage = Open | Send | Watch | Fork | Cancel | CheckDrift | Delete | Inspect | Review | Rebuild

# ── To a profile's prompt assembler ───────────────────────────────────────────────────────────────────


class Sources(Struct, frozen=True):
    """Durable state as it stands."""

    settings: Settings
    texts: dict[str, str]  # by source name; an empty source is left out
    tools: Toolset
    notices: tuple[Notice, ...]  # whatever was skipped or cut
    unreadable: tuple[str, ...]  # `texts` has these as the snapshot does, for want of anything newer


class Assemble(Request[tuple[Snapshot, Sources]], frozen=True):
    """Read every source afresh and freeze them. One that is unreadable keeps its text from `previous`."""

    setup: Setup
    previous: Snapshot | None = None
    without: tuple[str, ...] = ()  # optional parts of a request that the endpoint has refused
    look: bool = True  # as in `Compare`
    sent: bool = True  # False if no model will see it, so that its memory need not become a version


class RecordMemory(Request[None], frozen=True):
    """Give a version to the memory in these sources, which were assembled with `sent=False`."""

    sources: Sources


class Compare(Request[Sources], frozen=True):
    """Give the current sources, to hold against `snapshot`.

    Memory and configuration are as of this message. Other sources may lag by a second unless `exact` is set.
    """

    setup: Setup
    snapshot: Snapshot
    exact: bool = False
    look: bool = True  # False if the asker finds out for itself whether the profile's saved settings have changed


class LoadSkill(Request[Injection | None], frozen=True):
    """A skill's instructions, or one of its files. None if there is no such skill."""

    name: str
    session_id: str
    file_path: str | None = None
    cwd: str | None = None


class FindRules(Request[list[Injection | Notice]], frozen=True):
    """The nested context files that govern these paths, outermost first."""

    cwd: str
    paths: tuple[str, ...]


AssemblerMessage = Assemble | RecordMemory | Compare | LoadSkill | FindRules

# ── To a profile's memory writer ──────────────────────────────────────────────────────────────────────


class Read(Request[tuple[str, ...]], frozen=True):
    """The entries of one memory file."""

    target: Target
    settings: Settings | None = None  # if the asker has just read them


class Written(Struct, frozen=True):
    changed: bool  # False for a duplicate add
    dropped: str  # the text that a replace or remove took out
    used: int
    limit: int


class Write(Request[Written], frozen=True):
    """Change a memory file, durably. No snapshot is touched."""

    target: Target
    action: Literal["add", "replace", "remove"]
    content: str = ""
    old_text: str = ""
    by: Literal["owner", "agent", "review"] = "owner"
    approved: bool = False
    seen: str = ""  # the file's text in the agent's snapshot
    session_id: str | None = None
    lease: Lease | None = None  # under which the agent's context was loaded


class Seen(Request[None], frozen=True):
    """A model is about to be given this text. If an edit from elsewhere made it, it becomes a version."""

    target: Target
    text: str
    settings: Settings


class History(Request[list[MemoryVersion]], frozen=True):
    """The versions of one memory file, oldest first."""

    target: Target


class Revert(Request[None], frozen=True):
    """Write the text of an earlier version again."""

    target: Target
    version: str


MemoryMessage = Read | Write | Seen | History | Revert

# ── To the compressor ─────────────────────────────────────────────────────────────────────────────────


class Refresh(Request[Rebuilt], frozen=True):
    """Rebuild without summarising."""

    profile: Profile
    session_id: str
    trigger: Trigger = "refresh"


class Compress(Request[Rebuilt], frozen=True):
    """Summarise what can be, then rebuild. An automatic trigger fails unless the context shrinks."""

    profile: Profile
    session_id: str
    trigger: Literal["compress", "threshold", "overflow"] = "compress"
    pressure: int = 0  # how many times this request has already overflowed; each keeps less


class Rewind(Request[Rebuilt], frozen=True):
    """Drop the last turns, and rebuild the context as it was before them."""

    profile: Profile
    session_id: str
    turns: int


class Recover(Request[Rebuilt | str], frozen=True):
    """Find what the provider objects to, and rebuild without it. If that cannot help, the answer is advice, or empty.

    Raises ContextOverflowError if the conversation is simply too large.
    """

    profile: Profile
    session_id: str
    error: ProviderError
    unsent: tuple[StoredMessage, ...]  # what the refused request carried after the committed messages


class Withhold(Request[Rebuilt], frozen=True):
    """Rebuild without a turn that ended in a refusal, since the provider would refuse every later one too."""

    profile: Profile
    session_id: str
    turn: Withheld


CompressorMessage = Refresh | Compress | Rewind | Recover | Withhold

# ── To an endpoint's provider client ──────────────────────────────────────────────────────────────────


class Complete(Request[Completion], frozen=True):
    """Ask the model. Tokens and ended attempts are sent to `exchange` as they happen."""

    prompt: Prompt
    settings: Settings  # live: the key, headers, timeouts and retries
    profile: str  # for fair admission
    purpose: Purpose
    exchange: Exchange
    last: LastRequest | None = None  # the request that this one extends, for an estimate of its usage
    last_resort: bool = True  # no fallback waits, so even an outage is worth the retries


ProviderMessage = Complete
