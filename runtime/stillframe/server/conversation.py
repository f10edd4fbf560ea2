"""The native routes that take, steer, watch, cancel and resolve a session's turns."""

from typing import Any

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from stillframe_actors.ports.store import Setup
from stillframe_actors.values.events import Event, PendingCall, Reply
from stillframe_actors.values.transcript import File, Image, UserMessage

from .. import arguments
from ..output import JsonSchema
from ..tools.decisions import OMITTED, read_decision
from .call import Call
from .operations import Operation
from .problems import ErrorDetail, invalid
from .sessions import SESSION
from .turns import TurnDelivery, WatchDelivery, Work

LAST_EVENT = "Last-Event-ID"


class Said(Struct, forbid_unknown_fields=True):
    text: str
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()

    def message(self, call: Call) -> UserMessage:
        return arguments.user_message(self.text, self.images, call.system.peers.limits.message_chars, self.files)


class NewTurn(Said):
    agent: str | None = None
    output: dict[str, Any] | None = None  # a JSON Schema
    turn_id: str | None = None
    stream: bool = False


class Resolution(Struct, forbid_unknown_fields=True):
    call_id: str
    allow: bool | None = None
    reason: str = ""
    result: Any = UNSET
    stream: bool = False


class TurnFailed(Struct, tag="error"):
    """Ends a stream in place of `turn_finished`."""

    error: ErrorDetail


class Pending(Struct):
    pending: list[PendingCall]


class Cancelled(Struct):
    cancelled: bool


class _Native:
    def whole(self, reply: Reply) -> bytes:
        return msgspec.json.encode(reply)

    def event(self, event: Event, event_id: str) -> bytes:
        return b"data: %b\nid: %b\n\n" % (msgspec.json.encode(event), event_id.encode())

    def failure(self, detail: ErrorDetail) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(TurnFailed(detail))


async def take_turn(call: Call, body: NewTurn) -> TurnDelivery:
    """Take a turn, creating the session if need be. The same `turn_id` again returns the same turn."""
    message, after = body.message(call), _last_event(call) if body.stream else None
    turn_id = None if body.turn_id is None else arguments.identifier(body.turn_id, "turn_id")
    if after and turn_id is None:
        raise invalid(f"{LAST_EVENT} needs the `turn_id` of the turn to go on with", "turn_id")
    setup, output = Setup(agent=await call.agent(body.agent)), None if body.output is None else JsonSchema(body.output)
    work = Work(message, setup, call.segment("session_id"), turn_id, output=output, after=after)
    return TurnDelivery(call, _Native(), body.stream, work)


async def steer_turn(call: Call, body: Said) -> TurnDelivery:
    """Add a message to the running turn, and return that turn's reply. With none running, it is a turn of its own."""
    work = Work(body.message(call), Setup(), call.segment("session_id"), steer=True)
    return TurnDelivery(call, _Native(), False, work)


async def watch_turn(call: Call) -> WatchDelivery:
    """Stream the events of the turn with `turn_id`, or else of the running or the next one. Leaving cancels nothing."""
    return WatchDelivery(call, _Native(), call.query.get("turn_id"), _last_event(call))


async def cancel_turn(call: Call) -> Cancelled:
    """Interrupt the running turn, if there is one."""
    return Cancelled(await call.session.cancel())


async def get_pending(call: Call) -> Pending:
    """List the tool calls that wait for an approval or a result, oldest first."""
    return Pending(await call.session.pending())


async def resolve_call(call: Call, body: Resolution) -> TurnDelivery:
    """Answer a waiting call, and return the turn's reply. A profile's key answers only calls to a client's tools."""
    decision = read_decision(body.call_id, body.allow, body.reason, OMITTED if body.result is UNSET else body.result)
    work = Work(replace(decision, by_client=not call.grant.owner), Setup(), call.segment("session_id"))
    return TurnDelivery(call, _Native(), body.stream, work)


def _last_event(call: Call) -> str | None:
    """The header's value. Some clients send it empty before their first event."""
    return call.header(LAST_EVENT) if call.request.headers.get(LAST_EVENT) else None


EVENTS = Event | TurnFailed
OPERATIONS = (
    Operation("POST", f"{SESSION}/turns", take_turn, headers=(LAST_EVENT,), reply=Reply, events=EVENTS),
    Operation("POST", f"{SESSION}/steer", steer_turn, reply=Reply),
    Operation(
        "GET", f"{SESSION}/events", watch_turn, query=("profile", "turn_id"), headers=(LAST_EVENT,), events=EVENTS
    ),
    Operation("POST", f"{SESSION}/cancel", cancel_turn, limited=False),
    Operation("GET", f"{SESSION}/pending", get_pending),
    Operation("POST", f"{SESSION}/resolve", resolve_call, reply=Reply, events=EVENTS),
)
