"""Earlier responses. Each is a bookmark in a session of its key's profile, and its ID says which session.

So there is no table of responses: one is found in any replica, and is gone when its session is.
"""

import re
import secrets
from contextlib import suppress

import anyio
from msgspec import Struct

from stillframe_actors.messages import Fork
from stillframe_actors.ports.store import Bookmark, SessionKey, Standing, TurnRecord
from stillframe_actors.values.errors import StillframeError
from stillframe_actors.values.events import PendingCall
from stillframe_actors.values.position import bookmark_ticket
from stillframe_actors.values.transcript import UserMessage

from ...session import new_id
from ..call import Call
from ..problems import Problem
from .responses_request import CallItem, MessageItem, Reference, Said

REFERRED_RESPONSES = 1000  # in one request

# A name is a session's ID and a random part. The ID of a response, and those of its items, are made from it.
_ID = re.compile(r"(resp|msg|fc|call)_([0-9a-f]{40})(?:_(\d{1,6}))?")
_SESSION_CHARS = 16


def new_name(session_id: str | None) -> str:
    return (session_id or new_id(None)) + secrets.token_hex(12)


def call_id(name: str, index: int) -> str:
    """What a client knows a response's pending call by. Some clients send back no other ID of a call."""
    return f"call_{name}_{index}"


def name_in(item_id: str | None) -> str | None:
    """The name of the response that has this ID, or gave an item with it. None if it cannot be one of ours."""
    found = _ID.fullmatch(item_id or "")
    return found[2] if found else None


class Stored(Struct, frozen=True):
    name: str
    standing: Standing
    record: TurnRecord
    bookmark: Bookmark

    @property
    def session_id(self) -> str:
        return self.name[:_SESSION_CHARS]

    @property
    def calls(self) -> dict[str, PendingCall]:
        """The calls that it left waiting, by the IDs that the client has."""
        return {call_id(self.name, index): call for index, call in enumerate(self.record.reply.pending)}

    @property
    def is_latest(self) -> bool:
        return self.standing.running is None and self.bookmark == Bookmark(self.standing.end, self.standing.position)


async def find(call: Call, name: str | None) -> Stored | None:
    if name is None:
        return None
    key, ticket = SessionKey(call.profile.key, name[:_SESSION_CHARS]), bookmark_ticket(name)
    standing = await call.system.peers.stores.read(lambda store: store.standing(key, ticket.id))
    if not standing or not standing.record or not standing.record.bookmark or standing.rewound:
        return None
    return Stored(name, standing, standing.record, standing.record.bookmark)


def not_found(code: str, item_id: str, param: str) -> Problem:
    message = f"{item_id[:100]!r} is not in this profile: it was not stored, or was deleted or rewound"
    return Problem(404, code, message, param=param)


async def without_references(call: Call, items: list[Said | Reference]) -> list[Said]:
    """Put the items themselves in place of references to them."""
    names = {name_in(item.id) for item in items if isinstance(item, Reference)}
    if len(names) > REFERRED_RESPONSES:
        raise Problem(400, "invalid_request", "too many references; use `previous_response_id`", param="input")
    found = {name: await find(call, name) for name in names}
    return [_item(item.id, found[name_in(item.id)]) if isinstance(item, Reference) else item for item in items]


def _item(item_id: str, stored: Stored | None) -> Said:
    if stored:
        reply = stored.record.reply
        if item_id == f"msg_{stored.name}":
            return MessageItem("assistant", reply.text, item_id)
        for index, pending in enumerate(reply.pending):
            if item_id == f"fc_{stored.name}_{index}":
                return CallItem(call_id(stored.name, index), pending.name, pending.arguments, item_id)
    raise not_found("item_not_found", item_id, "input")


async def go_on_from(call: Call, stored: Stored, keep: bool) -> str:
    """Choose a session that ends with this response: its own if nothing has followed it, and otherwise a fork.

    The owner's answer to a waiting call makes no response that the client could name, so it counts as part of this one.
    """
    bookmark = stored.bookmark
    if keep:
        now = await find(call, stored.name) if await _reserve(call, stored) else None
        if now and (now.is_latest or await _only_answered(call, now)):
            return stored.session_id
    elif stored.standing.running is None and await _only_answered(call, stored):
        bookmark = Bookmark(stored.standing.end, stored.standing.position)
    fork = Fork(new_id(None), 0, bookmark, transient=not keep)
    await call.system.sessions((call.profile, stored.session_id)).ask(fork)
    return fork.session_id


async def _only_answered(call: Call, stored: Stored) -> bool:
    """Whether the response left calls for the owner, and the client has sent neither a message nor a result since."""
    standing, waited = stored.standing, stored.bookmark.position.waiting
    if all(each.client for each in waited):
        return False
    if any(each.client and each not in standing.position.waiting for each in waited):
        return False
    store = call.system.peers.stores.choose(standing.lease.durable)
    since = await store.messages(standing.lease, stored.bookmark.end, standing.end)
    return not any(isinstance(message, UserMessage) and message.said for _, message in since)


async def _reserve(call: Call, stored: Stored) -> bool:
    """Become the one request, on any replica, that may go on in the response's session, until the answer has ended.

    A reservation that a crash leaves behind does no harm: the next request forks.
    """
    lease, ticket_id = stored.standing.lease, stored.record.turn_id
    store = call.system.peers.stores.choose(lease.durable)

    async def free() -> None:
        with anyio.CancelScope(shield=True), suppress(StillframeError):
            await store.reserve(lease, ticket_id, False)

    if reserved := await store.reserve(lease, ticket_id, True):
        call.cleanup.push_async_callback(free)
    return reserved
