"""The model's context: a snapshot plus append-only history.

Each generation has one `Context`, and messages are only ever appended to it. That is why every request
extends the last, why each message is encoded once, and why a `Prompt` stays valid while the session moves on.
"""

from collections.abc import Callable, Iterable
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
    injections,
    weigh,
)

Trigger = Literal["start", "refresh", "compress", "threshold", "overflow", "drift", "cold", "endpoint", "memory_off"]

_ACKNOWLEDGEMENT = AssistantMessage("Understood. I will continue from that summary.")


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


class Context:
    __slots__ = ("call_ids", "delivered", "frame", "messages", "snapshot", "start", "stored", "told", "weight", "wire")

    def __init__(self, snapshot: Snapshot, frame: Frame, tail: Iterable[StoredMessage]) -> None:
        """`tail` holds the stored messages from `frame.cut` on."""
        self.snapshot = snapshot
        self.frame = frame
        self.stored: list[StoredMessage] = []  # from `frame.cut` on, as they are in the store
        self.messages: list[StoredMessage] = []  # as the model sees them
        self.wire: list[bytes] = []
        self.weight = snapshot.tokens
        self.told: dict[str, str] = {}  # each source's text as of the last drift note
        self.delivered: set[str] = set()  # the nested rules that are in context
        self.call_ids: set[str] = set()
        tail = list(tail)
        if frame.lead:
            self._add(UserMessage("", injected=frame.lead))
            if not tail or isinstance(tail[0], UserMessage):
                self._add(_ACKNOWLEDGEMENT)  # roles alternate, and the summary never comes last
        self.start = len(self.messages)  # the index of message number `frame.cut`
        for message in tail:
            self.append(message)

    @classmethod
    def bare(cls, snapshot: Snapshot) -> "Context":
        """The same model with no tools, prompt or history, for requests that cannot afford the prefix."""
        empty = Snapshot(snapshot.model, (), "You write accurate summaries of conversations.", "", "", {})
        return cls(empty, Frame(0, empty.digest, 0, "start"), ())

    @property
    def end(self) -> int:
        """The number of the next message."""
        return self.frame.cut + len(self.stored)

    def append(self, message: StoredMessage) -> None:
        self._add(_inherit(message, self.snapshot) if self.end < self.frame.inherited else message)
        self.stored.append(message)

    def _add(self, message: StoredMessage) -> None:
        self.messages.append(message)
        self.weight += weigh(message)
        if isinstance(message, AssistantMessage):
            self.call_ids.update(call.id for call in message.tool_calls)
        for item in injections(message):
            if item.kind == "drift":
                self.told[item.key] = item.basis
            elif item.kind == "rules":
                self.delivered.add(item.key)

    def prompt(self, *extra: StoredMessage) -> "Prompt":
        return Prompt(self, len(self.messages), extra)

    def settled(self) -> "Prompt":
        """The longest prompt that is valid to send: it leaves out tool calls that are still running."""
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
        return self.context.frame.cut + self.length - self.context.start

    def __len__(self) -> int:
        return self.length + len(self.extra)

    def __getitem__(self, index: int) -> StoredMessage:
        index = range(len(self))[index]
        return self.context.messages[index] if index < self.length else self.extra[index - self.length]

    def then(self, *messages: StoredMessage) -> "Prompt":
        return Prompt(self.context, self.length, self.extra + messages)

    def encode(self, encode: Callable[[StoredMessage], bytes]) -> list[bytes]:
        """One item for each message. Committed messages are encoded once and kept."""
        wire = self.context.wire
        for message in self.context.messages[len(wire) : self.length]:
            wire.append(bytes(memoryview(encode(message))))  # a copy, since orjson's own bytes take 4 KiB at least
        return wire[: self.length] + [encode(message) for message in self.extra]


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
