"""Choosing and opening a runtime's stores."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from stillframe_actors.kernel import MixedBatcher
from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.snapshot import Snapshot

from ..home import DATABASE
from .engine import Engine
from .profiles import ProfileStore
from .sql import SqlStore
from .sqlite import SqliteEngine

_CONNECTION_STRING = re.compile(r"\s*([\w+]+://|postgres(ql)?:|(host|dbname|user|password|port)\s*=)", re.IGNORECASE)


def is_postgres(store: str | None) -> bool:
    return store is not None and store.startswith(("postgresql://", "postgres://"))


@asynccontextmanager
async def open_store(
    home: Path | None,
    store: str | None,
    share: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot,
    lookups: MixedBatcher | None = None,
) -> AsyncIterator[tuple[SqlStore, ProfileStore | None]]:
    """The store that `sessions.store` names, else the home's, else one in RAM. Only PostgreSQL holds profiles.

    A SQLite file is as quick to ask as the home's other files, so its checks go with theirs in `lookups`.
    """
    engine = _engine(home, store)
    async with AsyncExitStack() as stack:
        profiles = ProfileStore(engine) if is_postgres(store) else None
        sessions = SqlStore(engine, share, None if profiles else lookups)
        stack.push_async_callback(sessions.close)
        if profiles:
            stack.push_async_callback(profiles.close)
        await sessions.open()
        yield sessions, profiles


def _engine(home: Path | None, store: str | None) -> Engine:
    if store and is_postgres(store):
        try:
            from .postgres import PostgresEngine
        except ImportError as error:
            raise ConfigError("a PostgreSQL store needs an extra: pip install 'stillframe[postgres]'") from error
        return PostgresEngine(store)
    return SqliteEngine(sqlite_path(home or Path.cwd(), store) if home or store else None)


def sqlite_path(home: Path, store: str | None) -> Path:
    """Return the file that `sessions.store` names. A relative path is inside the home."""
    if store and _CONNECTION_STRING.match(store):  # or its password would become a file's name
        raise ConfigError("sessions.store must be the path of a SQLite file, or a URL that starts with postgresql://")
    return home / Path(store or DATABASE).expanduser()
