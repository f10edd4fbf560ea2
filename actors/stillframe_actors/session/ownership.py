"""Owning a session: claiming it in the store, and committing to it.

Child tasks call these methods, which do the I/O and then post the result to the mailbox. So the state in RAM changes
only after the store has, and it is dropped whenever the two might differ.
"""

from typing import Any, Protocol

import anyio
from msgspec.structs import replace

from ..kernel import Promise
from ..kernel.event_loop import cancel_scope
from ..peers import Peers
from ..ports.profile import Profile
from ..ports.store import Change, Commit, Lease, Resumed, SessionKey, Standing, Store
from ..values.context import Context
from ..values.errors import SessionNotFoundError, StoreError, SupersededError
from ..values.position import ACTIVE, UNKNOWN_OUTCOME, Position
from .reports import Changed, Lost, Report
from .state import State

_LEFT_DISK = "This call was not run here: storing was switched off, and the session went on in RAM."


class Mailbox(Protocol):
    """What a child task may know of its session actor."""

    @property
    def state(self) -> State | None: ...

    @property
    def renewed(self) -> float: ...

    def tell(self, message: Report) -> Promise[Any]: ...


class Ownership:
    """A session's address, and its child tasks' way to its store and its mailbox."""

    __slots__ = ("key", "mailbox", "peers", "profile")

    def __init__(self, peers: Peers, profile: Profile, session_id: str, mailbox: Mailbox) -> None:
        self.peers, self.profile, self.mailbox = peers, profile, mailbox
        self.key = SessionKey(profile.key, session_id)

    def store(self, lease: Lease) -> Store:
        return self.peers.stores.choose(lease.durable)

    def not_found(self) -> SessionNotFoundError:
        return SessionNotFoundError.of(self.profile.name, self.key.id)

    def superseded(self) -> SupersededError:
        return SupersededError(f"another runtime took over or deleted session {self.key.id!r} during this turn")

    async def standing(self, ticket_id: str | None = None) -> Standing:
        """Read what the session is doing, without claiming it."""
        if standing := await self.peers.stores.read(lambda store: store.standing(self.key, ticket_id)):
            return standing
        raise self.not_found()

    async def still_owned(self) -> State | None:
        """The state in RAM, if no other runtime has claimed the session since it was loaded."""
        known = self.mailbox.state
        if known and not known.lease.durable:  # no other process can take its lease, so an erasure shows only here
            await self.profile.look()
        if known is None or not await self.store(known.lease).holds(known.lease):
            return None
        state = self.mailbox.state  # a turn may have committed meanwhile
        return state if state and state.lease == known.lease else None

    async def own(self, may_store: bool = True) -> State:
        """Check the epoch, and if it has moved, claim the session and load it."""
        state = await self.still_owned() or await self.claim()
        if state is None:
            raise self.not_found()
        return await self.leave_disk(state) if state.lease.durable and not may_store else state

    async def claim(self, label: str | None = None, unless_running: bool = False) -> State | None:
        """Take the session from whoever has it. The arguments are those of `Store.claim`.

        It cannot be cancelled, so that a turn which it shows as running is always known to its caller.
        """
        await self.profile.look()
        if known := self.mailbox.state:
            self.mailbox.tell(Lost(known.lease))
        with anyio.CancelScope(shield=True):
            resumed = await self.peers.stores.read(lambda store: store.claim(self.key, label, unless_running))
            if resumed:
                return await self._adopt(resumed)
        return None

    async def _adopt(self, resumed: Resumed) -> State:
        state = State(resumed.lease, resumed.lease, resumed.setup, resumed.head, resumed.position, resumed.context())
        if state.position.stage in ACTIVE:  # its owner died or was superseded in mid-turn
            try:
                return await self.commit(state, _interruption(state, state.position))
            except BaseException:
                self.store(state.lease).show_idle(state.lease)
                raise
        self.mailbox.tell(Changed(state))
        return state

    async def leave_disk(self, state: State) -> State:
        """Go on with a copy in RAM, because storing has been switched off. What is on disk stays there.

        Calls that wait move with the session. The copy on disk refuses them, or they could run again after a restart.
        """
        disk = self.store(state.lease)
        dump = await disk.dump(self.key)
        if dump is None:
            raise self.not_found()
        if not await disk.holds(state.lease):
            raise self.superseded()
        with anyio.CancelScope(shield=True):  # or it could land after a deletion
            if state.position.waiting:
                await self.refuse_waiting(state, _LEFT_DISK)
            disk.show_idle(state.lease)
            self.mailbox.tell(Lost(state.lease))
            lease = await self.peers.stores.ram.create(self.key, dump)
        if lease is None:
            raise self.superseded()
        self.mailbox.tell(Changed(state := replace(state, lease=lease)))
        return state

    async def refuse_waiting(self, state: State, reason: str) -> State:
        """Give up every call that waits, and end the paused turn."""
        return await self.commit(state, _interruption(state, state.position.refuse_waiting(reason)))

    async def commit(self, state: State, change: Change, rebuilt: Context | None = None) -> State:
        """Write a change and return the state after it. Raises SupersededError if the lease no longer holds."""
        if after := await self.try_commit(state, change, rebuilt):
            return after
        self.mailbox.tell(Lost(state.lease))
        raise self.superseded()

    async def try_commit(self, state: State, change: Change, rebuilt: Context | None = None) -> State | None:
        """Like `commit`, but return None if refused. It cannot be cancelled, so the caller always knows what landed."""
        commit = Commit(state.lease, self.peers.clock.now(), state.context.end, change)
        try:
            with cancel_scope(shield=True):
                landed = await self.store(state.lease).commit(commit)
        except StoreError:
            self.mailbox.tell(Lost(state.lease))
            raise
        if not landed:
            return None
        self.mailbox.tell(Changed(state := state.after(change, rebuilt)))
        return state


def _interruption(state: State, position: Position) -> Change:
    """The change that ends a turn which will not go on in this store."""
    messages, position = position.interrupt(UNKNOWN_OUTCOME) if position.stage != "idle" else ((), position)
    return Change(head=state.head.then(messages), messages=messages, position=position)
