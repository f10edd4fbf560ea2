"""The session actor: routes each message to a child task. A turn itself is in turn.py."""

from functools import partial
from typing import Any, assert_never

import anyio
import anyio.lowlevel
from msgspec.structs import replace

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
from ..ports.profile import Profile
from ..ports.store import Dump, Head, Setup
from ..values import drift
from ..values.context import Context, Frame
from ..values.errors import SupersededError, UsageError
from ..values.events import Rebuilt, Reply
from .ownership import Owned, Ownership
from .queue import TurnQueue
from .review import Reviewer
from .turn import Backoff, Turn


class SessionActor(Actor[SessionMessage]):
    def __init__(self, peers: Peers, profile: Profile, session_id: str) -> None:
        self._peers = peers
        self._ownership = Ownership(peers, profile, session_id)
        self._queue = TurnQueue(peers.limits.queued_turns)
        self._reviewer = Reviewer(self._ownership)
        self._backoff = Backoff()

    def receive(self, message: SessionMessage, reply: Promise[Any]) -> None:
        match message:
            case Send():
                self.spawn(reply, self._queue.serve, self._queue.join(), partial(self._take_turn, message))
            case Open():
                self.spawn(reply, self._open, message)
            case Cancel():
                self.spawn(reply, self._wind_down, [place.interrupt() for place in self._queue.places[:1]])
            case CheckDrift():
                self.spawn(reply, self._check_drift)
            case Inspect():
                self.spawn(reply, self._inspect, message)
            case Review():
                self.spawn(reply, self._review, message.view)
            case Rebuild():
                self.spawn(reply, self._rebuild, message)
            case Delete():
                self.spawn(reply, self._delete, [place.interrupt() for place in self._queue.places])
            case _:
                assert_never(message)

    async def _take_turn(self, send: Send, scope: anyio.CancelScope) -> Reply:
        turn = Turn(self._ownership, send, self._backoff, self._reviewer.take_news())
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
            raise self._ownership.not_found()
        given = message.setup
        setup = replace(
            stored,
            cwd=stored.cwd if given.cwd is None else given.cwd,
            instructions=stored.instructions if given.instructions is None else given.instructions,
        )
        if setup != stored:
            if message.from_own_turn:
                raise UsageError("a tool or hook cannot change its own session's cwd or instructions during the turn")
            async with self._ownership.gate:
                settings = await self._ownership.profile.settings()
                await self._ownership.commit(await self._own(settings.persist), setup=setup)

    async def _own(self, may_store: bool) -> Owned:
        owned = await self._ownership.own()
        return await self._ownership.leave_disk(owned) if owned.lease.durable and not may_store else owned

    async def _stored_setup(self) -> Setup | None:
        if owned := await self._ownership.still_owned():
            return owned.setup
        for store in self._peers.stores.all:
            if setup := await store.setup(self._ownership.key):
                return setup
        return None

    async def _create(self, message: Open) -> bool:
        ownership, setup, history = self._ownership, message.setup, list(message.history)
        snapshot, sources = await self._peers.assembler(ownership.profile).ask(Assemble(setup))
        persist = sources.settings.persist and not setup.transient
        now = self._peers.clock.now()
        frame = Frame(0, snapshot.digest, now, "start")
        dump = Dump(now, now, setup, Head(), [frame], {snapshot.digest: snapshot}, history)
        await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.CancelScope(shield=True):  # or it could land after the profile's deletion had stopped this actor
            if persist:
                await ownership.profile.create()
            lease = await self._peers.stores.choose(persist).create(ownership.key, dump)
        if lease and not ownership.gate.locked():
            ownership.owned = Owned(lease, setup, dump.head, Context(snapshot, frame, history))
        return lease is not None

    async def _check_drift(self) -> list[drift.Drift]:
        ownership = self._ownership
        for store in self._peers.stores.all:
            if stored := await store.peek(ownership.key):
                compare = Compare(stored.setup, stored.snapshot, exact=True)
                sources = await self._peers.assembler(ownership.profile).ask(compare)
                return drift.describe(stored.snapshot.sources, sources.texts, stored.context().told)
        raise ownership.not_found()

    async def _inspect(self, message: Inspect) -> View:
        ownership = self._ownership
        owned = await ownership.still_owned()  # without the gate, so that a summary can start beside a running turn
        if owned is None or (owned.lease.durable and not message.may_store):
            async with ownership.gate:
                owned = await self._own(message.may_store)
        return owned.view()

    async def _rebuild(self, message: Rebuild) -> Rebuilt | None:
        """The one place where a snapshot is replaced. Turns since the plan are after the cut, so they are kept."""
        async with self._ownership.gate:
            owned = self._ownership.owned
            if not owned or (owned.lease, owned.context.frame.generation) != (message.lease, message.base_generation):
                return None
            old, frame = owned.context.frame, _next_frame(owned.context, message, self._peers.clock.now())
            try:
                await self._ownership.commit(owned, rebuild=(frame, message.snapshot))
            except SupersededError:
                return None
        seconds = self._peers.clock.now() - message.began
        return Rebuilt(frame.generation, frame.trigger, frame.changed, frame.cut - old.cut, seconds)

    async def _delete(self, interrupted: list[anyio.Event]) -> None:
        self._reviewer.cancel()
        await self._wind_down(interrupted)
        async with self._ownership.gate:
            self._ownership.owned = None
            with anyio.CancelScope(shield=True):
                for store in self._peers.stores.all:
                    await store.erase(self._ownership.key.profile, self._ownership.key.id)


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
