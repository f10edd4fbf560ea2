"""The session actor: routes each message to a child task. A turn itself is in turn.py."""

from functools import partial
from typing import Any, assert_never

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from .. import drift
from ..context import Context, Frame
from ..errors import SupersededError, UsageError
from ..events import Rebuilt, Reply
from ..kernel import Actor, Promise
from ..kernel.promise import WIND_DOWN_SECONDS
from ..messages import (
    Assemble,
    Cancel,
    CheckDrift,
    Compare,
    Delete,
    Inspect,
    Open,
    Rebuild,
    Review,
    Send,
    SessionMessage,
    View,
)
from ..peers import Peers
from ..profile import Profile
from ..storage import Dump, Head, Setup
from .custody import Custody, Owned
from .line import Line
from .review import Reviewer
from .turn import Backoff, Turn


class SessionActor(Actor[SessionMessage]):
    def __init__(self, peers: Peers, profile: Profile, session_id: str) -> None:
        self._peers = peers
        self._custody = Custody(peers, profile, session_id)
        self._line = Line(peers.limits.queued_turns)
        self._reviewer = Reviewer(self._custody)
        self._backoff = Backoff()

    def receive(self, message: SessionMessage, reply: Promise[Any]) -> None:
        match message:
            case Send():
                self.spawn(reply, self._line.serve, self._line.join(), partial(self._take_turn, message))
            case Open():
                self.spawn(reply, self._open, message)
            case Cancel():
                self.spawn(reply, self._wind_down, [place.interrupt() for place in self._line.places[:1]])
            case CheckDrift():
                self.spawn(reply, self._check_drift)
            case Inspect():
                self.spawn(reply, self._inspect, message)
            case Review():
                self.spawn(reply, self._review, message.view)
            case Rebuild():
                self.spawn(reply, self._rebuild, message)
            case Delete():
                self.spawn(reply, self._delete, [place.interrupt() for place in self._line.places])
            case _:
                assert_never(message)

    async def _take_turn(self, send: Send, scope: anyio.CancelScope) -> Reply:
        turn = Turn(self._custody, send, self._backoff, self._reviewer.take_news())
        reply = await turn.run(scope)
        if (view := turn.due_for_review()) and not scope.cancel_called:  # the session may be about to be deleted
            self.spawn(Promise(), self._review, view)
        return reply

    async def _review(self, view: View) -> None:
        """The hooks run apart from the review, since `compress()` waits for that and a hook may call it."""
        if saved := await self._reviewer.review(view):
            self.spawn(Promise(), self._reviewer.announce, saved)

    async def _wind_down(self, interrupted: list[anyio.Event]) -> bool:
        with anyio.move_on_after(WIND_DOWN_SECONDS):
            for left in interrupted:
                await left.wait()
        return bool(interrupted)

    async def _open(self, message: Open) -> None:
        stored = await self._stored_setup()
        if stored is None and message.create:
            if await self._create(message):
                return
            stored = await self._stored_setup()  # someone else made it meanwhile
        if stored is None:
            raise self._custody.not_found()
        given = message.setup
        setup = replace(
            stored,
            cwd=stored.cwd if given.cwd is None else given.cwd,
            instructions=stored.instructions if given.instructions is None else given.instructions,
        )
        if setup != stored:
            if message.from_own_turn:
                raise UsageError("a tool or hook cannot change its own session's cwd or instructions during the turn")
            async with self._custody.gate:
                settings = await self._custody.profile.settings()
                await self._custody.commit(await self._own(settings.persist), setup=setup)

    async def _own(self, may_store: bool) -> Owned:
        owned = await self._custody.own()
        return await self._custody.leave_disk(owned) if owned.lease.durable and not may_store else owned

    async def _stored_setup(self) -> Setup | None:
        if owned := await self._custody.still_owned():
            return owned.setup
        for store in self._peers.stores.all:
            if setup := await store.setup(self._custody.key):
                return setup
        return None

    async def _create(self, message: Open) -> bool:
        custody, setup, history = self._custody, message.setup, list(message.history)
        snapshot, sources = await self._peers.assembler(custody.profile).ask(Assemble(setup))
        persist = sources.settings.persist and not setup.transient
        now = self._peers.clock.now()
        frame = Frame(0, snapshot.digest, now, "start")
        dump = Dump(now, now, setup, Head(), [frame], {snapshot.digest: snapshot}, history)
        await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.CancelScope(shield=True):  # or it could land after the profile's deletion had stopped this actor
            if persist:
                await custody.profile.create()
            lease = await self._peers.stores.choose(persist).create(custody.key, dump)
        if lease and not custody.gate.locked():
            custody.owned = Owned(lease, setup, dump.head, Context(snapshot, frame, history))
        return lease is not None

    async def _check_drift(self) -> list[drift.Drift]:
        custody = self._custody
        for store in self._peers.stores.all:
            if stored := await store.peek(custody.key):
                compare = Compare(stored.setup, stored.snapshot, exact=True)
                sources = await self._peers.assembler(custody.profile).ask(compare)
                return drift.describe(stored.snapshot.sources, sources.texts, stored.context().told)
        raise custody.not_found()

    async def _inspect(self, message: Inspect) -> View:
        custody = self._custody
        owned = await custody.still_owned()  # without the gate, so that a summary can start beside a running turn
        if owned is None or (owned.lease.durable and not message.may_store):
            async with custody.gate:
                owned = await self._own(message.may_store)
        return owned.view()

    async def _rebuild(self, message: Rebuild) -> Rebuilt | None:
        """The one place where a snapshot is replaced. Turns since the plan are after the cut, so they are kept."""
        async with self._custody.gate:
            owned = self._custody.owned
            if not owned or (owned.lease, owned.context.frame.generation) != (message.lease, message.base_generation):
                return None
            old, frame = owned.context.frame, _next_frame(owned.context, message, self._peers.clock.now())
            try:
                await self._custody.commit(owned, rebuild=(frame, message.snapshot))
            except SupersededError:
                return None
        seconds = self._peers.clock.now() - message.began
        return Rebuilt(frame.generation, frame.trigger, frame.changed, frame.cut - old.cut, seconds)

    async def _delete(self, interrupted: list[anyio.Event]) -> None:
        self._reviewer.cancel()
        await self._wind_down(interrupted)
        async with self._custody.gate:
            self._custody.owned = None
            with anyio.CancelScope(shield=True):
                for store in self._peers.stores.all:
                    await store.erase(self._custody.key.profile, self._custody.key.id)


def _next_frame(context: Context, rebuild: Rebuild, now: float) -> Frame:
    old, snapshot = context.frame, rebuild.snapshot
    generation = old.generation + 1
    if (snapshot.digest, rebuild.cut, rebuild.lead) == (old.digest, old.cut, old.lead) and not context.told:
        # Nothing changed, so the kept messages stay as they were sent and the provider's cache stays warm.
        return replace(old, generation=generation, at=now, trigger=rebuild.trigger, changed=())
    changed = drift.changed_sources(context.snapshot.sources, snapshot.sources)
    return Frame(
        generation, snapshot.digest, now, rebuild.trigger, changed, rebuild.cut, rebuild.lead, context.end, generation
    )
