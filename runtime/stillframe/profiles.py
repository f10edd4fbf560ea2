"""A runtime's profiles: their configuration, their folders and where their memory lives."""

from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import anyio
from msgspec.structs import replace

from stillframe_actors.kernel import Batcher, Workers
from stillframe_actors.memory.backends import FileMemory, RamMemory
from stillframe_actors.ports.profile import MEMORY_FILES, MemoryBackend
from stillframe_actors.values.errors import ConfigError, MemoryWriteError, SourceError
from stillframe_actors.values.events import Notice
from stillframe_actors.values.memory_history import Author
from stillframe_actors.values.settings import Settings

from . import home
from .config import saved
from .config.loader import FILES, ConfigLoader, Overlay
from .profile_state import ProfileState, ProfileStates
from .store.profiles import DatabaseMemory, ProfileStore
from .store.states import Config
from .store.versions import StoredHistory

_HERMES_FLAGS = Notice(
    "config.yaml",
    "memory.user_profile_enabled is false: Hermes hides USER.md for that, but Stillframe shows it, read-only",
)


class Profiles:
    states: ProfileStates  # once the stores are open

    def __init__(self, root: Path | None, loader: ConfigLoader, readers: Workers, writers: Workers) -> None:
        self.root, self.loader, self.readers, self.writers = root, loader, readers, writers
        self.overrides: dict[str, Overlay] = {}
        self.ram_memory: dict[str, RamMemory] = {}
        self.ram_names: set[str] = set()  # of the profiles that neither a home nor a database lists
        self.forgetting: dict[str, anyio.Event] = {}  # each is set when it ends
        self.database: ProfileStore | None = None  # once the store is open, if that is PostgreSQL
        self.loads: Batcher[HomeProfile, Settings] = Batcher(readers, _load_all)
        self._in_use: WeakValueDictionary[str, HomeProfile] = WeakValueDictionary()

    def __getitem__(self, name: str | None) -> "HomeProfile":
        """One object for each profile, for as long as anyone holds it."""
        key = home.profile_key(name)
        return self._in_use.get(key) or self._in_use.setdefault(key, HomeProfile(self, key, name))

    def by_key(self, key: str) -> "HomeProfile":
        """A profile that the store knows, to read its settings. Its name cannot be told from a hashed key."""
        return self._in_use.get(key) or HomeProfile(self, key, key or None)

    def configure(self, profile: "HomeProfile", config: Mapping[str, Any] | None) -> None:
        if config is None:
            self.overrides.pop(profile.key, None)
        else:
            overlay = Overlay("config", config)
            self.loader.check(overlay)
            self.overrides[profile.key] = overlay

    def check_memory(self, settings: Settings) -> None:
        if settings.memory.provider == "postgres" and not self.database:
            raise ConfigError("memory.provider is postgres, so the root's sessions.store must be a postgresql:// URL")

    async def names(self) -> list[str]:
        """Every profile but the root, whether this home has its folder or only the database knows it."""
        in_home = await self.readers.run(home.list_profiles, self.root) if self.root else []
        return sorted({*in_home, *self.ram_names, *(await self.database.names() if self.database else ())})

    async def erase(self, profile: "HomeProfile") -> None:
        self.ram_memory.pop(profile.key, None)
        self.ram_names.discard(profile.name or "")
        for files in await profile.memory_files():  # wait for a write that another process began before the erasure
            for target in MEMORY_FILES:
                with suppress(SourceError, MemoryWriteError):
                    await files.update(target, lambda text: None, Author("owner", 0, recorded=False))
        if self.database:  # whatever the provider is now
            await self.database.erase(profile.key)
        if self.root and profile.name:
            await self.writers.run(home.erase_profile, self.root, profile.name)
            self.loader.forget(profile.folders[-1])


