"""Stored messages: immutable, tagged and the same for every dialect.

A turn is a `UserMessage`, any number of `AssistantMessage` and `ToolResults` pairs, and a closing
`AssistantMessage`. What Stillframe adds to a message is kept apart from what was said, as `Injection`s.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from .text import estimate_tokens

IMAGE_TOKENS = 1500
FRAMING_TOKENS = 4


class Image(Struct, frozen=True):
    """A picture in a user message. `media_type` is image/png, image/jpeg, image/gif or image/webp."""

    data: bytes
    media_type: str


class Injection(Struct, frozen=True, omit_defaults=True, gc=False):
    kind: Literal["rules", "skill", "hook", "drift", "summary"]
    key: str  # the file, skill, hook or source that it came from
    text: str
    basis: str = ""  # for drift: the source's whole text as the model now knows it; never sent


class ToolCall(Struct, frozen=True, gc=False):
    id: str
    name: str
    arguments: str  # as the model wrote them, valid JSON or not


class Opaque(Struct, frozen=True, gc=False):
    """Reasoning, a signature or another item that the provider wants back untouched."""

    dialect: str
    model: str
    data: str  # JSON that only the dialect reads
    bound: bool  # valid only after the very prefix that produced it
    endpoint: str = ""  # no other endpoint can verify or decrypt it


class UserMessage(Struct, frozen=True, tag="user", omit_defaults=True, gc=False):
    text: str
    images: tuple[Image, ...] = ()
    injected: tuple[Injection, ...] = ()

    @property
    def sent_text(self) -> str:
        return _with_injected(self.text, self.injected)


class AssistantMessage(Struct, frozen=True, tag="assistant", omit_defaults=True, gc=False):
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    opaque: tuple[Opaque, ...] = ()
    interrupted: bool = False

    @property
    def sent_text(self) -> str:
        """Never blank unless there are tool calls, because providers refuse an empty message."""
        if self.interrupted:
            return f"{self.text}\n\n[interrupted]".lstrip()
        if self.text.strip():
            return self.text
        return "" if self.tool_calls else "[no reply]"


class ToolResult(Struct, frozen=True, omit_defaults=True, gc=False):
    call_id: str
    name: str
    text: str
    is_error: bool = False
    injected: tuple[Injection, ...] = ()

    @property
    def sent_text(self) -> str:
        return _with_injected(self.text if self.text.strip() else "[no output]", self.injected)


class ToolResults(Struct, frozen=True, tag="tools", gc=False):
    """One result for each call of the message before it, in the same order."""

    results: tuple[ToolResult, ...]


StoredMessage = UserMessage | AssistantMessage | ToolResults


class Message(Struct, frozen=True, omit_defaults=True):
    """One entry of `Session.history()`."""

    role: Literal["user", "assistant", "tool"]
    text: str
    images: tuple[Image, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    interrupted: bool = False


def _with_injected(text: str, injected: tuple[Injection, ...]) -> str:
    return "\n\n".join(filter(None, (text, *(item.text for item in injected)))) if injected else text


def injections(message: StoredMessage) -> tuple[Injection, ...]:
    if isinstance(message, ToolResults):
        return tuple(item for result in message.results for item in result.injected)
    return message.injected if isinstance(message, UserMessage) else ()


def ends_turn(message: StoredMessage) -> bool:
    return isinstance(message, AssistantMessage) and not message.tool_calls


def weigh(message: StoredMessage) -> int:
    """Estimate a message's tokens."""
    match message:
        case UserMessage():
            tokens = estimate_tokens(message.sent_text) + IMAGE_TOKENS * len(message.images)
        case AssistantMessage():
            tokens = estimate_tokens(message.text) + sum(estimate_tokens(c.arguments) for c in message.tool_calls)
        case ToolResults():
            tokens = sum(estimate_tokens(result.sent_text) for result in message.results)
    return tokens + FRAMING_TOKENS


def as_history(messages: Iterable[StoredMessage]) -> Iterator[Message]:
    """The conversation as it was said, without injected text."""
    for message in messages:
        match message:
            case UserMessage():
                yield Message("user", message.text, images=message.images)
            case AssistantMessage():
                yield Message("assistant", message.text, tool_calls=message.tool_calls, interrupted=message.interrupted)
            case ToolResults():
                for result in message.results:
                    yield Message("tool", result.text, tool_call_id=result.call_id, is_error=result.is_error)
