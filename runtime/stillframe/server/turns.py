"""Taking, resuming and watching a turn for an HTTP client."""

import secrets
from typing import Literal

import anyio
from starlette.types import Send

from stillframe_actors.messages import Decision, Open
from stillframe_actors.ports.store import Setup
from stillframe_actors.values.errors import SessionNotFoundError
from stillframe_actors.values.transcript import StoredMessage, UserMessage

from ..session import Session, start_turn
from .call import Call
from .delivery import Delivery, Encoder

STATELESS = "stateless:"  # starts the ID of a session that lasts for one request


class TurnDelivery(Delivery):
    def __init__(
        self,
        call: Call,
        encoder: Encoder,
        stream: bool,
        given: UserMessage | Decision,
        setup: Setup,
        *,
        session_id: str | None = None,
        turn_id: str | None = None,
        history: tuple[StoredMessage, ...] = (),
        method: Literal["send", "steer", "resolve"] = "send",
        after: str | None = None,
    ) -> None:
        """With no `session_id`, the turn follows `history` in a session that is dropped afterwards.

        `after` is the ID of the last event that the client got from an earlier attempt with this `turn_id`.
        """
        super().__init__(call, encoder, stream, outlives_client=turn_id is not None or method != "send")
        self._stateless = session_id is None
        self._address = (call.profile, session_id or STATELESS + secrets.token_hex(16))
        self._open = Open(setup, method != "resolve", history)
        self._given, self._turn_id, self._method, self._after = given, turn_id, method, after

    async def run(self, send: Send) -> None:
        call = self._call
        if self._after is None:  # the first attempt traces the turn
            session_id = None if self._stateless else self._address[1]
            self._trace = await call.host.spans.turn(call.request.headers, call.profile, session_id)
        try:
            await super().run(send)
        finally:
            if self._stateless:
                await self._drop_session()

    async def _answer(self) -> None:
        await self._call.host.pace()
        if self._open.setup == Setup():
            try:  # most sessions exist, and trying saves them a question to the store
                return await self._take()
            except SessionNotFoundError:
                pass
        await self._call.system.sessions(self._address).ask(self._open)
        return await self._take()

    async def _take(self) -> None:
        session = Session(self._call.system, *self._address)
        turn, events = await start_turn(
            session, self._given, self._call.grant.deps, self._turn_id, self._stream, self._method
        )
        try:
            if self._after is None:
                await self._relay(events, lambda: turn.done)
            else:  # the retry runs the turn if nobody has, and either way the events are those of the one that did
                async with session.watch(self._turn_id, after=self._after) as events:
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
