"""The session store: one writer with group commit, and readers that never wait for it."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from msgspec.structs import replace

from stillframe_actors.kernel import MixedBatcher, Promise, SharedWorkers, Workers
from stillframe_actors.ports.store import (
    Commit,
    Correction,
    Dump,
    Lease,
    LoggedRequest,
    Page,
    Resumed,
    SearchHit,
    SessionInfo,
    SessionKey,
    Setup,
    Standing,
)
from stillframe_actors.values.branching import Numbered
from stillframe_actors.values.context import Frame
from stillframe_actors.values.snapshot import Snapshot
from stillframe_actors.values.transcript import Message

from . import leases, reads, states, writes
from .engine import Engine, Mode, Sql, decoding
from .ledger import SqlLedger
from .running import RunningTurns
from .search import Search
from .writer import Other, Writer

P = ParamSpec("P")
T = TypeVar("T")

CHECKERS = 2
READERS = 2  # and as many again for profiles that have no read running
CLOSE_SECONDS = 60


class SqlStore:
    def __init__(self, engine: Engine, share: Callable[[Snapshot], Snapshot], lookups: MixedBatcher | None) -> None:
        self._engine, self._share, self._durable = engine, share, engine.durable
        self._writing = SharedWorkers("store-writer", 1, spare=0)
        # The store in RAM has one connection, and so one thread.
        self._checking = Workers("store-checker", CHECKERS) if engine.durable else self._writing
        self._reading = SharedWorkers("store-reader", READERS, READERS) if engine.durable else self._writing
        self._lookups = lookups or MixedBatcher(self._checking)
        self.on_changes: Callable[[str, int], None] | None = None  # is told a profile's digest and count of changes
        self._search = Search(lambda profile, *query: self._read(profile, "statement", *query))
        self.ledger: SqlLedger = SqlLedger(
            partial(self._read, None), lambda write: self._writer.post(Other((), write)), engine.durable
        )
        self._writer: Writer = Writer(engine, self._writing, self.ledger)
        self._running = RunningTurns(self._writer)

    @property
    def in_use(self) -> bool:
        """Whether anything was ever stored. For a file, this blocks."""
        return self._engine.exists()

    async def open(self) -> None:
        """Refuse now a database that cannot be used. One that does not exist yet is made by the first write."""
        self.ledger.exists = bool(await self._check(lambda sql: True))

    async def close(self) -> None:
        self.ledger.write_soon()
        self._writer.hurry()
        await self._search.close()
        for threads in (self._writing, self._checking, self._reading):
            await threads.close(CLOSE_SECONDS)
        self._engine.close()

    async def renew_leases(self) -> None:
        """Keep showing this runtime's running turns as alive, until cancelled."""
        await self._running.run()

    async def create(self, key: SessionKey, dump: Dump) -> Lease | None:
        creation = Other([key], partial(writes.create, key=key, dump=dump, durable=self._durable), adds=True)
        lease: Lease | None = await self._writer.submit(creation, dump.messages)
        return lease

    async def claim(self, key: SessionKey, label: str | None = None, unless_running: bool = False) -> Resumed | None:
        if await self.setup(key) is None:
            return None
        resumed = await self._write(key, leases.claim, key, label, unless_running, self._durable)
        if resumed and label is not None and self._durable:
            self._running.keep_alive(resumed.lease, label)
        return self._shared(resumed)

    async def holds(self, lease: Lease) -> bool:
        if (profile := await self._lookups.submit(self._check_all, lease)) and self.on_changes:
            self.on_changes(*profile)
        return profile is not None

    async def intact(self, lease: Lease) -> bool:
        return bool(await self._check(states.intact, lease))

    async def profile_state(self, profile: str) -> states.Stored:
        if not self._durable and not self._engine.exists():  # known without a thread
            return states.Stored()
        return await self._lookups.submit(self._look_at_all, profile)

    async def query(self, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Run statements in one consistent read. None if there is no database yet."""
        return await self._read(None, "snapshot", query, *args, **kwargs)

    async def change(
        self, profile: str, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run statements on one profile as part of the next commit."""
        return await self._write(SessionKey(profile, ""), query, *args, **kwargs)

    async def note(self, profile: str, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `change`, without waiting for the disk. A power cut before the next synced commit may undo it."""
        write = Other([SessionKey(profile, "")], lambda sql: query(sql, *args, **kwargs), synced=False)
        outcome: T = await self._writer.submit(write)
        return outcome

    async def scrub(self, profile: str) -> None:
        """Remove what is left of a profile's overwritten records, in the database's files and the search index."""
        self._search.drop(profile)
        await self._writer.erase([])

    def show_running(self, lease: Lease, label: str) -> Promise[bool]:
        if self._durable and not self._running.is_shown(lease, label):  # no other process can see a session in RAM
            return self._running.show(lease, label)
        shown: Promise[bool] = Promise()
        shown.resolve(True)
        return shown

    def show_soon(self, lease: Lease, label: str) -> None:
        if self._durable:
            self._running.show_soon(lease, label)

    def show_idle(self, lease: Lease) -> None:
        self._running.hide(lease)

    async def commit(self, commit: Commit) -> bool:
        self._running.before(commit)
        landed = bool(await self._writer.submit(commit, commit.change.messages))
        if landed:
            self._running.after(commit)
        return landed

    async def log(self, lease: Lease, requests: Sequence[LoggedRequest]) -> None:
        if requests:
            logging = Other([lease], partial(writes.log, lease=lease, requests=requests))
            await self._writer.submit(logging, requests[0].sent.extra)

    async def reserve(self, lease: Lease, ticket_id: str, reserved: bool) -> bool:
        return await self._write(lease, leases.reserve, lease, ticket_id, reserved)

    async def correct(self, lease: Lease, correction: Correction, most: int) -> bool:
        return await self._write(lease, leases.correct, lease, correction, most)

    async def corrections(self, lease: Lease) -> list[Correction]:
        return await self._check(leases.corrections, lease) or []

    async def setup(self, key: SessionKey) -> Setup | None:
        return await self._check(reads.setup, key)

    async def peek(self, key: SessionKey) -> Resumed | None:
        return self._shared(await self._read(key.profile, "snapshot", reads.resume, key, self._durable))

    async def standing(self, key: SessionKey, ticket_id: str | None = None) -> Standing | None:
        return await self._check(leases.standing, key, ticket_id, self._durable)

    async def messages(self, lease: Lease, first: int, past: int, latest: int | None = None) -> Numbered:
        return await self._read(lease, "statement", reads.messages, lease, first, past, latest) or []

    async def frame(self, lease: Lease, generation: int) -> tuple[Frame, Snapshot] | None:
        found = await self._read(lease, "statement", reads.frame, lease, generation)
        return found and (found[0], self._share(found[1]))

    async def history(self, key: SessionKey, offset: int, limit: int | None) -> Page[Message] | None:
        return await self._read(key.profile, "snapshot", reads.history, key, offset, limit)

    async def requests(self, key: SessionKey, offset: int, limit: int | None) -> Page[LoggedRequest] | None:
        return await self._read(key.profile, "snapshot", reads.requests, key, offset, limit)

    async def dump(self, key: SessionKey) -> Dump | None:
        return await self._read(key.profile, "snapshot", reads.dump, key)

    async def sessions(self, profile: str, limit: int | None, after: tuple[float, str] | None) -> Page[SessionInfo]:
        return await self._read(profile, "snapshot", reads.sessions, profile, limit, after, self._durable) or Page(
            [], 0
        )

    async def keys(self, profile: str | None = None) -> list[SessionKey]:
        return await self._read(profile, "statement", reads.keys, profile) or []

    async def search(self, profile: str, query: str, limit: int) -> list[SearchHit]:
        return await self._search.find(profile, query, limit)

    async def erase(self, profile: str, session_id: str | None = None) -> int:
        erased, more = 0, True
        await self.ledger.settle()
        if session_id is None and await self.ledger.anonymise(profile):
            self._writer.unscrubbed = True
        while more:
            rows = await self._check(writes.to_erase, profile, session_id) or []
            if rows or self._writer.unscrubbed:
                erased += await self._writer.erase(rows)
            more = len(rows) == writes.SESSIONS_PER_ERASURE
        return erased

    def _shared(self, resumed: Resumed | None) -> Resumed | None:
        return resumed and replace(resumed, snapshot=self._share(resumed.snapshot))

    async def _check(self, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Run a small read that a turn waits for, on threads that no large read can hold."""
        if not self._durable and not self._engine.exists():  # known without a thread
            return None
        return await self._checking.run(self._run_read, "statement", lambda sql: query(sql, *args, **kwargs))

    async def _read(
        self, owner: Hashable, mode: Mode, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T | None:
        """Run a read of any size when it is this owner's turn. The owner is the profile, where that is known."""
        if not self._durable and not self._engine.exists():
            return None
        return await self._reading.run_for(
            owner, partial(self._run_read, mode, lambda sql: query(sql, *args, **kwargs))
        )

    def _run_read(self, mode: Mode, query: Callable[[Sql], T]) -> T | None:
        """None if there is no database yet."""
        return self._engine.run(mode, partial(decoding, self._engine, query)) if self._engine.exists() else None

    async def _write(
        self, target: Lease | SessionKey, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        result: T = await self._writer.submit(Other([target], lambda sql: query(sql, *args, **kwargs)))
        return result

    def _check_all(self, batch: list[Lease]) -> list[tuple[str, int] | None]:
        return self._engine.run("statement", lambda sql: leases.holding(sql, batch))

    def _look_at_all(self, batch: list[str]) -> list[states.Stored]:
        if not self._engine.exists():
            return [states.Stored()] * len(batch)
        return self._engine.run("statement", partial(decoding, self._engine, lambda sql: states.read_all(sql, batch)))
