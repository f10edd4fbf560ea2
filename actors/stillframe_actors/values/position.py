"""Where a turn stands. This is stored with each commit, so that any process can tell what to do next.

    idle ──▶ asking ──▶ approving ──▶ calling ──▶ paused
      ▲       │  ▲                     │  ▲         │
      └───────┘  └─────────────────────┘  └─────────┘
       the model   all results are in       resolve()
       has answered

A turn that is cut short (by a cancel, a failure or the death of its process) goes back to idle, and `close_calls`
gives each open call the result that its stage warrants. A call that waits for the host outlives that: history gets a
result which says so, and the call moves to `Position.late`.
"""

import secrets
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .events import PendingCall
from .text import digest
from .transcript import AssistantMessage, Injection, StoredMessage, ToolCall, ToolResult, ToolResults, UserMessage

Stage = Literal[
    "idle",  # no turn is open
    "asking",  # the model is to answer the history
    "approving",  # the model has made calls, and none of them has started
    "calling",  # the calls that need nothing more may have started
    "paused",  # every call has its result or waits for the host
    "failed",  # the model could not answer; a retry of the same turn asks it again
]

# Any stage can also lead to itself, and back to "idle".
TRANSITIONS: dict[Stage, tuple[Stage, ...]] = {
    "idle": ("asking", "approving", "calling"),
    "asking": ("approving", "calling", "failed"),
    "approving": ("calling",),
    "calling": ("asking", "paused"),
    "paused": ("asking", "approving", "calling"),
    "failed": ("asking", "approving", "calling"),
}
ACTIVE: tuple[Stage, ...] = ("asking", "approving", "calling")  # a process is at work on the turn, or has died at it

INTERRUPTED = "This call was interrupted. It may or may not have taken effect."
UNKNOWN_OUTCOME = (
    "The process stopped while this call was running, so its outcome is unknown. "
    "It was not run again. Check its effects before you repeat it."
)
NOT_RUN = "This call was not run: the turn stopped before it was approved."
UNANSWERED = "This call was not run: the conversation went on without its result."
WAITING = (
    "This call is waiting for its {needs}, and has not run. Do not make it again. "
    "Its outcome will come later, and only as the result of a call to call_outcome."
)


def says_waiting(result: ToolResult) -> bool:
    """Whether this result only stands in for a call that has not run."""
    return result.text in (WAITING.format(needs="approval"), WAITING.format(needs="result"))


class Ticket(Struct, frozen=True, array_like=True):
    """A name under which a turn's reply is stored, so that asking again finds it: a `turn_id`, or a decision."""

    id: str
    digest: str  # of what was asked; anything else under the same ID is a conflict

    @property
    def is_turn_id(self) -> bool:
        """The runtime's own tickets start with NUL, which no `turn_id` may hold."""
        return not self.id.startswith("\0")

    @property
    def is_bookmark(self) -> bool:
        return self.id.startswith("\0bookmark ")


def decision_ticket(decision: Struct) -> Ticket:
    """The ticket under which this very decision, and no other on the same call, finds its reply."""
    return Ticket(f"\0decision {digest(msgspec.json.encode(decision))}", "")


def answered_ticket(call_id: str) -> Ticket:
    """The ticket whose record shows that a call with this ID has been answered in some way."""
    return Ticket(f"\0call {call_id}", "")


def bookmark_ticket(name: str, asked: str = "") -> Ticket:
    """The ticket whose record also says where the conversation stood when that reply was given."""
    return Ticket(f"\0bookmark {name}", asked)


def correction_ticket() -> Ticket:
    return Ticket(f"\0correction {secrets.token_hex(16)}", "")


class OpenCall(Struct, frozen=True, omit_defaults=True):
    """A tool call whose result is not in history yet."""

    call: ToolCall
    answers: str  # the ID that its result must have in history, which differs from the call's for a late outcome
    needs: Literal["approval", "result"] | None = None  # what it waits for from the host
    approved: bool = False
    result: ToolResult | None = None
    output: Injection | None = None  # for a late call: what its turn was asked for, and its outcome's turn will be
    client: bool = False  # it is to a client's own tool, so it waits only until the conversation goes on
    child: str | None = None  # the session of the delegate that it has started
    inner: tuple[PendingCall, ...] = ()  # the calls that this delegate waits for

    @property
    def ready(self) -> bool:
        return self.needs is None and self.result is None

    @property
    def pending(self) -> tuple[PendingCall, ...]:
        """What the host has to answer before this call can end."""
        if not self.needs:
            return ()
        return self.inner or (PendingCall(self.call.id, self.call.name, self.call.arguments, self.needs),)

    def awaits(self, call_id: str) -> bool:
        return any(call.call_id == call_id for call in self.pending)

    def finished(self, text: str, is_error: bool = False, **attached: Any) -> "OpenCall":
        return replace(self, needs=None, result=ToolResult(self.answers, self.call.name, text, is_error, **attached))


