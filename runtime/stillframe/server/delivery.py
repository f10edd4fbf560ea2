"""Taking a turn for an HTTP client, which may be slow or gone.

The turn never waits for the client: its events pile up in its feed, and all that are ready leave in one write. The
status line waits for the first of them, so a turn that fails at once gets a real error status. A second task
watches the connection, and keeps the only timer.
"""

import secrets
from typing import Protocol

import anyio
from starlette.types import Message, Send

from stillframe_actors import messages
from stillframe_actors.feed import Events
from stillframe_actors.ports.store import Setup
from stillframe_actors.values.errors import SessionNotFoundError
from stillframe_actors.values.events import Event, Reply
from stillframe_actors.values.transcript import StoredMessage, UserMessage

from ..session import Session, start_turn
from .call import Call
from .problems import ErrorDetail, explain
from .spans import TurnTrace

KEEP_ALIVE_SECONDS = 5.0
STALL_TICKS = 6  # a write that has waited through this many keep-alives has no reader
STATELESS = "stateless:"  # starts the ID of a session that lasts for one request

_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class Encoder(Protocol):
    """How a route words a turn."""

    def whole(self, reply: Reply) -> bytes: ...

    def event(self, event: Event) -> bytes:
        """Empty for an event that the route leaves out."""

    def failure(self, detail: ErrorDetail) -> bytes: ...


class Delivery:
    def __init__(
        self,
        call: Call,
        encoder: Encoder,
        stream: bool,
        message: UserMessage,
        setup: Setup,
        *,
        session_id: str | None = None,
        turn_id: str | None = None,
        history: tuple[StoredMessage, ...] = (),
    ) -> None:
        """With no `session_id`, the turn follows `history` in a session that is dropped afterwards."""
        self._call, self._encoder, self._stream, self._stateless = call, encoder, stream, session_id is None
        self._address = (call.profile, session_id or STATELESS + secrets.token_hex(16))
        self._open = messages.Open(setup, True, history)
        self._message, self._turn_id = message, turn_id
        self._trace: TurnTrace | None = None
        self._events: Events | None = None
        self._started = self._ending = self._keep_alive = self._gone = False
        self._writing: anyio.CancelScope | None = None
        self._ticks = 0  # since the last write began

    async def run(self, send: Send) -> None:
        """Raises the turn's error if the answer has not begun."""
        self._send, failure, call = send, None, self._call
        session_id = None if self._stateless else self._address[1]
        self._trace = await call.host.spans.turn(call.request.headers, call.profile, session_id)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, tasks.cancel_scope)
                try:
                    await self._take()
                except Exception as error:
                    failure = error
                    rest = self._ready()
                    if self._started:
                        problem = explain(error, call.grant.owner)
                        call.host.metrics.errors.labels(problem.detail.code).inc()
                        await self._write(rest + self._encoder.failure(problem.detail), more=False)
                tasks.cancel_scope.cancel()
        finally:
            if self._trace:
                self._trace.end(failure)
            if self._stateless:
                await self._drop_session()
        if failure and not self._started:
            raise failure

    async def _take(self) -> None:
        await self._call.host.pace()
        if self._open.setup == Setup():
            try:  # most sessions exist, and trying saves them a question to the store
                return await self._relay()
            except SessionNotFoundError:
                pass
        await self._call.system.sessions(self._address).ask(self._open)
        return await self._relay()

    async def _relay(self) -> None:
        session = Session(self._call.system, *self._address)
        turn, events = await start_turn(session, self._message, None, self._turn_id, self._stream)
        self._events = events
        try:
            while (self._stream or self._trace) and not turn.done:
                if data := self._ready() or (b": keep-alive\n\n" if self._keep_alive and self._stream else b""):
                    await self._write(data, more=True)
                elif events.ended():
                    break
                else:
                    await events.wait()
            reply = await turn.wait()
        finally:
            await turn.abandon()
        rest = self._ready()
        await self._write(rest if self._stream else self._encoder.whole(self._call.shown(reply)), more=False)

    def _ready(self) -> bytes:
        """Encode the events that have come since the last call, and show them to the trace."""
        if not self._events or not (self._stream or self._trace):
            return b""
        events = list(self._events.ready())
        if self._trace:
            for event in events:
                self._trace.note(event)
        return b"".join([self._encoder.event(self._call.shown(event)) for event in events]) if self._stream else b""

    async def _write(self, data: bytes, more: bool) -> None:
        self._keep_alive, self._ticks, self._ending = False, 0, not more
        if self._gone:
            return
        try:
            with anyio.CancelScope() as self._writing:
                if not self._started:
                    self._started = True
                    await self._send(self._head(len(data)))
                await self._send({"type": "http.response.body", "body": data, "more_body": more})
        except OSError:  # how some servers say that the client has left; `_watch` hears of it too
            self._gone = True
        self._writing = None

    def _head(self, length: int) -> Message:
        whole = [(b"content-type", b"application/json"), (b"content-length", b"%d" % length)]
        return {"type": "http.response.start", "status": 200, "headers": list(_STREAM) if self._stream else whole}

    async def _watch(self, work: anyio.CancelScope) -> None:
        while not (self._writing and self._ticks >= STALL_TICKS):
            with anyio.move_on_after(KEEP_ALIVE_SECONDS):
                if (await self._call.request.receive())["type"] == "http.disconnect":
                    if self._ending:  # Hypercorn says so within the last write, before it frees the connection
                        return
                    break
            self._ticks += 1
            self._keep_alive = True
            if self._events:
                self._events.wake()
        self._gone = True
        if self._turn_id is None:
            work.cancel()
        elif self._writing:  # a turn with an ID goes on, so that the client's retry gets all of it
            self._writing.cancel()

    async def _drop_session(self) -> None:
        """Not by `Delete`, which would also scrub the durable store, where this session never was."""
        system, (profile, session_id) = self._call.system, self._address
        with anyio.CancelScope(shield=True):
            await system.sessions.stop([self._address])
            await system.peers.stores.ram.erase(profile.key, session_id)
