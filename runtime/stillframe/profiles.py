"""A runtime's profiles: their configuration, their folders and where their memory lives."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from stillframe_actors.kernel import Batcher, Workers
from stillframe_actors.memory.backends import FileMemory, RamMemory
from stillframe_actors.ports.profile import MEMORY_FILES, MemoryBackend
from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import Settings

from . import home
from .config.loader import FILES, ConfigLoader, Overlay
from .store.profiles import DatabaseMemory, ProfileStore

_HERMES_FLAGS = Notice(
    "config.yaml",
    "memory.user_profile_enabled is false: Hermes hides USER.md for that, but Stillframe shows it, read-only",
)


class Profiles:
    def __init__(self, root: Path | None, loader: ConfigLoader, readers: Workers, writers: Workers) -> None:
        self.root, self.loader, self.readers, self.writers = root, loader, readers, writers
        self.overrides: dict[str, Overlay] = {}
        self.ram_memory: dict[str, RamMemory] = {}
        self.database: ProfileStore | None = None  # once the store is open, if that is PostgreSQL
        self.loads: Batcher[HomeProfile, Settings] = Batcher(readers, _load_all)
        self._in_use: WeakValueDictionary[str, HomeProfile] = WeakValueDictionary()

    def __getitem__(self, name: str | None) -> "HomeProfile":
        """One object for each profile, for as long as anyone holds it."""
        key = home.profile_key(name)
        return self._in_use.get(key) or self._in_use.setdefault(key, HomeProfile(self, key, name))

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
        return sorted({*in_home, *(await self.database.names() if self.database else ())})

    async def erase(self, profile: "HomeProfile") -> None:
        self.ram_memory.pop(profile.key, None)
        if self.database:  # whatever the provider is now
            await self.database.erase(profile.key)
        if self.root and profile.name:
            await self.writers.run(home.erase_profile, self.root, profile.name)
            self.loader.forget(profile.folders[-1])


class HomeProfile:
    def __init__(self, profiles: Profiles, key: str, name: str | None) -> None:
        self._profiles, self.key, self.name = profiles, key, name
        root = profiles.root
        self.folders: tuple[Path, ...] = tuple(dict.fromkeys((root, home.profile_folder(root, name)))) if root else ()
        self._lasting = False  # known to exist, and to stay

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def revision(self) -> Hashable:
        return self._profiles.overrides.get(self.key)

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
            return DatabaseMemory(profiles.database, self.key)
        if self.memory_in_files(settings):
            return FileMemory(self.folders[-1] / "memories", profiles.readers, profiles.writers)
        return profiles.ram_memory.setdefault(self.key, RamMemory())

    async def settings(self) -> Settings:
        return await self._profiles.loads.submit(self)

    def load(self) -> Settings:
        settings = self._profiles.loader.load(self.folders, self._profiles.overrides.get(self.key))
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
        self._lasting = self.name is None  # any other can be deleted by another process


def _load_all(batch: list[HomeProfile]) -> list[Settings | Exception]:
    loaded: dict[HomeProfile, Settings | Exception] = {}
    for profile in set(batch):
        try:
            loaded[profile] = profile.load()
        except Exception as error:
            loaded[profile] = error
    return [loaded[profile] for profile in batch]
