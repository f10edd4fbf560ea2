"""Choosing and opening a runtime's stores."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from stillframe_actors.settings import Settings
from stillframe_actors.snapshot import Snapshot
from stillframe_actors.storage import Stores

from ..home import DATABASE
from .engine import Engine
from .sql import SqlStore
from .sqlite import SqliteEngine


@asynccontextmanager
async def open_stores(
    home: Path | None, root: Settings, share: Callable[[Snapshot], Snapshot]
) -> AsyncIterator[Stores]:
    async with AsyncExitStack() as stack:
        ram, durable = SqlStore(SqliteEngine(None), share), None
        stack.push_async_callback(ram.close)
        if engine := _engine(home, root.sessions.store):
            durable = SqlStore(engine, share)
            stack.push_async_callback(durable.close)
            await durable.open()
        yield Stores(ram, durable)


def _engine(home: Path | None, store: str | None) -> Engine | None:
    """A relative path is inside the home."""
    if store:
        return SqliteEngine((home or Path.cwd()) / Path(store).expanduser())
    return SqliteEngine(home / DATABASE) if home else None
