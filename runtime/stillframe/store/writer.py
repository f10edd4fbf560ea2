"""The store's one writing thread, which commits all that is waiting in one transaction."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import anyio
import msgspec

from stillframe_actors.kernel import Batcher, Promise, Workers
from stillframe_actors.ports.store import Commit, Lease, SessionKey
from stillframe_actors.values.errors import StoreError
from stillframe_actors.values.transcript import StoredMessage, attached_bytes, weigh

from . import leases, ram_limit, writes
from .engine import Engine, Sql, decoding
from .leases import Mark
from .ledger import SqlLedger
from .rows import ROWS_PER_STATEMENT

LARGE_BYTES = 512 * 1024
SCRUB_SECONDS = 30
GATHER_SECONDS = 0.004  # under load, for more writes to share a commit


class Other(msgspec.Struct, frozen=True):
    """A write other than a commit or a mark, with the sessions that it touches."""

    targets: Sequence[Lease | SessionKey]
    write: Callable[[Sql], Any]
    adds: bool = False  # it adds messages
    synced: bool = True


Write = Commit | Mark | Other


class Writer:
    def __init__(self, engine: Engine, thread: Workers, ledger: SqlLedger) -> None:
        self._engine, self._ledger = engine, ledger
        self._writes: Batcher[Write, Any] = Batcher(thread, self._write_all, GATHER_SECONDS if engine.durable else 0)
        self._erasures: Batcher[list[int], int] = Batcher(thread, self._erase_all)
        self._large = anyio.Lock()
        self.unscrubbed = False  # the database's files may hold text that was erased

    def post(self, write: Write) -> Promise[Any]:
        return self._writes.post(write)

    def hurry(self) -> None:
        """Start the writes that are waiting for company."""
        self._writes.start()

    async def submit(self, write: Write, carrying: Iterable[StoredMessage] = ()) -> Any:
        """Wait until it is committed. Large writes go one at a time, so that no small one waits for more than one."""
        if sum([attached_bytes(message) + 4 * weigh(message) for message in carrying]) < LARGE_BYTES:
            return await self._writes.submit(write)
        async with self._large:
            return await self._writes.submit(write)

    async def erase(self, rows: list[int]) -> int:
        """Delete sessions and scrub the files. If a reader holds up the scrub, other writes go on between the tries."""
        erased, deadline, pause = await self._erasures.submit(rows), anyio.current_time() + SCRUB_SECONDS, 0.01
        while self.unscrubbed:
            if anyio.current_time() > deadline:
                raise StoreError(f"{self._engine.name}-wal may still hold deleted text: another process is reading it")
            await anyio.sleep(pause := min(pause * 2, 0.5))
            await self._erasures.submit([])
        return erased

    def _write_all(self, batch: list[Write]) -> list[Any]:
        if self._engine.durable or not self._engine.run("statement", ram_limit.is_full):
            return self._commit(batch)
        return [self._commit_alone(item) if self._may_fill(item) else ram_limit.refusal() for item in batch]

    def _may_fill(self, item: Write) -> bool:
        adds = item.adds if isinstance(item, Other) else isinstance(item, Commit) and bool(item.change.messages)
        return not adds or self._engine.run("statement", partial(ram_limit.holds_little, target=_targets(item)[0]))

    def _commit(self, batch: list[Write]) -> list[Any]:
        """Write these in one transaction, and so with one fsync, if any of them needs that."""
        commits = [item for item in batch if isinstance(item, Commit)]
        marks = [item for item in batch if isinstance(item, Mark)]
        synced = bool(commits) or any(isinstance(item, Other) and item.synced for item in batch)
        entries = self._ledger.waiting() if synced else []

        def write(sql: Sql) -> list[Any]:
            if len(targets := [each for item in batch for each in _targets(item)]) > 1:
                writes.lock(sql, targets)
            if entries:
                self._ledger.write(sql, entries)
            shown = iter(leases.mark_all(sql, marks) if marks else ())  # first: a turn's commit may end its own mark
            landed = iter(writes.commit_all(sql, commits) if commits else ())
            return [
                self._outcome(item, sql)
                if isinstance(item, Other)
                else next(landed if isinstance(item, Commit) else shown)
                for item in batch
            ]

        try:
            outcomes = self._engine.run("write" if synced else "unsynced write", write)
        except UnicodeEncodeError as error:  # it was all rolled back, so only the write that holds the text need fail
            if len(batch) == 1:
                raise StoreError(f"{self._engine.name} cannot hold text that is not valid Unicode: {error}") from error
            return list(map(self._commit_alone, batch))
        self._ledger.written(entries)
        return outcomes

    def _commit_alone(self, item: Write) -> object:
        try:
            return self._commit([item])[0]
        except StoreError as error:
            return error

    def _outcome(self, item: Other, sql: Sql) -> object:
        """A damaged record fails its own session, not the others in the batch."""
        try:
            return decoding(self._engine, item.write, sql)
        except StoreError as error:
            return error

    def _erase_all(self, batch: list[list[int]]) -> list[int]:
        rows, erased = list(chain.from_iterable(batch)), set()
        for first in range(0, len(rows), ROWS_PER_STATEMENT):
            erased |= self._engine.run("write", partial(writes.erase, rows=rows[first : first + ROWS_PER_STATEMENT]))
        self.unscrubbed = True  # so that deleting again finishes a scrub that failed
        self.unscrubbed = not self._engine.scrub()
        return [len(erased.intersection(wanted)) for wanted in batch]


def _targets(item: Write) -> Sequence[Lease | SessionKey]:
    return item.targets if isinstance(item, Other) else [item.lease]
