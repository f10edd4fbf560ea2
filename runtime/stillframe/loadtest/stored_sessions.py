"""Reading a home's stored sessions as recordings. The home is never written to."""

import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import anyio

from stillframe_actors.values.errors import ConfigError, SourceError, StoreError
from stillframe_actors.values.settings import Settings

from ..home import DATABASE
from ..store.backends import is_postgres, open_store
from .recording import Recording


def read_sessions(home: Path, settings: Settings, profile_key: str | None, progress: Callable[[], None]) -> Recording:
    """The sessions of one profile, or of all. A SQLite store is read from a copy, since opening it may upgrade it."""
    if settings.loaded.store_problem:
        raise ConfigError(settings.loaded.store_problem)
    store = settings.sessions.store
    with tempfile.TemporaryDirectory(prefix="stillframe-loadtest-") as folder:
        if not is_postgres(store):
            _copy(home / Path(store or DATABASE).expanduser(), Path(store := f"{folder}/{DATABASE}"))
        recording = anyio.run(_read, store, profile_key, progress)
    if not any(step.receipt.purpose == "turn" and step.answered for step in recording.steps):
        raise SourceError(f"--replay: {home} has no stored turn whose tokens were reported; is sessions.persist on?")
    return recording


def _copy(source: Path, target: Path) -> None:
    if not source.is_file():
        raise SourceError(f"--replay: {source} does not exist, so there is no stored session")
    # Without a log, nobody has the file open, and even a reader would leave a log behind.
    mode = "mode=ro" if Path(f"{source.resolve()}-wal").exists() else "immutable=1"
    try:
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?{mode}", uri=True)) as old,
            closing(sqlite3.connect(target)) as new,
        ):
            old.backup(new)
    except sqlite3.Error as error:
        raise SourceError(f"--replay: {source} cannot be read: {error}") from error


async def _read(url: str | None, profile_key: str | None, progress: Callable[[], None]) -> Recording:
    recording = Recording()
    async with open_store(None, url) as (store, _):
        for key in await store.keys():
            try:
                if profile_key in (None, key.profile) and (dump := await store.dump(key)):
                    recording.add(key.profile, dump)
            except StoreError as error:
                recording.notices.append(f"session {key.id!r} was left out: {error}")
            progress()
    recording.finish()
    return recording
