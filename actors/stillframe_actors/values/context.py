"""The model's context: a snapshot plus append-only history.

Within a generation, each context is the one before it with more messages at the end. That is why every request
extends the last, and why each message needs to be encoded only once.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from .snapshot import Snapshot
from .transcript import (
    AssistantMessage,
    Injection,
    StoredMessage,
    ToolResult,
    ToolResults,
    UserMessage,
    attached_bytes,
    injections,
    weigh,
)
from .withheld import Withheld, as_sent

Trigger = Literal[
    "start",
    "refused",
    "refresh",
    "compress",
    "threshold",
    "overflow",
    "drift",
    "cold",
    "endpoint",
    "memory_off",
    "rewind",
    "handoff",
    "client_tools",
    "forget",
]
Ranges = tuple[tuple[int, int], ...]  # of message numbers, in order, each from its first to just past its last

_ACKNOWLEDGEMENT = AssistantMessage("Understood. I will continue from that summary.")


class Backlog(Struct, frozen=True, array_like=True):
    """What the rebuilds since the last request have done, for the receipt of the next."""

    triggers: tuple[Trigger, ...] = ()
    versions: tuple[tuple[str, str], ...] = ()  # each source that now differs, and its version then; empty if absent


class Frame(Struct, frozen=True):
    """How one generation's context is made from the stored messages, which are numbered from 0."""

    generation: int
    digest: str  # of the snapshot
    at: float
    trigger: Trigger
    changed: tuple[str, ...] = ()  # the sources that differ from the generation before
    cut: int = 0  # messages before this one are archived
    lead: tuple[Injection, ...] = ()  # what stands in for them: the summary, loaded skills and nested rules
    inherited: int = 0  # messages before this one were first sent after another prefix
    prefix_since: int = 0  # the earliest generation that had this very prefix
    rewound: Ranges = ()  # messages from `cut` on that are no longer part of the conversation
    withheld: tuple[Withheld, ...] = ()  # what a provider has refused
    forgotten: int | None = None  # the latest generation during which words were erased from the session
    backlog: Backlog | None = None  # as of the rebuild that made this prefix

    def number(self, index: int) -> int:
        """The number of the message that comes `index` places after the cut, rewound ones not counted."""
        number = self.cut + index
        for first, past in self.rewound:
            if number >= first:
                number += past - first
        return number


class Lineage:
    """Is the same object in all contexts that grew from one another, so work on their messages can be kept."""

    __slots__ = ("__weakref__",)