class Position(Struct, frozen=True, omit_defaults=True):
    stage: Stage = "idle"
    first: int = 0  # the number of the open turn's first message
    tickets: tuple[Ticket, ...] = ()  # those of the open turn
    calls: tuple[OpenCall, ...] = ()  # of the last message, in its order
    late: tuple[tuple[int, OpenCall], ...] = ()  # waiting calls of earlier turns, each with its turn's first message
    output: Injection | None = None  # the typed output that the open turn was asked for
    misfits: int = 0  # how many of its answers have gone back to the model
    spent: float = 0  # the dollars that counted towards its budget before it paused or failed

    def to(self, stage: Stage, **changes: Any) -> "Position":
        """The next position. Going idle forgets the turn, and keeps the calls that still wait."""
        if stage == "idle":
            return Position(late=self.late)
        assert stage == self.stage or stage in TRANSITIONS[self.stage], f"{self.stage} cannot lead to {stage}"
        return replace(self, stage=stage, **changes)

    @property
    def waiting(self) -> list[OpenCall]:
        """The calls that wait for the host, oldest first."""
        return [*(call for _, call in self.late), *(call for call in self.calls if call.needs)]

    @property
    def pending(self) -> list[PendingCall]:
        return [each for call in self.waiting for each in call.pending]

    def close_calls(self, if_started: str = INTERRUPTED) -> tuple[tuple[StoredMessage, ...], "Position"]:
        """The message that answers the open calls, if there are any, and the position without them."""
        if not self.calls:
            return (), self
        unfinished = NOT_RUN if self.stage == "approving" else if_started
        calls = [
            call.finished(UNANSWERED, is_error=True) if call.needs and call.client else call for call in self.calls
        ]
        results = tuple(
            call.result
            or ToolResult(
                call.answers,
                call.call.name,
                WAITING.format(needs=call.needs) if call.needs else unfinished,
                is_error=not call.needs,
            )
            for call in calls
        )
        late = (*self.late, *((self.first, replace(call, output=self.output)) for call in calls if call.needs))
        return (ToolResults(results),), replace(self, calls=(), late=late)

    def interrupt(self, if_started: str, partial_text: str = "") -> tuple[tuple[StoredMessage, ...], "Position"]:
        """The messages that end the open turn where it stands, and the idle position after them."""
        results, position = self.close_calls(if_started)
        return (*results, AssistantMessage(partial_text, interrupted=True)), position.to("idle")

    def set_aside(self) -> tuple[tuple[StoredMessage, ...], "Position"]:
        """The messages that must come before a new turn, and the idle position after them."""
        if self.stage == "failed":
            return self.interrupt(INTERRUPTED)
        results, position = self.close_calls()
        return results, position.to("idle")

    def take_up(
        self, call_id: str, tickets: tuple[Ticket, ...], number: int
    ) -> tuple[tuple[StoredMessage, ...], "Position"]:
        """The messages and the position with which a waiting call goes on. `number` is that of the next message.

        A call of the paused turn goes on in that turn. A late one gets a turn of its own, in which its outcome reaches
        the model as a tool result, because that is a role which no text of a user can take.
        """
        if any(call.awaits(call_id) for call in self.calls):
            return (), self.to("calling", tickets=(*(t for t in self.tickets if t.is_turn_id), *tickets))
        before, idle = self.set_aside()
        first, call = number + len(before), next(call for _, call in idle.late if call.awaits(call_id))
        named = msgspec.json.encode({"call_id": call.answers, "name": call.call.name}).decode()
        fetch = ToolCall(f"outcome{first:05}", "call_outcome", named)
        asked = (call.output,) if call.output else ()
        opening = UserMessage("[A call that was waiting has been answered.]", injected=asked, kind="outcome")
        calls, late = (replace(call, answers=fetch.id),), tuple(other for other in idle.late if other[1] is not call)
        position = idle.to("calling", first=first, tickets=tickets, calls=calls, late=late, output=call.output)
        return (*before, opening, AssistantMessage("", (fetch,))), position

    def refuse_waiting(self, reason: str, keep_clients: bool = False) -> "Position":
        """Give up every call that waits. Those of earlier turns already have a result that says they have not run."""
        calls = tuple(
            call.finished(reason, is_error=True) if call.needs and not (keep_clients and call.client) else call
            for call in self.calls
        )
        return replace(self, calls=calls, late=())
