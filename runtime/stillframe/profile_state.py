"""One runtime's knowledge of what other processes can change about a profile: its saved settings and its epoch.

A plain turn of a stored session does not ask for it. The check of the session's lease also reads the profile's count
of changes, and only when that has moved is the rest read.
"""

from collections.abc import Callable
from weakref import WeakValueDictionary

import anyio

from stillframe_actors.ports.store import Dump, Head
from stillframe_actors.values.context import Frame
from stillframe_actors.values.snapshot import Snapshot
from stillframe_actors.values.text import digest
from stillframe_actors.values.transcript import Injection

from .config.loader import Overlay
from .store import states
from .store.sql import SqlStore
from .store.states import Config, Stored

_EMPTIED = Injection("summary", "forget", "[The conversation before this point was erased at the user's request.]")


class ProfileStates:
    def __init__(self, ram: SqlStore, durable: SqlStore | None) -> None:
        self.ram, self.store = ram, durable or ram
        self.epochs: dict[str, int] = {}  # those above 0, which the sessions in RAM have been brought up to
        self._in_use: WeakValueDictionary[str, ProfileState] = WeakValueDictionary()
        self.store.on_changes = self._hear

    def __getitem__(self, key: str) -> "ProfileState":
        return self._in_use.get(name := digest(key)) or self._in_use.setdefault(name, ProfileState(self, key))

    def _hear(self, profile_digest: str, changes: int) -> None:
        if state := self._in_use.get(profile_digest):
            state.heard = max(state.heard, changes)


class ProfileState:
    def __init__(self, states: ProfileStates, key: str) -> None:
        self._key, self._store, self._ram, self._epochs = key, states.store, states.ram, states.epochs
        self._known: Stored | None = None
        self._changing = anyio.Lock(fast_acquire=True)
        self.heard = 0  # the highest count of changes that a check of a lease has seen
        self.saved: Overlay | None = None

    @property
    def config(self) -> Config:
        return self._known.config if self._known else {}

    @property
    def epoch(self) -> int:
        return self._epochs.get(self._key, 0)

    @property
    def behind(self) -> bool:
        return self._known is None or self.heard > self._known.changes

    async def look(self) -> int:
        if self._known is None or self._store is not self._ram:  # no other process can change a store in RAM
            stored = await self._store.profile_state(self._key)
            if self._known is None or stored.changes > self._known.changes:
                async with self._changing:
                    await self._adopt(stored)
        return self.epoch

    async def save_config(self, change: Callable[[Config], Config]) -> None:
        async with self._changing:
            with anyio.CancelScope(shield=True):
                await self._adopt(await self._store.change(self._key, states.save_config, self._key, change))

    async def raise_epoch(self, erasing: bool) -> None:
        """End the work that is under way on the profile. The caller then sees to this runtime's sessions in RAM."""
        async with self._changing:
            with anyio.CancelScope(shield=True):
                if self._store is not self._ram:
                    await self._ram.change(self._key, states.raise_epoch, self._key, erasing)
                await self._adopt(await self._store.change(self._key, states.raise_epoch, self._key, erasing), own=1)

    async def _adopt(self, stored: Stored, own: int = 0) -> None:
        """Take in a newer state. `own` is how often this runtime has just raised the epoch itself."""
        if self._known and stored.changes <= self._known.changes:
            return
        if stored.epoch > self.epoch + own:
            with anyio.CancelScope(shield=True):
                await (self._ram.erase(self._key) if stored.erased > self.epoch else self._empty_ram_sessions())
        if stored.config != self.config:
            self.saved = Overlay("the saved configuration", stored.config) if stored.config else None
        if stored.epoch:
            self._epochs[self._key] = stored.epoch
        self._known = stored

    async def _empty_ram_sessions(self) -> None:
        """Another process has forgotten some words. They are stored nowhere, so all that could hold them must go."""
        for key in await self._ram.keys(self._key):
            if old := await self._ram.dump(key):
                blank = Snapshot(old.snapshots[old.frames[-1].digest].model, (), "", "", "", {})
                frame = Frame(0, blank.digest, old.updated, "start", lead=(_EMPTIED,), forgotten=0)
                await self._ram.erase(key.profile, key.id)
                emptied = Dump(old.created, old.updated, old.setup, Head(), [frame], {blank.digest: blank}, [])
                if not old.setup.transient and not old.setup.root:
                    await self._ram.create(key, emptied)
