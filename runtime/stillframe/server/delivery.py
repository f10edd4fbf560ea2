"""Writing a turn's answer to an HTTP client, which may be slow or gone.

The turn never waits for the client: its events pile up in its feed, and all that are ready leave in one write. The
status line waits for the first of them, so a turn that fails at once gets a real error status. A second task
watches the connection, and keeps the only timer.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Protocol

import anyio
from starlette.types import Message, Send

from stillframe_actors.feed import Events
from stillframe_actors.values.events import Event, Reply

from .call import Call
from .problems import ErrorDetail, explain
from .spans import TurnTrace

KEEP_ALIVE_SECONDS = 5.0
STALL_TICKS = 6  # a write that has waited through this many keep-alives has no reader

_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class Encoder(Protocol):
    """How a route words a turn."""

    def whole(self, reply: Reply) -> bytes: ...

    def event(self, event: Event, event_id: str) -> bytes:
        """Encode an event. The result is empty for one that the route leaves out."""

    def failure(self, detail: ErrorDetail) -> bytes: ...


class Delivery(ABC):
    """One answer. With `outlives_client`, the work goes on after the client has left, for its retry to find."""

    def __init__(
        self,
        call: Call,
        encoder: Encoder,
        stream: bool,
        outlives_client: bool,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._headers = [(name.lower().encode(), value.encode()) for name, value in (headers or {}).items()]
        self._call, self._encoder, self._stream, self._outlives_client = call, encoder, stream, outlives_client
        self._trace: TurnTrace | None = None
        self._events: Events | None = None
        self._started = self._ending = self._keep_alive = self._gone = False
        self._writing: anyio.CancelScope | None = None
        self._ticks = 0  # since the last write began

    @abstractmethod
    async def _answer(self) -> None:
        """Do the work, and write the whole answer."""

    async def run(self, send: Send) -> None:
        """Answer the client. An error is raised if the answer has not begun, and otherwise ends the stream."""
        self._send, failure, call = send, None, self._call
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, tasks.cancel_scope)
                try:
                    await self._answer()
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
        if failure and not self._started:
            raise failure

    async def _relay(self, events: Events, over: Callable[[], bool]) -> None:
        """Write the events as they come, until they have ended or `over` says so. The rest is left for `_ready`."""
        self._events = events
        while (self._stream or self._trace) and not over():
            if data := self._ready() or (b": keep-alive\n\n" if self._keep_alive and self._stream else b""):
                await self._write(data, more=True)
            elif events.ended():
                break
            else:
                await events.wait()

    def _ready(self) -> bytes:
        """Encode the events that have come since the last call, and show them to the trace."""
        events, pieces = self._events, []
        if not events or not (self._stream or self._trace):
            return b""
        for event in events.ready():
            if self._trace:
                self._trace.note(event)
            if self._stream:
                pieces.append(self._encoder.event(self._call.shown(event), events.last_id))
        return b"".join(pieces)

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
        headers = [*(_STREAM if self._stream else whole), *self._headers]
        return {"type": "http.response.start", "status": 200, "headers": headers}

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
        if not self._outlives_client:
            work.cancel()
        elif self._writing:
            self._writing.cancel()
