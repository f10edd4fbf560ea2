"""Stored messages: immutable, tagged and the same for every dialect.

A turn is a `UserMessage`, any number of `AssistantMessage` and `ToolResults` pairs, and a closing
`AssistantMessage`. What Stillframe adds to a message is kept apart from what was said, as `Injection`s.
"""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .text import digest, estimate_tokens

IMAGE_TOKENS = 1500
PDF_PAGE_TOKENS = 2000
FRAMING_TOKENS = 4
TITLE_CHARS = 60

PDF = "application/pdf"

_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_FILE_TAG = re.compile(r"<(?=\s*+/?\s*+attached_file\b)", re.IGNORECASE)


class Image(Struct, frozen=True):
    """A picture from a user or a tool. `media_type` is image/png, image/jpeg, image/gif or image/webp."""

    data: bytes
    media_type: str


class File(Struct, frozen=True):
    """A document in a user message: a PDF, or UTF-8 text with a `media_type` such as text/csv or application/json."""

    data: bytes
    media_type: str
    name: str


class Injection(Struct, frozen=True, omit_defaults=True, gc=False):
    kind: Literal["rules", "skill", "hook", "drift", "summary", "output", "repeat"]
    key: str  # the file, skill, hook or source that it came from
    text: str
    basis: str = ""  # never sent. For drift, the source's whole text as the model now knows it; for output, the schema
    leads: bool = False  # it goes before the message's text, or in a system message if the model takes one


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
    files: tuple[File, ...] = ()
    # A correction joined a running turn. An outcome is the runtime's own message, which opens the turn of a late call.
    # A nudge is the runtime's own too, and asks the model for another reply within a turn.
    kind: Literal["turn", "correction", "outcome", "nudge"] = "turn"

    @property
    def said(self) -> bool:
        """Whether it is the user's, and so a part of `Session.history()`."""
        return self.kind in ("turn", "correction")

    @property
    def pdfs(self) -> tuple[File, ...]:
        return tuple(file for file in self.files if file.media_type == PDF) if self.files else ()

    @property
    def sent_text(self) -> str:
        """The text files and what was said, amid what was injected. As text, a file reaches any model."""
        if not self.files and not self.injected:
            return self.text
        return _with_injected(with_files(self.text, self.files), self.injected)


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
    images: tuple[Image, ...] = ()

    @property
    def sent_text(self) -> str:
        blank = "[image attached]" if self.images else "[no output]"
        return _with_injected(self.text if self.text.strip() else blank, self.injected)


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
    files: tuple[File, ...] = ()


def with_files(text: str, files: tuple[File, ...]) -> str:
    """Put each text file before `text`, between tags that neither its name nor its content can close."""
    if not files:
        return text
    blocks = [
        f'<attached_file name="{html.escape(file.name)}" type="{file.media_type}">\n'
        f"{_FILE_TAG.sub('&lt;', file.data.decode('utf-8-sig'))}\n</attached_file>"
        for file in files
        if file.media_type != PDF
    ]
    return "\n\n".join(filter(None, (*blocks, text)))


def _with_injected(text: str, injected: tuple[Injection, ...]) -> str:
    if not injected:
        return text
    before, after = ([item.text for item in injected if item.leads == leads] for leads in (True, False))
    return "\n\n".join(filter(None, (*before, text, *after)))


def injections(message: StoredMessage) -> tuple[Injection, ...]:
    if isinstance(message, ToolResults):
        return tuple(item for result in message.results for item in result.injected)
    return message.injected if isinstance(message, UserMessage) else ()


def images_of(message: StoredMessage) -> tuple[Image, ...]:
    if isinstance(message, ToolResults):
        return tuple(image for result in message.results for image in result.images)
    return message.images if isinstance(message, UserMessage) else ()


def attached_bytes(message: StoredMessage) -> int:
    """The size of its images and files, which count for few tokens but can make a request too large."""
    if isinstance(message, AssistantMessage):
        return 0
    files = message.files if isinstance(message, UserMessage) else ()
    return sum([len(item.data) for item in attached]) if (attached := images_of(message) + files) else 0


def message_digest(message: UserMessage) -> str:
    """What a `turn_id` is checked against, when it is sent again."""
    return digest(msgspec.json.encode(message))


def starts_turn(message: StoredMessage) -> bool:
    return isinstance(message, UserMessage) and message.kind in ("turn", "outcome")


def title_of(messages: Iterable[StoredMessage]) -> str:
    """A session's title: the start of its first message, on one line."""
    first = next((message.text for message in messages if isinstance(message, UserMessage) and message.said), "")
    words = " ".join(first[: TITLE_CHARS * 10].split())
    return words if len(words) <= TITLE_CHARS else words[: TITLE_CHARS - 1].rstrip() + "…"


def count_entries(message: StoredMessage) -> int:
    """How many entries of `Session.history()` a stored message makes."""
    if isinstance(message, ToolResults):
        return len(message.results)
    return 0 if isinstance(message, UserMessage) and not message.said else 1


def ends_turn(message: StoredMessage) -> bool:
    return isinstance(message, AssistantMessage) and not message.tool_calls


def weigh(message: StoredMessage) -> int:
    """Estimate a message's tokens."""
    match message:
        case UserMessage():
            tokens = estimate_tokens(message.sent_text) + IMAGE_TOKENS * len(message.images)
            for pdf in message.pdfs:  # a compressed PDF hides its pages, and counts as one until usage is reported
                tokens += PDF_PAGE_TOKENS * (len(_PDF_PAGE.findall(pdf.data)) or 1)
        case AssistantMessage():
            tokens = estimate_tokens(message.text)
            for call in message.tool_calls:
                tokens += estimate_tokens(call.arguments)
        case ToolResults():
            tokens = sum(estimate_tokens(r.sent_text) + IMAGE_TOKENS * len(r.images) for r in message.results)
    return tokens + FRAMING_TOKENS


def as_history(messages: Iterable[StoredMessage]) -> Iterator[Message]:
    """The conversation as it was said, without injected text."""
    for message in messages:
        match message:
            case UserMessage() if message.said:
                yield Message("user", message.text, images=message.images, files=message.files)
            case AssistantMessage():
                yield Message("assistant", message.text, tool_calls=message.tool_calls, interrupted=message.interrupted)
            case ToolResults():
                for result in message.results:
                    yield Message(
                        "tool", result.text, result.images, tool_call_id=result.call_id, is_error=result.is_error
                    )


def with_unique_ids(message: AssistantMessage, used: set[str]) -> AssistantMessage:
    """Rename calls whose ID is missing or repeated: a provider would refuse every later request."""
    calls: dict[str, ToolCall] = {}
    for call in message.tool_calls:
        call_id, number = call.id, len(used)
        while not call_id or call_id in used or call_id in calls:
            number += 1
            call_id = f"call{number:05}"
        calls[call_id] = replace(call, id=call_id)
    return replace(message, tool_calls=tuple(calls.values())) if calls else message
