"""Turning a conversation from elsewhere into stored messages: the reverse of `Session.history()`. No I/O.

What comes out is valid to send to any provider. The user speaks first and between any two replies, in a message that
`history()` leaves out if need be, and each call has its result and an ID of its own.
"""

from collections.abc import Sequence

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.settings import Limits
from stillframe_actors.values.transcript import (
    AssistantMessage,
    Message,
    StoredMessage,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
    with_unique_ids,
)

from . import arguments

_OPENING = UserMessage("[The conversation begins.]", kind="outcome")
_BETWEEN = UserMessage("[Go on.]", kind="nudge")

_FIELDS = {
    "user": ("images", "files"),
    "assistant": ("tool_calls", "interrupted"),
    "tool": ("images", "tool_call_id", "is_error"),
}


def read_history(history: Sequence[Message], limits: Limits) -> tuple[StoredMessage, ...]:
    """Check a conversation, and name the first message that is wrong. A long one takes a while: use a thread."""
    reader = _Reader(limits)
    for index, message in enumerate(history):
        try:
            reader.add(index, message)
        except UsageError as error:
            raise UsageError(f"history[{index}]: {error}") from None
    if reader.unanswered:
        raise UsageError(f"history[{reader.asked_at}]: the call {reader.unanswered[0]!r} has no result")
    return tuple(reader.stored)


class _Reader:
    def __init__(self, limits: Limits) -> None:
        self.stored: list[StoredMessage] = []
        self.asked_at = 0  # the index of the message that made the open calls
        self._limits = limits
        self._calls: dict[str, ToolCall] = {}  # the open calls as they are stored, by the IDs that they came with
        self._results: dict[str, ToolResult] = {}
        self._used: set[str] = set()

    @property
    def unanswered(self) -> list[str]:
        return [call_id for call_id in self._calls if call_id not in self._results]

    def add(self, index: int, message: Message) -> None:
        _check_fields(message)
        if message.role == "tool":
            self._add_result(message)
        elif self._calls:
            raise UsageError(f"the result of the call {self.unanswered[0]!r} must come before this message")
        elif message.role == "user":
            self.stored.append(
                arguments.user_message(message.text, message.images, self._limits.message_chars, message.files)
            )
        else:
            self.asked_at = index
            self._add_reply(message)

    def _add_reply(self, message: Message) -> None:
        calls = tuple(map(self._call, arguments.items(message.tool_calls, "tool_calls")))
        reply = AssistantMessage(self._text(message.text, "its text"), calls, interrupted=bool(message.interrupted))
        reply = with_unique_ids(reply, self._used)
        self._calls = {given.id: kept for given, kept in zip(calls, reply.tool_calls, strict=True)}
        if len(self._calls) < len(calls):
            raise UsageError("two of its calls have the same ID")
        self._used.update(call.id for call in reply.tool_calls)
        if not self.stored or isinstance(self.stored[-1], AssistantMessage):
            self.stored.append(_BETWEEN if self.stored else _OPENING)
        self.stored.append(reply)

    def _add_result(self, message: Message) -> None:
        call_id = arguments.identifier(message.tool_call_id or "", "tool_call_id")
        if call_id not in self._calls or call_id in self._results:
            raise UsageError(f"no call {call_id!r} of the assistant's last message is waiting for a result")
        call, text = self._calls[call_id], self._text(message.text, "its text")
        images = arguments.pictures(message.images)
        self._results[call_id] = ToolResult(call.id, call.name, text, bool(message.is_error), images=images)
        if len(self._results) == len(self._calls):
            self.stored.append(ToolResults(tuple(self._results[given] for given in self._calls)))
            self._calls, self._results = {}, {}

    def _call(self, call: ToolCall) -> ToolCall:
        if not isinstance(call, ToolCall):
            raise UsageError(f"tool_calls must be ToolCall(id, name, arguments), not {type(call).__name__}")
        call_id, name = arguments.identifier(call.id, "a call's ID"), self._text(call.name, "a call's name")
        return ToolCall(call_id, name, self._text(call.arguments, "the JSON of a call's arguments"))

    def _text(self, value: str, name: str) -> str:
        return arguments.text(value, name, max(self._limits.message_chars, self._limits.tool_result_chars))


def _check_fields(message: Message) -> None:
    """Refuse what would otherwise be dropped without a word."""
    if not isinstance(message, Message):
        raise UsageError(f"it must be a Message, not {type(message).__name__}")
    if not isinstance(message.role, str) or message.role not in _FIELDS:
        raise UsageError(f"its role is {message.role!r}, not user, assistant or tool; a system prompt is instructions=")
    for field in Message.__struct_fields__:
        if field not in ("role", "text", *_FIELDS[message.role]) and getattr(message, field):
            raise UsageError(f"a message of the {message.role} cannot have {field}")
