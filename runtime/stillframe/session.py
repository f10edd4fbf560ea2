"""`Session`: a handle on one conversation. It is only an address, so it is cheap to keep or to drop."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Self

import anyio

from stillframe_actors.kernel import Promise
from stillframe_actors.messages import Cancel, CheckDrift, Compress, Delete, Refresh, Send
from stillframe_actors.ports.profile import Profile
from stillframe_actors.reentry import check_reentry
from stillframe_actors.values.drift import Drift
from stillframe_actors.values.events import Event, ReasoningDelta, Rebuilt, Reply, TextDelta
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.transcript import Image, Message, as_history

from . import arguments
from .system import System

BACKLOG = 256


class Session:
    def __init__(self, system: System, profile: Profile, session_id: str) -> None:
        self._system, self._profile, self._id = system, profile, session_id
        self._actor = system.sessions((profile, session_id))

    def __repr__(self) -> str:
        return f"Session(id={self.id!r}, profile={self.profile!r})"

    @property
    def id(self) -> str:
        return self._id

    @property
    def profile(self) -> str | None:
        return self._profile.name

    async def send(
        self, text: str, *, images: Iterable[Image] = (), deps: object = None, turn_id: str | None = None
    ) -> Reply:
        """Take a turn, after any that are already waiting. The reply has been committed when this returns.

        `deps` reaches this turn's tools and hooks, and is never stored or sent. Sending again with the same
        `turn_id` returns that turn instead of taking another. Cancelling the call cancels the turn.
        """
        return await self._actor.ask(self._turn(text, images, deps, turn_id, None))

    @asynccontextmanager
    async def stream(
        self, text: str, *, images: Iterable[Image] = (), deps: object = None, turn_id: str | None = None
    ) -> AsyncIterator[AsyncIterator[Event]]:
        """Like `send`, as events that end with `TurnFinished` or an error. Leaving early cancels the turn."""
        feed = _Feed()
        turn = await self._actor.post(self._turn(text, images, deps, turn_id, feed.put))
        try:
            yield feed.of(turn)
        finally:
            await turn.abandon()

    def _turn(
        self,
        text: str,
        images: Iterable[Image],
        deps: object,
        turn_id: str | None,
        emit: Callable[[Event], None] | None,
    ) -> Send:
        message = arguments.user_message(text, images, self._system.peers.limits.message_chars)
        turn_id = None if turn_id is None else arguments.identifier(turn_id, "turn_id")
        return Send(message, deps, turn_id, emit, check_reentry(self._profile, self._id, "send"))

    async def cancel(self) -> bool:
        """Interrupt the running turn, whose `send` then returns an interrupted reply. False if none was running."""
        return await self._actor.ask(Cancel())

    async def drift(self) -> list[Drift]:
        """Each source that differs from the snapshot, with a diff."""
        return await self._actor.ask(CheckDrift())

    async def compress(self) -> Rebuilt:
        """Summarise what can be, then rebuild the snapshot. Even a short session is rebuilt."""
        check_reentry(self._profile, self._id, "compress")
        return await self._system.peers.compressor.ask(Compress(self._profile, self._id))

    async def refresh(self) -> Rebuilt:
        """Rebuild the snapshot without summarising."""
        check_reentry(self._profile, self._id, "refresh")
        return await self._system.peers.compressor.ask(Refresh(self._profile, self._id))

    async def history(self) -> list[Message]:
        """The whole conversation, summarised turns included, without the text that Stillframe injected."""
        return list(as_history((await self._system.dump(self._profile, self._id)).messages))

    async def receipts(self) -> list[Receipt]:
        """One for each request to the model, summaries, reviews and retries included."""
        return [request.receipt for request in (await self._system.dump(self._profile, self._id)).requests]

    async def delete(self) -> None:
        """Erase the session, interrupting its running and waiting turns. What it wrote to memory stays."""
        check_reentry(self._profile, self._id, "delete")
        await self._actor.ask(Delete())


class _Feed:
    """Holds a turn's events for their reader. The turn never waits: a slow reader gets its text in larger pieces."""

    _turn: Promise[Reply]

    def __init__(self) -> None:
        self._events: deque[Event] = deque()
        self._arrival: anyio.Event | None = None

    def of(self, turn: Promise[Reply]) -> Self:
        self._turn, turn.on_done = turn, self._wake
        return self

    def put(self, event: Event) -> None:
        if len(self._events) >= BACKLOG and isinstance(event, TextDelta | ReasoningDelta):
            last = self._events[-1]
            if isinstance(last, type(event)) and len(last.text) < 4096:
                self._events.pop()
                event = type(event)(last.text + event.text)
        self._events.append(event)
        self._wake()

    def _wake(self) -> None:
        if self._arrival:
            self._arrival.set()
            self._arrival = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._turn.done:
                await self._turn.wait()  # raises the turn's error, if it had one
                raise StopAsyncIteration
            self._arrival = anyio.Event()
            await self._arrival.wait()
        return self._events.popleft()