class Context(Struct, frozen=True):
    snapshot: Snapshot
    frame: Frame
    lineage: Lineage
    weight: int  # an estimate of its tokens
    start: int = 0  # the index in `messages` of message number `frame.cut`
    stored: tuple[StoredMessage, ...] = ()  # from `frame.cut` on, as they are in the store
    messages: tuple[StoredMessage, ...] = ()  # as the model sees them
    told: Mapping[str, str] = {}  # each source's text as of the last drift note
    attached: int = 0  # the bytes of its images and files

    @classmethod
    def of(cls, snapshot: Snapshot, frame: Frame, tail: Iterable[StoredMessage]) -> "Context":
        """`tail` holds the stored messages from `frame.cut` on, without those that were rewound."""
        tail, lead = tuple(tail), list[StoredMessage]()
        if frame.lead:
            lead.append(UserMessage("", injected=frame.lead))
            if not tail or isinstance(tail[0], UserMessage):
                lead.append(_ACKNOWLEDGEMENT)  # roles alternate, and the summary never comes last
        weight = snapshot.tokens + sum(map(weigh, lead))
        return cls(snapshot, frame, Lineage(), weight, len(lead), (), tuple(lead)).then(tail)

    @classmethod
    def bare(cls, snapshot: Snapshot) -> "Context":
        """The same model with no tools, prompt or history, for requests that cannot afford the prefix."""
        empty = Snapshot(snapshot.model, (), "You write accurate summaries of conversations.", "", "", {})
        return cls.of(empty, Frame(0, empty.digest, 0, "start"), ())

    @property
    def end(self) -> int:
        """The number of the next message."""
        return self.frame.number(len(self.stored))

    @property
    def call_ids(self) -> set[str]:
        return {call.id for m in self.messages if isinstance(m, AssistantMessage) for call in m.tool_calls}

    @property
    def delivered(self) -> set[str]:
        """The nested rules that are in context."""
        return {item.key for message in self.messages for item in injections(message) if item.kind == "rules"}

    def then(self, stored: tuple[StoredMessage, ...]) -> "Context":
        """The context that follows this one. Call it only for what has been committed, as a lineage cannot branch."""
        frame, seen = self.frame, stored
        if self.end < frame.inherited:
            seen = tuple(
                _inherit(message, self.snapshot) if frame.number(index) < frame.inherited else message
                for index, message in enumerate(stored, len(self.stored))
            )
        seen = self.as_sent(seen)
        notes = {item.key: item.basis for message in seen for item in injections(message) if item.kind == "drift"}
        return replace(
            self,
            weight=self.weight + sum(map(weigh, seen)),
            attached=self.attached + sum(map(attached_bytes, seen)),
            stored=self.stored + stored,
            messages=self.messages + seen,
            told={**self.told, **notes} if notes else self.told,
        )

    def as_sent(self, following: tuple[StoredMessage, ...]) -> tuple[StoredMessage, ...]:
        """The messages that come next, without whatever is withheld of them."""
        if not (withheld := self.frame.withheld):
            return following
        numbered = enumerate(following, len(self.stored))
        return tuple(as_sent(message, self.frame.number(index), withheld) for index, message in numbered)

    def prompt(self, *extra: StoredMessage) -> "Prompt":
        return Prompt(self, len(self.messages), extra)

    def settled(self) -> "Prompt":
        """The longest prompt that is valid to send: it leaves out tool calls that have no results yet."""
        last = self.messages[-1] if self.messages else None
        running = isinstance(last, AssistantMessage) and bool(last.tool_calls)
        return Prompt(self, len(self.messages) - running)


class Prompt(Struct, frozen=True):
    """One request's content: the first `length` messages of a context, then some that are not committed."""

    context: Context
    length: int
    extra: tuple[StoredMessage, ...] = ()

    @property
    def end(self) -> int:
        """The number of the first stored message that is not in this prompt."""
        return self.context.frame.number(self.length - self.context.start)

    def __len__(self) -> int:
        return self.length + len(self.extra)

    def __getitem__(self, index: int) -> StoredMessage:
        index = range(len(self))[index]
        return self.context.messages[index] if index < self.length else self.extra[index - self.length]

    def then(self, *messages: StoredMessage) -> "Prompt":
        return Prompt(self.context, self.length, self.extra + messages)


def within(ranges: Ranges, number: int) -> bool:
    return any(first <= number < past for first, past in ranges)


def gaps(numbers: Iterable[int], first: int, past: int) -> Ranges:
    """The ranges from `first` to just before `past` that these numbers, which are in order, leave out."""
    edges = pairwise((first - 1, *numbers, past))
    return tuple((before + 1, after) for before, after in edges if after > before + 1)


def _inherit(message: StoredMessage, snapshot: Snapshot) -> StoredMessage:
    """Remove from a kept message what does not hold after a new prefix."""
    match message:
        case UserMessage():
            return replace(message, injected=tuple(item for item in message.injected if item.kind != "drift"))
        case AssistantMessage():
            origin = (snapshot.model.dialect, snapshot.model.name)
            kept = tuple(item for item in message.opaque if not item.bound and (item.dialect, item.model) == origin)
            return replace(message, opaque=kept)
        case ToolResults():
            return message if snapshot.has_memory else ToolResults(tuple(map(_without_memory, message.results)))


def _without_memory(result: ToolResult) -> ToolResult:
    recalls = result.name in ("memory", "session_search")
    return replace(result, text="[removed: memory is switched off]") if recalls else result
