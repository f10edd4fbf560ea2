"""The session store: one writer thread with group commit, and readers that never wait for it."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
from msgspec.structs import replace

from stillframe_actors.kernel import Batcher, Workers
from stillframe_actors.ports.store import (
    Commit,
    Dump,
    Lease,
    LoggedRequest,
    Resumed,
    SearchHit,
    SessionInfo,
    SessionKey,
    Setup,
    TurnRecord,
)
from stillframe_actors.values.errors import StoreError
from stillframe_actors.values.snapshot import Snapshot

from . import queries
from .engine import Engine, Mode, Sql
from .search import Search

P = ParamSpec("P")
T = TypeVar("T")

READERS = 3
CLOSE_SECONDS = 60

# A change other than a commit, with the session that it touches.
_Change = tuple[Lease | SessionKey, Callable[[Sql], Any]]


class SqlStore:
    def __init__(self, engine: Engine, share: Callable[[Snapshot], Snapshot]) -> None:
        self._engine, self._share, self._durable = engine, share, engine.durable
        self._writer = Workers("store-writer", 1)
        self._readers = Workers("store-reader", READERS) if engine.durable else self._writer
        self._writes: Batcher[Commit | _Change, Any] = Batcher(self._writer, self._write_all)
        self._checks: Batcher[Lease, bool] = Batcher(self._readers, self._check_all)
        self._erasures: Batcher[list[int], int] = Batcher(self._writer, self._erase_all)
        self._unscrubbed = False
        self._search = Search(partial(self._read, "statement"))

    async def open(self) -> None:
        """Refuse now a database that cannot be used. One that does not exist yet is made by the first write."""
        await self._read("statement", lambda sql: None)

    async def close(self) -> None:
        await self._search.close()
        await self._writer.close(CLOSE_SECONDS)
        await self._readers.close(CLOSE_SECONDS)
        self._engine.close()

    async def create(self, key: SessionKey, dump: Dump) -> Lease | None:
        return await self._write(key, queries.create, key, dump, self._durable)

    async def claim(self, key: SessionKey) -> Resumed | None:
        if await self.setup(key) is None:
            return None
        return self._shared(await self._write(key, queries.claim, key, self._durable))

    async def holds(self, lease: Lease) -> bool:
        return await self._checks.submit(lease)

    async def commit(self, commit: Commit) -> bool:
        return bool(await self._writes.submit(commit))

    async def log(self, lease: Lease, requests: Sequence[LoggedRequest]) -> None:
        if requests:
            await self._write(lease, queries.log, lease, requests)

    async def setup(self, key: SessionKey) -> Setup | None:
        return await self._read("statement", queries.setup, key)

    async def peek(self, key: SessionKey) -> Resumed | None:
        return self._shared(await self._read("snapshot", queries.resume, key, self._durable))

    async def turn(self, lease: Lease, turn_id: str) -> TurnRecord | None:
        return await self._read("statement", queries.turn, lease, turn_id)

    async def dump(self, key: SessionKey) -> Dump | None:
        return await self._read("snapshot", queries.dump, key)

    async def sessions(self, profile: str) -> list[SessionInfo]:
        return await self._read("statement", queries.sessions, profile, self._durable) or []

    async def keys(self) -> list[SessionKey]:
        return await self._read("statement", queries.keys) or []

    async def search(self, profile: str, query: str, limit: int) -> list[SearchHit]:
        return await self._search.find(profile, query, limit)

    async def erase(self, profile: str, session_id: str | None = None) -> int:
        erased, more = 0, True
        while more:
            rows = await self._read("statement", queries.to_erase, profile, session_id) or []
            if rows or self._unscrubbed:
                erased += await self._erasures.submit(rows)
            more = len(rows) == queries.SESSIONS_PER_ERASURE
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
        result: T = await self._writes.submit((target, lambda sql: query(sql, *args, **kwargs)))
        return result

    def _write_all(self, batch: list[Commit | _Change]) -> list[Any]:
        """One transaction, and so one fsync, for everything that is waiting."""
        commits = [item for item in batch if isinstance(item, Commit)]

        def write(sql: Sql) -> list[Any]:
            if len(batch) > 1:
                queries.lock(sql, [item.lease if isinstance(item, Commit) else item[0] for item in batch])
            landed = iter(queries.commit_all(sql, commits) if commits else ())
            return [next(landed) if isinstance(item, Commit) else self._outcome(item[1], sql) for item in batch]

        try:
            return self._engine.run("write", write)
        except UnicodeEncodeError as error:  # it was all rolled back, so only the write that holds the text need fail
            if len(batch) == 1:
                raise StoreError(f"{self._engine.name} cannot hold text that is not valid Unicode: {error}") from error
        return list(map(self._write_alone, batch))

    def _write_alone(self, item: Commit | _Change) -> object:
        try:
            return self._write_all([item])[0]
        except StoreError as error:
            return error

    def _check_all(self, leases: list[Lease]) -> list[bool]:
        return self._engine.run("statement", lambda sql: queries.holding(sql, leases))

    def _erase_all(self, batch: list[list[int]]) -> list[int]:
        rows, erased = list(chain.from_iterable(batch)), set()
        for first in range(0, len(rows), queries.ROWS_PER_STATEMENT):
            some = rows[first : first + queries.ROWS_PER_STATEMENT]
            erased |= self._engine.run("write", partial(queries.erase, rows=some))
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
