"""Owning a session: claiming it in the store, and committing to it.

The copy in RAM changes only after the store has, and is dropped whenever the two might differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from ..messages import View
from ..peers import Peers
from ..ports.profile import Profile
from ..ports.store import Commit, Head, Lease, LoggedRequest, Resumed, SessionKey, Setup, Store, TurnRecord
from ..values.context import Context, Frame
from ..values.errors import SessionNotFoundError, StoreError, SupersededError
from ..values.snapshot import Snapshot
from ..values.transcript import AssistantMessage, StoredMessage, ToolResult, ToolResults, ends_turn

UNKNOWN_OUTCOME = (
    "The process stopped while this call was running, so its outcome is unknown. "
    "It was not run again. Check its effects before you repeat it."
)


@dataclass(slots=True)
class Owned:
    lease: Lease
    setup: Setup
    head: Head
    context: Context

    def tokens(self, extra: int = 0) -> int:
        """The prompt's size: what the provider last reported, plus a corrected estimate of what came since."""
        weight, last = self.context.weight + extra, self.head.last
        if last is None or not last.input_tokens:
            return weight
        reported = last.input_tokens + (last.output_tokens or 0)
        scale = min(reported / max(last.weight, 1), 4)
        if last.generation >= self.context.frame.prefix_since:
            return reported + int((weight - last.weight) * max(scale, 1))
        return int(weight * scale)

    def view(self) -> View:
        return View(self.lease, self.setup, self.context.settled(), self.head.last, self.tokens())


class Ownership:
    __slots__ = ("gate", "key", "owned", "peers", "profile")

    def __init__(self, peers: Peers, profile: Profile, session_id: str) -> None:
        self.peers = peers
        self.profile = profile
        self.key = SessionKey(profile.key, session_id)
        self.owned: Owned | None = None
        # Held for every change. A turn holds it throughout, except while it waits for the compressor,
        # so a rebuild never meets an open request or tool call.
        self.gate = anyio.Lock(fast_acquire=True)

    def store(self, lease: Lease) -> Store:
        return self.peers.stores.choose(lease.durable)

    def not_found(self) -> SessionNotFoundError:
        return SessionNotFoundError.of(self.profile.name, self.key.id)

    async def still_owned(self) -> Owned | None:
        owned = self.owned
        return owned if owned and await self.store(owned.lease).holds(owned.lease) else None

    async def own(self) -> Owned:
        """With the gate held: check the epoch, and if it has moved, claim the session and reload it."""
        if owned := await self.still_owned():
            return owned
        self.owned = None
        for store in self.peers.stores.all:
            if resumed := await store.claim(self.key):
                return await self._adopt(resumed)
        raise self.not_found()

    async def _adopt(self, resumed: Resumed) -> Owned:
        owned = self.owned = Owned(resumed.lease, resumed.setup, resumed.head, resumed.context())
        if resumed.tail and not ends_turn(last := resumed.tail[-1]):  # its owner died or was superseded mid-turn
            calls = last.tool_calls if isinstance(last, AssistantMessage) else ()
            unknown = ToolResults(tuple(ToolResult(call.id, call.name, UNKNOWN_OUTCOME, True) for call in calls))
            await self.commit(owned, [*([unknown] if calls else []), AssistantMessage("", interrupted=True)])
        return owned

    async def confirm(self, owned: Owned) -> None:
        """Mid-turn, a reload would mix two histories, so losing the session is an error."""
        if await self.still_owned() is not owned:
            raise self._superseded(owned)

    async def leave_disk(self, owned: Owned) -> Owned:
        """Storing has been switched off: go on with a copy in RAM, and leave what is on disk as it is."""
        dump = await self.store(owned.lease).dump(self.key)
        if dump is None:
            raise self.not_found()
        self.owned = None
        with anyio.CancelScope(shield=True):  # or it could land after a deletion
            await self.peers.stores.ram.create(self.key, dump)
        return await self.own()

    async def commit(
        self,
        owned: Owned,
        messages: Sequence[StoredMessage] = (),
        *,
        head: Head | None = None,
        requests: Sequence[LoggedRequest] = (),
        turn: TurnRecord | None = None,
        setup: Setup | None = None,
        rebuild: tuple[Frame, Snapshot] | None = None,
    ) -> None:
        """Cannot be cancelled, so that the caller always knows what landed."""
        head = head or owned.head
        commit = Commit(
            owned.lease, self.peers.clock.now(), head, owned.context.end, messages, requests, turn, setup, rebuild
        )
        try:
            with anyio.CancelScope(shield=True):
                landed = await self.store(owned.lease).commit(commit)
        except StoreError:
            self.owned = None
            raise
        if not landed:
            raise self._superseded(owned)
        owned.head, owned.setup = head, setup or owned.setup
        for message in messages:
            owned.context.append(message)
        if rebuild:
            frame, snapshot = rebuild
            old = owned.context
            owned.context = Context(snapshot, frame, old.stored[frame.cut - old.frame.cut :])

    def _superseded(self, owned: Owned) -> SupersededError:
        if self.owned is owned:
            self.owned = None
        return SupersededError(f"another runtime took over or deleted session {self.key.id!r} during this turn")
