"""The session store: one writer thread with group commit, and readers that never wait for it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio
import msgspec
from msgspec.structs import replace

from stillframe_actors.kernel import Batcher, Promise, Workers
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
from stillframe_actors.values.errors import StoreError
from stillframe_actors.values.snapshot import Snapshot
from stillframe_actors.values.transcript import Message

from . import leases, reads, states, writes
from .engine import Engine, Mode, Sql
from .leases import Mark
from .ledger import SqlLedger
from .rows import ROWS_PER_STATEMENT
from .search import Search

P = ParamSpec("P")
T = TypeVar("T")

READERS = 3
CLOSE_SECONDS = 60


class _Other(msgspec.Struct, frozen=True):
    """A write other than a commit or a mark, with the sessions that it touches."""

    targets: Sequence[Lease | SessionKey]
    write: Callable[[Sql], Any]


_Write = Commit | Mark | _Other


class SqlStore:
    def __init__(self, engine: Engine, share: Callable[[Snapshot], Snapshot]) -> None:
        self._engine, self._share, self._durable = engine, share, engine.durable
        self._writer = Workers("store-writer", 1)
        self._readers = Workers("store-reader", READERS) if engine.durable else self._writer
        self._writes: Batcher[_Write, Any] = Batcher(self._writer, self._write_all)
        self._checks: Batcher[Lease, tuple[str, int] | None] = Batcher(self._readers, self._check_all)
        self._looks: Batcher[str, states.Stored] = Batcher(self._readers, self._look_at_all)
        self.on_changes: Callable[[str, int], None] | None = None  # is told a profile's digest and count of changes
        self._erasures: Batcher[list[int], int] = Batcher(self._writer, self._erase_all)
        self._running: dict[Lease, str] = {}  # the label of each turn that this store shows as running
        self._turn_began: anyio.Event | None = None
        self._unscrubbed = False
        self._search = Search(partial(self._read, "statement"))
        self.ledger = SqlLedger(self._read, lambda write: self._writes.post(_Other((), write)), engine.durable)

    @property
    def in_use(self) -> bool:
        """Whether anything was ever stored. For a file, this blocks."""
        return self._engine.exists()

    async def open(self) -> None:
        """Refuse now a database that cannot be used. One that does not exist yet is made by the first write."""
        self.ledger.exists = bool(await self._read("statement", lambda sql: True))

    async def close(self) -> None:
        self.ledger.write_soon()
        await self._search.close()
        await self._writer.close(CLOSE_SECONDS)
        await self._readers.close(CLOSE_SECONDS)
        self._engine.close()

    async def renew_leases(self) -> None:
        """Keep showing this runtime's running turns as alive, until cancelled."""
        while True:
            if not self._running:
                self._turn_began = anyio.Event()
                await self._turn_began.wait()
            await anyio.sleep(leases.RENEW_SECONDS)
            if running := list(self._running):
                with suppress(StoreError):  # the turns themselves report an outage
                    for lost in await self._writes.submit(_Other(running, partial(leases.renew, leases=running))):
                        self._running.pop(lost, None)

    async def create(self, key: SessionKey, dump: Dump) -> Lease | None:
        return await self._write(key, writes.create, key, dump, self._durable)

    async def claim(self, key: SessionKey, label: str | None = None, unless_running: bool = False) -> Resumed | None:
        if await self.setup(key) is None:
            return None
        resumed = await self._write(key, leases.claim, key, label, unless_running, self._durable)
        if resumed and label is not None and self._durable:
            self._keep_alive(resumed.lease, label)
        return self._shared(resumed)

    async def holds(self, lease: Lease) -> bool:
        if (profile := await self._checks.submit(lease)) and self.on_changes:
            self.on_changes(*profile)
        return profile is not None

    async def intact(self, lease: Lease) -> bool:
        return bool(await self._read("statement", states.intact, lease))

    async def profile_state(self, profile: str) -> states.Stored:
        if not self._durable and not self._engine.exists():  # known without a thread
            return states.Stored()
        return await self._looks.submit(profile)

    async def query(self, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Run statements in one consistent read. None if there is no database yet."""
        return await self._read("snapshot", query, *args, **kwargs)

    async def change(
        self, profile: str, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run statements on one profile as part of the next commit."""
        return await self._write(SessionKey(profile, ""), query, *args, **kwargs)

    async def scrub(self, profile: str) -> None:
        """Remove what is left of a profile's overwritten records, in the database's files and the search index."""
        self._search.drop(profile)
        await self._erasures.submit([])

    def show_running(self, lease: Lease, label: str) -> Promise[bool]:
        if self._durable and self._running.get(lease) != label:  # no other process can see a session in RAM
            self._keep_alive(lease, label)
            return self._writes.post(Mark(lease, label))
        shown: Promise[bool] = Promise()
        shown.resolve(True)
        return shown

    def show_idle(self, lease: Lease) -> None:
        if self._running.pop(lease, None) is not None:
            self._writes.post(Mark(lease, None))

    def _keep_alive(self, lease: Lease, label: str) -> None:
        self._running[lease] = label
        if self._turn_began:
            self._turn_began.set()
            self._turn_began = None

    async def commit(self, commit: Commit) -> bool:
        landed = bool(await self._writes.submit(commit))
        if landed and commit.change.ends_turn:
            self._running.pop(commit.lease, None)
        return landed

    async def log(self, lease: Lease, requests: Sequence[LoggedRequest]) -> None:
        if requests:
            await self._write(lease, writes.log, lease, requests)

    async def correct(self, lease: Lease, correction: Correction, most: int) -> bool:
        return await self._write(lease, leases.correct, lease, correction, most)

    async def corrections(self, lease: Lease) -> list[Correction]:
        return await self._read("statement", leases.corrections, lease) or []

    async def setup(self, key: SessionKey) -> Setup | None:
        return await self._read("statement", reads.setup, key)

    async def peek(self, key: SessionKey) -> Resumed | None:
        return self._shared(await self._read("snapshot", reads.resume, key, self._durable))

    async def standing(self, key: SessionKey, ticket_id: str | None = None) -> Standing | None:
        return await self._read("statement", leases.standing, key, ticket_id, self._durable)

    async def messages(self, lease: Lease, first: int, past: int, latest: int | None = None) -> Numbered:
        return await self._read("statement", reads.messages, lease, first, past, latest) or []

    async def frame(self, lease: Lease, generation: int) -> tuple[Frame, Snapshot] | None:
        found = await self._read("statement", reads.frame, lease, generation)
        return found and (found[0], self._share(found[1]))

    async def history(self, key: SessionKey, offset: int, limit: int | None) -> Page[Message] | None:
        return await self._read("snapshot", reads.history, key, offset, limit)

    async def requests(self, key: SessionKey, offset: int, limit: int | None) -> Page[LoggedRequest] | None:
        return await self._read("snapshot", reads.requests, key, offset, limit)

    async def dump(self, key: SessionKey) -> Dump | None:
        return await self._read("snapshot", reads.dump, key)

    async def sessions(self, profile: str, limit: int | None, after: tuple[float, str] | None) -> Page[SessionInfo]:
        return await self._read("snapshot", reads.sessions, profile, limit, after, self._durable) or Page([], 0)

    async def keys(self, profile: str | None = None) -> list[SessionKey]:
        return await self._read("statement", reads.keys, profile) or []

    async def search(self, profile: str, query: str, limit: int) -> list[SearchHit]:
        return await self._search.find(profile, query, limit)

    async def erase(self, profile: str, session_id: str | None = None) -> int:
        erased, more = 0, True
        await self.ledger.settle()
        if session_id is None and await self.ledger.anonymise(profile):
            self._unscrubbed = True
        while more:
            rows = await self._read("statement", writes.to_erase, profile, session_id) or []
            if rows or self._unscrubbed:
                erased += await self._erasures.submit(rows)
            more = len(rows) == writes.SESSIONS_PER_ERASURE
        return erased

    def _shared(self, resumed: Resumed | None) -> Resumed | None:
        return resumed and replace(resumed, snapshot=self._share(resumed.snapshot))

    async def _read(
        self, mode: Mode, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T | None:
        """None if there is no database yet."""

        def read() -> T | None:
            if not self._engine.exists():
                return None
            return self._engine.run(mode, partial(self._decoding, lambda sql: query(sql, *args, **kwargs)))

        if not self._durable and not self._engine.exists():  # known without a thread
            return None
        return await self._readers.run(read)

    async def _write(
        self, target: Lease | SessionKey, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        result: T = await self._writes.submit(_Other([target], lambda sql: query(sql, *args, **kwargs)))
        return result

    def _write_all(self, batch: list[_Write]) -> list[Any]:
        """Write everything that is waiting in one transaction, and so with one fsync. Marks alone need none."""
        commits = [item for item in batch if isinstance(item, Commit)]
        marks = [item for item in batch if isinstance(item, Mark)]
        synced = len(marks) < len(batch)
        entries = self.ledger.waiting() if synced else []

        def write(sql: Sql) -> list[Any]:
            targets = [each for item in batch for each in (item.targets if isinstance(item, _Other) else [item.lease])]
            if len(targets) > 1:
                writes.lock(sql, targets)
            if entries:
                self.ledger.write(sql, entries)
            shown = iter(leases.mark_all(sql, marks) if marks else ())  # first: a turn's commit may end its own mark
            landed = iter(writes.commit_all(sql, commits) if commits else ())
            return [
                self._outcome(item.write, sql)
                if isinstance(item, _Other)
                else next(landed if isinstance(item, Commit) else shown)
                for item in batch
            ]

        try:
            outcomes = self._engine.run("write" if synced else "unsynced write", write)
        except UnicodeEncodeError as error:  # it was all rolled back, so only the write that holds the text need fail
            if len(batch) == 1:
                raise StoreError(f"{self._engine.name} cannot hold text that is not valid Unicode: {error}") from error
            return list(map(self._write_alone, batch))
        self.ledger.written(entries)
        return outcomes

    def _write_alone(self, item: _Write) -> object:
        try:
            return self._write_all([item])[0]
        except StoreError as error:
            return error

    def _check_all(self, batch: list[Lease]) -> list[tuple[str, int] | None]:
        return self._engine.run("statement", lambda sql: leases.holding(sql, batch))

    def _look_at_all(self, batch: list[str]) -> list[states.Stored]:
        if not self._engine.exists():
            return [states.Stored()] * len(batch)
        return self._engine.run("statement", partial(self._decoding, lambda sql: states.read_all(sql, batch)))

    def _erase_all(self, batch: list[list[int]]) -> list[int]:
        rows, erased = list(chain.from_iterable(batch)), set()
        for first in range(0, len(rows), ROWS_PER_STATEMENT):
            some = rows[first : first + ROWS_PER_STATEMENT]
            erased |= self._engine.run("write", partial(writes.erase, rows=some))
        self._unscrubbed = True  # so that deleting again finishes a scrub that failed
        self._engine.scrub()
        self._unscrubbed = False
        return [len(erased.intersection(wanted)) for wanted in batch]

    def _decoding(self, query: Callable[[Sql], T], sql: Sql) -> T:
        try:
            return query(sql)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StoreError(f"{self._engine.name} holds a damaged record: {error}") from error

    def _outcome(self, write: Callable[[Sql], object], sql: Sql) -> object:
        """A damaged record fails its own session, not the others in the batch."""
        try:
            return self._decoding(write, sql)
        except StoreError as error:
            return error
