"""Copying a home's sessions, memory and ledger into PostgreSQL. What is already there is never changed."""

from pathlib import Path

from msgspec import Struct

from stillframe_actors.kernel import Workers
from stillframe_actors.ports.files import read_text
from stillframe_actors.ports.profile import MEMORY_FILES
from stillframe_actors.ports.store import SessionKey
from stillframe_actors.values.errors import SourceError, StoreError

from ..home import list_profiles, profile_folder, profile_key
from . import states, versions
from .backends import open_store
from .profiles import ProfileStore
from .sql import SqlStore


class Copied(Struct):
    sessions: int = 0
    memory_files: int = 0
    already_there: int = 0
    not_copied: list[str] = []  # each with its reason


async def copy_home(home: Path, source: str | None, url: str) -> Copied:
    """`source` is the SQLite file, if it is not the home's own. Each session lands whole or not at all."""
    report, files = Copied(), Workers("files", 1)
    try:
        async with open_store(home, source) as (old, _), open_store(None, url) as (new, profiles):
            assert profiles
            names = {profile_key(name): name for name in [None, *await files.run(list_profiles, home)]}
            for key in await old.keys():
                await _copy_session(old, new, key, names.get(key.profile, key.profile) or "default", report)
            await old.ledger.copy_to(new.ledger)
            for profile, name in names.items():
                if name is not None:
                    await profiles.add_name(profile, name)
                await _copy_memory(profile_folder(home, name) / "memories", profiles, profile, files, report)
                await _copy_records(old, new, profile)
    finally:
        await files.close(5)
    return report


async def _copy_session(old: SqlStore, new: SqlStore, key: SessionKey, profile: str, report: Copied) -> None:
    name = f"session {key.id!r} of profile {profile!r}"
    try:
        dump = await old.dump(key)
    except StoreError as error:
        report.not_copied.append(f"{name}: {error}")
        return
    if dump is None:  # deleted meanwhile
        return
    if await new.create(key, dump):
        report.sessions += 1
    elif (there := await new.dump(key)) and there.messages[: len(dump.messages)] == dump.messages:
        report.already_there += 1
    else:
        report.not_copied.append(f"{name}: PostgreSQL has one with this ID that lacks some of its messages")


async def _copy_records(old: SqlStore, new: SqlStore, profile: str) -> None:
    """The saved settings and the versions of memory. Like the rest, they do not replace what is there."""
    if (config := (await old.profile_state(profile)).config) and not (await new.profile_state(profile)).config:
        await new.change(profile, states.save_config, profile, lambda there: there or config)
    for target in MEMORY_FILES:
        if history := await old.query(versions.versions, profile, target):
            await new.change(profile, versions.seed, profile, target, history)


async def _copy_memory(folder: Path, profiles: ProfileStore, profile: str, files: Workers, report: Copied) -> None:
    for target, name in MEMORY_FILES.items():
        try:
            text = await files.run(read_text, folder / name)
        except SourceError as error:
            report.not_copied.append(str(error))
            continue
        if not text:
            continue
        if await profiles.seed(profile, target, text):
            report.memory_files += 1
        elif await profiles.read(profile, target) == text:
            report.already_there += 1
        else:
            report.not_copied.append(f"{folder / name}: PostgreSQL has other text for it, which was kept")
