"""The native routes for sessions and their turns."""

import msgspec
from msgspec import Struct

from stillframe_actors.ports.store import SessionInfo, Setup
from stillframe_actors.values.drift import Drift
from stillframe_actors.values.events import Event, Rebuilt, Reply
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.transcript import Image, Message

from .. import arguments
from .call import Call
from .delivery import Delivery
from .operations import Operation
from .problems import ErrorDetail, invalid

PAGE = 100
LONGEST_PAGE = 10_000


class NewSession(Struct, forbid_unknown_fields=True):
    id: str | None = None
    instructions: str | None = None


class OpenedSession(Struct):
    id: str
    profile: str | None


class SessionPage(Struct):
    sessions: list[SessionInfo]
    total: int


class NewTurn(Struct, forbid_unknown_fields=True):
    text: str
    images: tuple[Image, ...] = ()
    turn_id: str | None = None
    stream: bool = False


class TurnFailed(Struct, tag="error"):
    """Ends a stream in place of `turn_finished`."""

    error: ErrorDetail


class History(Struct):
    messages: list[Message]


class Cancelled(Struct):
    cancelled: bool


class Drifts(Struct):
    drift: list[Drift]


class Receipts(Struct):
    receipts: list[Receipt]


class _Native:
    def whole(self, reply: Reply) -> bytes:
        return msgspec.json.encode(reply)

    def event(self, event: Event | TurnFailed) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(event)

    def failure(self, detail: ErrorDetail) -> bytes:
        return self.event(TurnFailed(detail))


async def list_sessions(call: Call) -> SessionPage:
    """List the profile's sessions, the most recently changed first."""
    offset, limit = _number(call, "offset", 0, 10**9), _number(call, "limit", PAGE, LONGEST_PAGE)
    page = await call.system.peers.stores.sessions(call.profile.key, offset + limit, None)
    return SessionPage(page.items[offset:], page.total)


async def open_session(call: Call, body: NewSession) -> OpenedSession:
    """Create or resume a session. With no ID, a random one is made."""
    session = await call.runtime.session(body.id, profile=call.profile.name, instructions=body.instructions)
    return OpenedSession(session.id, session.profile)


async def delete_session(call: Call) -> None:
    """Erase a session, interrupting its turn. What it wrote to memory stays."""
    await call.session.delete()


async def take_turn(call: Call, body: NewTurn) -> Delivery:
    """Take a turn, creating the session if need be. The same `turn_id` again returns the same turn."""
    message = arguments.user_message(body.text, body.images, call.system.peers.limits.message_chars)
    turn_id = None if body.turn_id is None else arguments.identifier(body.turn_id, "turn_id")
    session_id = call.segment("session_id")
    return Delivery(call, _Native(), body.stream, message, Setup(), session_id=session_id, turn_id=turn_id)


async def get_history(call: Call) -> History:
    """Read the whole conversation, summarised turns included."""
    return History(await call.session.history())


async def cancel_turn(call: Call) -> Cancelled:
    """Interrupt the running turn, if there is one."""
    return Cancelled(await call.session.cancel())


async def compress_session(call: Call) -> Rebuilt:
    """Summarise what can be, then rebuild the snapshot."""
    return call.shown(await call.session.compress())


async def refresh_session(call: Call) -> Rebuilt:
    """Rebuild the snapshot without summarising."""
    return call.shown(await call.session.refresh())


async def get_drift(call: Call) -> Drifts:
    """List each source that differs from the snapshot, with a diff."""
    return Drifts(await call.session.drift())


async def get_receipts(call: Call) -> Receipts:
    """List the session's requests to the model."""
    return Receipts([call.shown(receipt) for receipt in await call.session.receipts()])


def _number(call: Call, name: str, default: int, most: int) -> int:
    text = call.query.get(name, str(default))
    if not text.isdecimal() or len(text) > len(str(most)) or int(text) > most:
        raise invalid(f"{name} must be a whole number from 0 to {most:,}", name)
    return int(text)


SESSION = "/v1/sessions/{session_id}"
OPERATIONS = (
    Operation("POST", f"{SESSION}/turns", take_turn, reply=Reply, events=Event | TurnFailed),
    Operation("GET", "/v1/sessions", list_sessions, query=("profile", "limit", "offset")),
    Operation("POST", "/v1/sessions", open_session),
    Operation("DELETE", SESSION, delete_session),
    Operation("GET", f"{SESSION}/history", get_history),
    Operation("POST", f"{SESSION}/cancel", cancel_turn, limited=False),
    Operation("POST", f"{SESSION}/compress", compress_session),
    Operation("POST", f"{SESSION}/refresh", refresh_session),
    Operation("GET", f"{SESSION}/drift", get_drift),
    Operation("GET", f"{SESSION}/receipts", get_receipts),
)