class HomeProfile:
    def __init__(self, profiles: Profiles, key: str, name: str | None) -> None:
        self._profiles, self.key, self.name = profiles, key, name
        root = profiles.root
        self.folders: tuple[Path, ...] = tuple(dict.fromkeys((root, home.folder_of(root, key)))) if root else ()
        self._lasting = False  # known to exist, and to stay

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def revision(self) -> Hashable:
        return self.state.saved, self._profiles.overrides.get(self.key)

    @cached_property
    def state(self) -> ProfileState:
        return self._profiles.states[self.key]

    @property
    def epoch(self) -> int:
        return self.state.epoch

    @property
    def behind(self) -> bool:
        return self.state.behind

    async def look(self) -> int:
        return await self.state.look()

    def available(self) -> AbstractAsyncContextManager[object] | None:
        return self._after_forgetting() if self.key in self._profiles.forgetting else None

    @asynccontextmanager
    async def _after_forgetting(self) -> AsyncIterator[None]:
        while ended := self._profiles.forgetting.get(self.key):
            await ended.wait()
        yield

    async def save_config(self, config: Mapping[str, Any] | None) -> None:
        """Merge `config` into the saved settings, or with None, clear them."""
        change = None if config is None else saved.checked(config)

        def merge(before: Config) -> Config:
            return {} if change is None else saved.merge(before, change)

        await self.look()
        if change is not None:
            saved.check_known(change)
            saved.check_size(merged := merge(self.state.config))
            overlay, profiles = Overlay("config", merged), self._profiles
            settings = await profiles.readers.run(profiles.loader.check_in, self.folders, overlay)
            profiles.check_memory(settings)
            for name in merged.get("agents", {}):
                settings.for_agent(name)  # a mistake is raised now, and not at that agent's first turn
            await self.create()
        if change is not None or self.state.config:
            await self.state.save_config(merge)

    def watched(self, settings: Settings) -> tuple[str, ...]:
        paths = [f"{folder}/{name}" for folder in self.folders for name in FILES]
        if settings.memory.memory_enabled and self.memory_in_files(settings):
            paths += [f"{self.folders[-1]}/memories/{name}" for name in MEMORY_FILES.values()]
        return tuple(paths)

    def memory_in_files(self, settings: Settings) -> bool:
        return bool(self.folders) and settings.memory.provider != "postgres"

    def memory(self, settings: Settings) -> MemoryBackend:
        profiles = self._profiles
        profiles.check_memory(settings)
        if profiles.database and settings.memory.provider == "postgres":
            return DatabaseMemory(profiles.database, self.key, self._history)
        if self.memory_in_files(settings):
            return self._files
        return profiles.ram_memory.setdefault(self.key, RamMemory(StoredHistory(profiles.states.ram, self.key)))

    @property
    def _history(self) -> StoredHistory:
        return StoredHistory(self._profiles.states.store, self.key)

    @property
    def _files(self) -> FileMemory:
        return FileMemory(self.folders[-1] / "memories", self._profiles.readers, self._profiles.writers, self._history)

    async def memory_files(self) -> list[MemoryBackend]:
        """The memory in the profile's folder, if there is any, whatever `memory.provider` is now."""
        if not self.folders:
            return []
        return [self._files] if await self._profiles.readers.run((self.folders[-1] / "memories").is_dir) else []

    async def unused_memory(self, settings: Settings) -> list[MemoryBackend]:
        """Where an earlier `memory.provider` may have left text."""
        if not (database := self._profiles.database):
            return []
        if settings.memory.provider == "postgres":
            return await self.memory_files()
        return [DatabaseMemory(database, self.key, self._history)]

    async def settings(self, look: bool = True) -> Settings:
        if look or self.behind:
            await self.look()
        return await self._profiles.loads.submit(self)

    def load(self) -> Settings:
        settings = self._profiles.loader.load(self.folders, self.state.saved, self._profiles.overrides.get(self.key))
        read_only = settings.memory.memory_enabled and not settings.memory.user_profile_enabled
        if read_only and any((folder / "state.db").exists() for folder in self.folders):
            return replace(settings, loaded=replace(settings.loaded, notices=(*settings.loaded.notices, _HERMES_FLAGS)))
        return settings

    async def create(self) -> None:
        """With sessions and memory in PostgreSQL, the home is not written to: replicas do not share one."""
        profiles = self._profiles
        if self._lasting:
            return
        if profiles.database and self.name is not None:
            await profiles.database.add_name(self.key, self.name)
        if profiles.root and (not profiles.database or self.memory_in_files(await self.settings())):
            await profiles.writers.run(home.create_profile, profiles.root, self.name)
        if not profiles.root and not profiles.database and self.name is not None:
            profiles.ram_names.add(self.name)
        self._lasting = self.name is None  # any other can be deleted by another process


def _load_all(batch: list[HomeProfile]) -> list[Settings | Exception]:
    loaded: dict[HomeProfile, Settings | Exception] = {}
    for profile in set(batch):
        try:
            loaded[profile] = profile.load()
        except Exception as error:
            loaded[profile] = error
    return [loaded[profile] for profile in batch]
