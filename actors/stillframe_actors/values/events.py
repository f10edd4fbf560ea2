"""What a turn tells its caller: a stream of events, and the reply that ends it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Literal

from msgspec import Struct

from .receipts import Receipt, Usage

if TYPE_CHECKING:  # type checkers bring their own typing_extensions; typing has defaults only from Python 3.13
    from typing_extensions import TypeVar

    OutputT = TypeVar("OutputT", default=Any, covariant=True)
else:
    from typing import TypeVar

    OutputT = TypeVar("OutputT", covariant=True)

StopReason = Literal["finished", "length", "refusal", "max_iterations", "interrupted", "paused"]


class _Event(Struct, frozen=True):
    @property
    def type(self) -> str:
        """The same as the `type` field of the event's JSON form."""
        return str(self.__struct_config__.tag)


class TextDelta(_Event, frozen=True, tag="text_delta", gc=False):
    text: str


class ReasoningDelta(_Event, frozen=True, tag="reasoning_delta", gc=False):
    text: str


class ToolStarted(_Event, frozen=True, tag="tool_started"):
    call_id: str
    name: str
    arguments: str


class ToolFinished(_Event, frozen=True, tag="tool_finished"):
    call_id: str
    name: str
    text: str
    is_error: bool


class Notice(_Event, frozen=True, tag="notice"):
    """Something was skipped, cut or failed without failing the turn. `source` names the file, hook or step."""

    source: str
    message: str


class MemorySaved(_Event, frozen=True, tag="memory_saved"):
    """A background review wrote to memory."""

    source: str
    change: str


class Rebuilt(_Event, frozen=True, tag="rebuilt"):
    """The session has a new snapshot."""

    generation: int
    trigger: str
    changed: tuple[str, ...]
    summarised_messages: int
    seconds: float
    notices: tuple[Notice, ...] = ()


class RequestFinished(_Event, frozen=True, tag="request_finished"):
    receipt: Receipt


class Reset(_Event, frozen=True, tag="reset"):
    """Forget the turn's events so far: they come again from its start. Only `Session.watch()` gives this."""


class PendingCall(Struct, frozen=True):
    """A tool call that has not run, and waits for `Session.resolve()`."""

    call_id: str
    name: str
    arguments: str  # the model's raw JSON
    needs: Literal["approval", "result"]


class Reply(Struct, Generic[OutputT], frozen=True):
    text: str  # of the turn's last message
    stop_reason: StopReason
    usage: Usage
    stale: list[str]
    receipts: list[Receipt]
    notices: list[Notice]
    pending: list[PendingCall] = []  # all calls of the session that wait, those of earlier turns too
    kept: bool = True  # False if the turn was interrupted so early that its message is not in history
    output: OutputT = None  # type: ignore[assignment]  # what `output=` asked for, unless paused or interrupted

    @property
    def interrupted(self) -> bool:
        return self.stop_reason == "interrupted"


class TurnFinished(_Event, frozen=True, tag="turn_finished"):
    """The last event of every turn that does not raise."""

    reply: Reply


Event = (
    TextDelta
    | ReasoningDelta
    | ToolStarted
    | ToolFinished
    | Notice
    | MemorySaved
    | Rebuilt
    | RequestFinished
    | Reset
    | TurnFinished
)
Emit = Callable[[Event], None]
