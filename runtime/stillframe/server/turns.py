"""Taking, resuming and watching a turn for an HTTP client."""

import secrets
from collections.abc import Mapping

import anyio
from msgspec import Struct
from starlette.types import Send

from stillframe_actors.messages import Compare, Decision, Open
from stillframe_actors.ports.store import Setup
from stillframe_actors.values.errors import SessionNotFoundError, StillframeError
from stillframe_actors.values.position import Ticket
from stillframe_actors.values.snapshot import INSTRUCTIONS
from stillframe_actors.values.transcript import StoredMessage, UserMessage

from ..output import JsonSchema
from ..session import Session, start_turn
from .call import Call
from .delivery import Delivery, Encoder

STATELESS = "stateless:"  # starts the ID of a session that lasts for one request


class Work(Struct, frozen=True):
    """A turn that a route wants taken."""

    given: UserMessage | Decision
    setup: Setup  # as for `Runtime.session`
    session_id: str | None  # with None, the session is made for this request, and then dropped
    turn_id: str | None = None
    steer: bool = False
    output: JsonSchema | None = None
    after: str | None = None  # the ID of the last event that the client got from an earlier attempt with this `turn_id`
    history: tuple[StoredMessage, ...] = ()  # what a new session starts with
    earlier: tuple[Decision, ...] = ()  # answers to other waiting calls, which are given first
    following: tuple[StoredMessage, ...] = ()  # this and `bookmark` are as in `Send`
    bookmark: Ticket | None = None
    dropped: bool = False  # the session has an ID, and is dropped all the same
    follows_instructions: bool = False  # other instructions rebuild at once, and are not left as drift


class TurnDelivery(Delivery):
    def __init__(
        self, call: Call, encoder: Encoder, stream: bool, work: Work, headers: Mapping[str, str] | None = None
    ) -> None:
        self._method = "resolve" if isinstance(work.given, Decision) else "steer" if work.steer else "send"
        self._work, self._stateless = work, work.session_id is None or work.dropped
        can_be_found = not self._stateless and (work.turn_id is not None or self._method != "send")
        super().__init__(call, encoder, stream, outlives_client=can_be_found and not work.bookmark, headers=headers)
        self._address = (call.profile, work.session_id or STATELESS + secrets.token_hex(16))
        self._session = Session(call.system, *self._address)

    async def run(self, send: Send) -> None:
        call = self._call
        try:
            if self._work.after is None:  # the first attempt traces the turn
                session_id = None if self._stateless else self._address[1]
                self._trace = await call.host.spans.turn(call.request.headers, call.profile, session_id, self._agent)
            await super().run(send)
        finally:
            if self._stateless:
                await self._drop_session()

    async def _agent(self) -> str | None:
        """The agent that will take the turn, for its span. A failure to find it is left for the turn to meet."""
        if self._work.setup.agent is not None:
            return self._work.setup.agent
        try:
            return (await self._call.system.read(*self._address, lambda store, key: store.setup(key))).agent
        except StillframeError:
            return None

    async def _answer(self) -> None:
        work, system = self._work, self._call.system
        if work.setup == Setup():
            try:  # most sessions exist, and trying saves them a question to the store
                return await self._take()
            except SessionNotFoundError:
                pass
        await system.sessions(self._address).ask(Open(work.setup, self._method != "resolve", work.history))
        if work.follows_instructions and await self._instructions_are_stale():
            await self._session.refresh()
        for decision in work.earlier:
            turn, _ = await start_turn(self._session, decision, self._call.grant.deps, None, False, "resolve")
            await turn.wait()
        return await self._take()

    async def _instructions_are_stale(self) -> bool:
        system, profile = self._call.system, self._call.profile
        stored = await system.read(*self._address, lambda store, key: store.peek(key))
        sources = await system.assemblers(profile).ask(Compare(stored.setup, stored.snapshot))
        return sources.texts.get(INSTRUCTIONS) != stored.snapshot.sources.get(INSTRUCTIONS)

    async def _take(self) -> None:
        session, work, deps = self._session, self._work, self._call.grant.deps
        turn, events = await start_turn(
            session,
            work.given,
            deps,
            work.turn_id,
            self._stream,
            self._method,
            work.output,
            work.following,
            work.bookmark,
        )
        try:
            if work.after is None:
                await self._relay(events, lambda: turn.done)
            else:  # the retry runs the turn if nobody has, and either way the events are those of the one that did
                async with session.watch(work.turn_id, after=work.after) as events:
                    await self._relay(events, lambda: turn.error is not None)
            reply = await turn.wait()
        finally:
            await turn.abandon()
        rest = self._ready()
        await self._write(rest if self._stream else self._encoder.whole(self._call.shown(reply)), more=False)

    async def _drop_session(self) -> None:
        """Erase the session from RAM. `Delete` would also scrub the durable store, where it never was."""
        system, (profile, session_id) = self._call.system, self._address
        with anyio.CancelScope(shield=True):
            await system.sessions.stop([self._address])
            await system.peers.stores.ram.erase(profile.key, session_id)


class WatchDelivery(Delivery):
    def __init__(self, call: Call, encoder: Encoder, turn_id: str | None, after: str | None) -> None:
        super().__init__(call, encoder, stream=True, outlives_client=False)
        self._turn_id, self._after = turn_id, after

    async def _answer(self) -> None:
        async with self._call.session.watch(self._turn_id, after=self._after) as events:
            self._keep_alive = self._turn_id is None  # the next turn may be far off, so say at once that we listen
            await self._relay(events, lambda: False)
        if self._started:
            await self._write(b"", more=False)
        else:  # the client has had every event, and this status stops a browser from asking again
            self._ending = True
            await self._send({"type": "http.response.start", "status": 204, "headers": []})
            await self._send({"type": "http.response.body"})
