"""What a provider has refused and the context therefore leaves out. The stored messages stay as they are.

Each message keeps its place and its calls keep their IDs, so the conversation is still valid to send.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from .transcript import AssistantMessage, StoredMessage, ToolResult, ToolResults, UserMessage

Kind = Literal["reasoning", "attachments", "content"]

_CONTENT = "[left out, because the provider refused it]"
_ATTACHMENT = "[an attachment was left out, because the provider refused it]"


class Withheld(Struct, frozen=True, array_like=True):
    kind: Kind
    first: int  # a message number
    past: int  # the number after the last


def as_sent(message: StoredMessage, number: int, withheld: tuple[Withheld, ...]) -> StoredMessage:
    """The message with this number, without whatever is withheld of it."""
    for item in withheld:
        if item.first <= number < item.past:
            message = without(message, item.kind)
    return message


def without(message: StoredMessage, kind: Kind) -> StoredMessage:
    match message, kind:
        case UserMessage(), "content":
            return UserMessage(_CONTENT)
        case UserMessage(), "attachments" if message.images or message.pdfs:
            texts = tuple(file for file in message.files if file not in message.pdfs)
            return replace(message, text=_noted(message.text), images=(), files=texts)
        case AssistantMessage(), "content":
            return AssistantMessage(_CONTENT, tuple(replace(call, arguments="{}") for call in message.tool_calls))
        case AssistantMessage(), "reasoning":
            return replace(message, opaque=())
        case ToolResults(), "content":
            return ToolResults(tuple(ToolResult(r.call_id, r.name, _CONTENT, r.is_error) for r in message.results))
        case ToolResults(), "attachments":
            return ToolResults(
                tuple(replace(r, text=_noted(r.text), images=()) if r.images else r for r in message.results)
            )
    return message


def _noted(text: str) -> str:
    return f"{text}\n\n{_ATTACHMENT}".lstrip()
