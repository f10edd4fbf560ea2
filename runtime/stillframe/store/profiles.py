"""What a home keeps in folders, as rows of the PostgreSQL database: the names of profiles, USER.md and MEMORY.md."""

from collections.abc import Callable
from dataclasses import dataclass

from stillframe_actors.kernel import Batcher, Workers
from stillframe_actors.ports.profile import MEMORY_FILES, MemoryHistory, Target
from stillframe_actors.values.errors import SourceError, StoreError
from stillframe_actors.values.memory_history import Author, erased_meanwhile

from . import states, versions
from .engine import Engine, Sql
from .rows import marks

WRITERS = 2
WRITE_SECONDS = 60

_ANY = "surrogatepass"  # any string can name a profile

Edit = Callable[[str], str | None]


class ProfileStore:
    """Every turn reads its profile's memory, so reads are batched, on a thread that waits for no writer."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._reader, self._writers = Workers("memory-reader", 1), Workers("memory-writer", WRITERS)
        self._reads: Batcher[tuple[str, Target], str] = Batcher(self._reader, self._read_all)

    async def close(self) -> None:
        await self._writers.close(WRITE_SECONDS)
        await self._reader.close(WRITE_SECONDS)

    async def read(self, profile: str, target: Target) -> str:
        try:
            return await self._reads.submit((profile, target))
        except StoreError as error:
            raise SourceError(f"{MEMORY_FILES[target]} cannot be read from {error}") from error

    async def update(self, profile: str, target: Target, edit: Edit, author: Author) -> None:
        def update(sql: Sql) -> None:
            [(body,)] = sql(  # makes the row if need be, locks it and reads it
                "INSERT INTO memories VALUES (?, ?, '') ON CONFLICT (profile, target) "
                "DO UPDATE SET content = memories.content RETURNING content",
                (profile, target),
            )
            if author.epoch not in (None, states.lock(sql, profile)):
                raise erased_meanwhile()
            if (text := edit(body.decode())) is not None:
                row = (text.encode(), profile, target)
                sql("UPDATE memories SET content = ? WHERE profile = ? AND target = ?", row)
                if author.recorded:
                    versions.record(sql, profile, target, body.decode(), text, author)

        await self._write(update)

    async def seed(self, profile: str, target: Target, text: str) -> bool:
        """Store this text unless the database has ever held one for the target, even one that was emptied since."""
        insert = "INSERT INTO memories VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        return bool(await self._write(lambda sql: sql(insert, (profile, target, text.encode()))))

    async def add_name(self, profile: str, name: str) -> None:
        """A profile's key can be a hash, which would not say whose sessions these are."""
        insert, row = "INSERT INTO profiles VALUES (?, ?) ON CONFLICT DO NOTHING", (profile, name.encode(errors=_ANY))
        await self._writers.run(self._engine.run, "statement", lambda sql: sql(insert, row))

    async def names(self) -> list[str]:
        rows = await self._writers.run(self._engine.run, "statement", lambda sql: sql("SELECT name FROM profiles", ()))
        return [name.decode(errors=_ANY) for (name,) in rows]

    async def erase(self, profile: str) -> None:
        def erase(sql: Sql) -> None:
            for table in ("memories", "profiles"):
                sql(f"DELETE FROM {table} WHERE profile = ?", (profile,))

        await self._write(erase)

    async def _write(self, work: Callable[[Sql], object]) -> object:
        return await self._writers.run(self._engine.run, "write", work, grace=WRITE_SECONDS)

    def _read_all(self, wanted: list[tuple[str, Target]]) -> list[str]:
        profiles = list({profile for profile, _ in wanted})
        select = f"SELECT profile, target, content FROM memories WHERE profile IN ({marks(profiles)})"
        rows = self._engine.run("statement", lambda sql: sql(select, profiles))
        texts = {(profile, target): body.decode() for profile, target, body in rows}
        return [texts.get(key, "") for key in wanted]


@dataclass(frozen=True)
class DatabaseMemory:
    """One profile's `MemoryBackend`."""

    store: ProfileStore
    profile: str
    history: MemoryHistory

    async def read(self, target: Target) -> str:
        return await self.store.read(self.profile, target)

    async def update(self, target: Target, edit: Edit, author: Author) -> None:
        await self.store.update(self.profile, target, edit, author)
