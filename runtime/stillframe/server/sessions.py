"""The native routes that list, read, copy and rebuild sessions."""

import math
import unicodedata
from contextlib import suppress

from msgspec import Struct

from stillframe_actors.messages import Open
from stillframe_actors.ports.store import Page, SessionInfo, Setup
from stillframe_actors.values.drift import Drift
from stillframe_actors.values.events import Rebuilt
from stillframe_actors.values.receipts import Receipt

from .call import Call
from .client_tools import Function, read_tools
from .large_answers import History
from .operations import Operation
from .problems import invalid

PAGE = 100
LONGEST_PAGE = 10_000
FURTHEST = 10**9
SEARCH_STEP = 500


class NewSession(Struct, forbid_unknown_fields=True):
    id: str | None = None
    instructions: str | None = None
    agent: str | None = None
    tools: list[Function] | None = None


class OpenedSession(Struct):
    id: str
    profile: str | None


class SessionPage(Struct):
    sessions: list[SessionInfo]
    total: int
    next: str | None  # the `after` of the next page; null on the last


class NewFork(Struct, forbid_unknown_fields=True):
    id: str | None = None
    drop_turns: int = 0


class Rewinding(Struct, forbid_unknown_fields=True):
    turns: int = 1


class Drifts(Struct):
    drift: list[Drift]


class Receipts(Struct):
    receipts: list[Receipt]
    total: int


async def list_sessions(call: Call) -> SessionPage:
    """List the profile's sessions, the most recently changed first. With `q`, those whose ID or title has it."""
    offset, limit = query_number(call, "offset", 0, FURTHEST) or 0, query_number(call, "limit", 0, LONGEST_PAGE)
    end = offset + (PAGE if limit is None else limit)
    page = await (_matching if call.query.get("q") else _listed)(call, end + 1, _cursor(call))
    listed = page.items[offset:end]
    following = f"{listed[-1].updated!r}:{listed[-1].id}" if listed and len(page.items) > end else None
    return SessionPage(listed, page.total, following)


async def open_session(call: Call, body: NewSession) -> OpenedSession:
    """Create or resume a session. With no ID, a random one is made."""
    agent, tools = await call.agent(body.agent), None if body.tools is None else read_tools(body.tools)
    session = await call.runtime.session(
        body.id, profile=call.profile.name, instructions=body.instructions, agent=agent
    )
    if tools is not None:
        await call.system.sessions((call.profile, session.id)).ask(Open(Setup(tools=tools), create=False))
    return OpenedSession(session.id, session.profile)


async def delete_session(call: Call) -> None:
    """Erase a session, interrupting its turn. What it wrote to memory stays."""
    await call.session.delete()


async def get_history(call: Call) -> History:
    """Read the conversation, or a page of it. It has the summarised turns, and not the rewound ones."""
    span = _span(call)
    page = await call.system.read(call.profile, call.session.id, lambda store, key: store.history(key, *span))
    return History(page.items, page.total)


async def fork_session(call: Call, body: NewFork) -> OpenedSession:
    """Copy the conversation, without its last `drop_turns` turns, to a new session that reads the same cache."""
    copy = await call.session.fork(body.id, drop_turns=body.drop_turns)
    return OpenedSession(copy.id, copy.profile)


async def rewind_session(call: Call, body: Rewinding) -> Rebuilt:
    """Drop the last turns, and go on from the context as it was before them."""
    return call.shown(await call.session.rewind(body.turns))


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
    """List the session's requests to the model, or a page of them."""
    span = _span(call)
    page = await call.system.read(call.profile, call.session.id, lambda store, key: store.requests(key, *span))
    return Receipts([call.shown(request.receipt) for request in page.items], page.total)


async def _listed(call: Call, limit: int, after: tuple[float, str] | None) -> Page[SessionInfo]:
    return await call.system.peers.stores.sessions(call.profile.key, limit, after)


async def _matching(call: Call, limit: int, after: tuple[float, str] | None) -> Page[SessionInfo]:
    """Find the sessions whose ID or title has `q`.

    No index holds IDs or titles, since erasure could not clear it. So this reads on until it has enough.
    """
    wanted, found = _folded(call.query["q"]), list[SessionInfo]()
    while True:
        page = await _listed(call, SEARCH_STEP, after)
        found += [info for info in page.items if wanted in _folded(info.id) or wanted in _folded(info.title)]
        if len(found) >= limit or len(page.items) < SEARCH_STEP:
            return Page(found[:limit], page.total)
        after = page.items[-1].updated, page.items[-1].id


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _span(call: Call) -> tuple[int, int | None]:
    return query_number(call, "offset", -FURTHEST, FURTHEST) or 0, query_number(call, "limit", 0, LONGEST_PAGE)


def query_number(call: Call, name: str, least: int, most: int) -> int | None:
    if (text := call.query.get(name)) is None:
        return None
    digits = text.removeprefix("-")
    if not digits.isdecimal() or len(digits) > len(str(most)) or not least <= int(text) <= most:
        raise invalid(f"{name} must be a whole number from {least:,} to {most:,}", name)
    return int(text)


def _cursor(call: Call) -> tuple[float, str] | None:
    if (text := call.query.get("after")) is None:
        return None
    time, _, session_id = text.partition(":")
    with suppress(ValueError):
        if session_id and math.isfinite(updated := float(time)):
            return updated, session_id
    raise invalid("after must be the `next` of an earlier page", "after")


SESSION = "/v1/sessions/{session_id}"
PAGED = ("profile", "limit", "offset")
OPERATIONS = (
    Operation("GET", "/v1/sessions", list_sessions, query=(*PAGED, "after", "q")),
    Operation("POST", "/v1/sessions", open_session),
    Operation("DELETE", SESSION, delete_session),
    Operation("GET", f"{SESSION}/history", get_history, query=PAGED),
    Operation("POST", f"{SESSION}/fork", fork_session),
    Operation("POST", f"{SESSION}/rewind", rewind_session),
    Operation("POST", f"{SESSION}/compress", compress_session),
    Operation("POST", f"{SESSION}/refresh", refresh_session),
    Operation("GET", f"{SESSION}/drift", get_drift),
    Operation("GET", f"{SESSION}/receipts", get_receipts, query=PAGED),
)
