"""`Session`: a handle on one conversation. It is only an address, so it is cheap to keep or to drop."""

import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar, overload

import anyio.lowlevel
from msgspec.structs import replace

from stillframe_actors.feed import Events, Feed
from stillframe_actors.kernel import Promise
from stillframe_actors.messages import (
    Cancel,
    CheckDrift,
    Compare,
    Compress,
    Decision,
    Delete,
    Fork,
    Refresh,
    Rewind,
    Send,
    Watch,
)
from stillframe_actors.ports.profile import Profile
from stillframe_actors.reentry import check_reentry
from stillframe_actors.values.drift import Drift
from stillframe_actors.values.events import PendingCall, Rebuilt, Reply
from stillframe_actors.values.files import check_readable
from stillframe_actors.values.position import Ticket, correction_ticket, decision_ticket
from stillframe_actors.values.rebuilds import next_model
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.transcript import File, Image, Message, StoredMessage, UserMessage, message_digest

from . import arguments
from .system import System
from .tools.decisions import OMITTED, read_decision

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")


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

    @overload
    async def send(
        self,
        text: str,
        *,
        images: Iterable[Image] = ...,
        files: Iterable[File] = ...,
        output: "TypeForm[T]",
        deps: object = ...,
        turn_id: str | None = ...,
    ) -> Reply[T]: ...

    @overload
    async def send(
        self,
        text: str,
        *,
        images: Iterable[Image] = ...,
        files: Iterable[File] = ...,
        output: object = ...,
        deps: object = ...,
        turn_id: str | None = ...,
    ) -> Reply: ...

    async def send(
        self,
        text: str,
        *,
        images: Iterable[Image] = (),
        files: Iterable[File] = (),
        output: object = None,
        deps: object = None,
        turn_id: str | None = None,
    ) -> Reply:
        """Take a turn, after any that are already waiting. The reply has been committed when this returns.

        With a type as `output`, `reply.output` is an instance of it, or OutputError is raised.
        `deps` reaches this turn's tools and hooks, and is never stored or sent. Sending again with the same
        `turn_id` returns that turn instead of taking another. Cancelling the call cancels the turn.
        """
        return await self._take(self._turn("send", self._message(text, images, files), deps, turn_id, output))

    @asynccontextmanager
    async def stream(
        self,
        text: str,
        *,
        images: Iterable[Image] = (),
        files: Iterable[File] = (),
        output: object = None,
        deps: object = None,
        turn_id: str | None = None,
    ) -> AsyncIterator[Events]:
        """Like `send`, as events that end with `TurnFinished` or an error. Leaving early cancels the turn."""
        message = self._message(text, images, files)
        turn, events = await start_turn(self, message, deps, turn_id, streamed=True, output=output)
        try:
            yield events
        finally:
            await turn.abandon()

    async def steer(
        self, text: str, *, images: Iterable[Image] = (), files: Iterable[File] = (), deps: object = None
    ) -> Reply:
        """Add a message to the running turn, in any process, and return that turn's reply.

        It joins after the turn's next tool results or its current message. With no turn running, or if that turn ends
        before it can join, this is `send`, and only then is `deps` used.
        """
        message = self._message(text, images, files)
        await self._check_correction(message)
        return await self._take(self._turn("steer", message, deps))

    @asynccontextmanager
    async def watch(self, turn_id: str | None = None, *, after: str | None = None) -> AsyncIterator[Events]:
        """Give the events of the running turn from its start, or else of the next turn. Leaving cancels nothing.

        With `turn_id`, they are those of that turn, running or ended. A turn in another process gives what it has
        committed. `after` is the `last_id` of an earlier reader, and skips what that has read; where that cannot be
        done, the first event is `Reset`.
        """
        turn_id = None if turn_id is None else arguments.identifier(turn_id, "turn_id")
        after = None if after is None else arguments.identifier(after, "after")
        feed = Feed()
        try:
            await self._actor.ask(Watch(turn_id, after, feed))
            yield Events(feed, after)
        finally:
            feed.end()

    async def pending(self) -> list[PendingCall]:
        """The tool calls that wait for `resolve`, oldest first."""
        standing = await self._system.read(self._profile, self._id, lambda store, key: store.standing(key))
        return standing.position.pending

    async def resolve(
        self,
        call_id: str,
        *,
        allow: bool | None = None,
        reason: str = "",
        result: object = OMITTED,
        deps: object = None,
    ) -> Reply:
        """Answer a waiting call, from any process, and return the reply of the turn that goes on.

        Give `allow=True` to run it, `allow=False` and a `reason` to refuse it, or the `result` of an external tool.
        The call runs once: the same answer again returns the same reply, and another raises TurnConflictError.
        """
        return await self._take(self._turn("resolve", read_decision(call_id, allow, reason, result), deps))

    def _message(self, text: str, images: Iterable[Image], files: Iterable[File]) -> UserMessage:
        return arguments.user_message(text, images, self._system.peers.limits.message_chars, files)

    async def _check_correction(self, message: UserMessage) -> None:
        """Refuse a PDF that the model cannot read. Once it had joined the running turn, that would fail with it."""
        if message.pdfs:
            stored = await self._system.read(self._profile, self._id, lambda store, key: store.peek(key))
            sources = await self._system.assemblers(self._profile).ask(Compare(stored.setup, stored.snapshot))
            check_readable(message, next_model(stored.context(), sources.settings))

    async def _take(self, send: Send) -> Reply:
        return await (await self._post(send)).wait()

    async def _post(self, send: Send) -> Promise[Reply]:
        """Queue a turn. A burst starts a few in each pass of the event loop, and profiles take turns at that.

        Thousands of turns that moved in step would make each pass last seconds. A place is held for the pass after the
        turn is queued, so a turn outside a burst is not delayed. Every turn begins with a look at its files, and while
        that thread is behind it waits here, where it has few objects for the garbage collector to walk.
        """
        await self._system.starts.enter(self._profile.key)
        try:
            await self._system.source_cache.lookups.caught_up()
            answer = await self._actor.post(send)
            send.feed.end_with(answer)  # also if the turn is refused before it starts
            try:
                await anyio.lowlevel.checkpoint()
                return answer
            except anyio.get_cancelled_exc_class() as error:
                cancelled = error
        finally:
            self._system.starts.leave()
        await answer.abandon()
        raise cancelled

    def _turn(
        self,
        method: str,
        given: UserMessage | Decision,
        deps: object,
        turn_id: str | None = None,
        output: object = None,
        streamed: bool = False,
    ) -> Send:
        ticket, wanted = None, None if output is None else self._system.outputs.given(output)
        if wanted and isinstance(given, UserMessage):
            given = replace(given, injected=(wanted.asked,))
        if isinstance(given, Decision):
            ticket = decision_ticket(given)
        elif method == "steer":
            ticket = correction_ticket()
        elif turn_id is not None:
            ticket = Ticket(arguments.identifier(turn_id, "turn_id"), message_digest(given))
        callers = check_reentry(self._profile, self._id, method)
        return Send(given, deps, ticket, Feed(), streamed, callers, steer=method == "steer", output=wanted)

    async def fork(self, id: str | None = None, *, drop_turns: int = 0) -> "Session":
        """Copy the conversation, without its last `drop_turns` turns, to a new session that reads the same cache.

        With no ID, a random one is made. A turn that is still running is left out, and is not counted.
        """
        session_id = new_id(id)
        await self._actor.ask(Fork(session_id, arguments.count(drop_turns, "drop_turns", least=0)))
        return Session(self._system, self._profile, session_id)

    async def rewind(self, turns: int = 1) -> Rebuilt:
        """Drop the last turns, and go on from the context as it was before them. What their tools did stays done."""
        check_reentry(self._profile, self._id, "rewind")
        rewind = Rewind(self._profile, self._id, arguments.count(turns, "turns", least=1))
        return await self._system.peers.compressor.ask(rewind)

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

    async def history(self, *, offset: int = 0, limit: int | None = None) -> list[Message]:
        """The conversation, summarised turns included, without rewound turns or the text that Stillframe injected.

        `offset` and `limit` give a page of it. A negative offset counts from the end.
        """
        span = arguments.span(offset, limit)
        return (await self._system.read(self._profile, self._id, lambda store, key: store.history(key, *span))).items

    async def receipts(self, *, offset: int = 0, limit: int | None = None) -> list[Receipt]:
        """One for each request to the model, summaries, reviews and retries included. It is paged as `history` is."""
        span = arguments.span(offset, limit)
        page = await self._system.read(self._profile, self._id, lambda store, key: store.requests(key, *span))
        return [request.receipt for request in page.items]

    async def delete(self) -> None:
        """Erase the session, interrupting its running and waiting turns. What it wrote to memory stays."""
        check_reentry(self._profile, self._id, "delete")
        await self._actor.ask(Delete())


def new_id(given: str | None) -> str:
    """A checked session ID, or a random one."""
    return secrets.token_hex(8) if given is None else arguments.identifier(given, "the session ID")


async def start_turn(
    session: Session,
    given: UserMessage | Decision,
    deps: object,
    turn_id: str | None,
    streamed: bool,
    method: str = "send",
    output: object = None,
    following: tuple[StoredMessage, ...] = (),
    bookmark: Ticket | None = None,
) -> tuple[Promise[Reply], Events]:
    """Queue a turn, and give its answer and its events. Abandoning the answer cancels the turn.

    `output` is a type, or a `JsonSchema` from a client of the server.
    """
    if method == "steer" and isinstance(given, UserMessage):
        await session._check_correction(given)
    send = session._turn(method, given, deps, turn_id, output, streamed)
    if following or bookmark:
        send = replace(send, following=following, bookmark=bookmark)
    return await session._post(send), Events(send.feed)
