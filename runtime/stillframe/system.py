"""Wiring: the threads, stores and actors of one running runtime, and their shutdown."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from stillframe_actors.assembler.actor import AssemblerActor
from stillframe_actors.assembler.source_cache import SourceCache
from stillframe_actors.compressor.actor import CompressorActor
from stillframe_actors.kernel import Actor, Directory, MixedBatcher, SharedWorkers, Workers
from stillframe_actors.kernel.fair_limit import FairLimit
from stillframe_actors.memory.actor import MemoryActor
from stillframe_actors.meter import Meter
from stillframe_actors.peers import Peers
from stillframe_actors.ports.clock import Clock
from stillframe_actors.ports.hooks import Hook, Hooks
from stillframe_actors.ports.profile import Profile
from stillframe_actors.ports.store import Dump, SessionKey, Store, Stores
from stillframe_actors.ports.transport import Endpoint, Transport
from stillframe_actors.provider.actor import ProviderActor
from stillframe_actors.session.actor import SessionActor
from stillframe_actors.values.errors import ClosedError, ConfigError, SessionNotFoundError
from stillframe_actors.values.settings import Settings

from . import retention
from .agent import Agent, as_config
from .config.layers import Layer
from .config.loader import ConfigLoader, Overlay
from .models import endpoints
from .output import Outputs
from .profile_state import ProfileStates
from .profiles import HomeProfile, Profiles
from .store.backends import is_postgres, open_store
from .tools.external import ExternalTool
from .tools.toolbox import RuntimeToolbox

T = TypeVar("T")

FILE_READERS = 4
FILE_WRITERS = 4
ENDPOINTS = 256
STARTS_PER_PASS = 32


@dataclass(frozen=True)
class Options:
    """The arguments of `Runtime`."""

    home: Path | None
    config: Mapping[str, Any] | None
    tools: Sequence[Callable[..., Any] | ExternalTool]
    builtin_tools: Sequence[str]
    hooks: Sequence[Hook]
    model: Transport | None
    clock: Clock
    agents: Mapping[str, Agent]


class System:
    def __init__(
        self,
        options: Options,
        profiles: Profiles,
        root: Settings,
        stores: Stores,
        source_cache: SourceCache,
        tasks: TaskGroup,
    ) -> None:
        self.options, self.profiles, self.source_cache, self.tasks = options, profiles, source_cache, tasks
        self.tool_workers = SharedWorkers("tool", root.limits.tool_threads, spare=root.limits.tool_threads)
        self.starts = FairLimit(STARTS_PER_PASS)  # for turns; see `Session._post`
        self.directories: list[Directory[Any]] = []
        self._erasing: list[Profile] = []
        resident = root.limits.resident_sessions
        self.sessions: Directory[tuple[Profile, str]] = self._directory("session", self._session, resident)
        self.assemblers: Directory[Profile] = self._directory("prompt assembler", self._assembler, resident)
        self.memories: Directory[Profile] = self._directory("memory writer", self._memory, resident)
        self.outputs, hooks = Outputs(), Hooks(tuple(options.hooks))
        self.peers = Peers(
            session=self.sessions,
            assembler=self.assemblers,
            memory=self.memories,
            compressor=self._directory("compressor", lambda _: CompressorActor(self.peers), 1)(None),
            provider=self._directory("provider client", self._provider, ENDPOINTS),
            stores=stores,
            hooks=hooks,
            meter=Meter(stores, hooks, options.clock),
            clock=options.clock,
            limits=root.limits,
            differs=SharedWorkers("diff", 1, spare=1),
            outputs=self.outputs.stored,
            observers=[],
        )
        self.toolbox = RuntimeToolbox(
            options.tools, options.builtin_tools, options.agents, options.home, self.peers, self.tool_workers, tasks
        )

    def _directory(self, name: str, create: Callable[[Any], Actor[Any]], capacity: int) -> Directory[Any]:
        self.directories.append(Directory(name, create, self.tasks, self.options.clock.now, capacity))
        return self.directories[-1]

    def _session(self, address: tuple[Profile, str]) -> SessionActor:
        return SessionActor(self.peers, self._usable(address[0]), address[1])

    def _assembler(self, profile: Profile) -> AssemblerActor:
        return AssemblerActor(self.peers, self._usable(profile), self.source_cache, self.toolbox)

    def _memory(self, profile: Profile) -> MemoryActor:
        return MemoryActor(self.peers, self._usable(profile), self.source_cache.workers)

    def _usable(self, profile: Profile) -> Profile:
        """An actor that started halfway through an erasure would copy what is not yet erased to where it stays."""
        if profile in self._erasing:
            raise ClosedError(f"the profile {profile.name!r} is being deleted")
        return profile

    def _provider(self, endpoint: Endpoint) -> ProviderActor:
        model, clock, workers = self.options.model, self.options.clock, self.source_cache.workers
        connection = nullcontext(model) if model else endpoints.connect(endpoint, workers, clock)
        return ProviderActor(connection, clock, workers)

    async def read(
        self, profile: Profile, session_id: str, read: Callable[[Store, SessionKey], Awaitable[T | None]]
    ) -> T:
        """Read from the store that has this session, which claims nothing."""
        key = SessionKey(profile.key, session_id)
        if profile.behind or self.profiles.states.ram.in_use:  # a session in RAM may have been erased from elsewhere
            await profile.look()
        if (found := await self.peers.stores.read(lambda store: read(store, key))) is None:
            raise SessionNotFoundError.of(profile.name, session_id)
        return found

    async def dump(self, profile: Profile, session_id: str) -> Dump:
        return await self.read(profile, session_id, lambda store, key: store.dump(key))

    async def erase_profile(self, profile: HomeProfile) -> None:
        """The epoch rises twice: to stop what other processes are doing, and to stop what they began meanwhile."""
        self._erasing.append(profile)
        try:
            await self.sessions.stop(address for address in self.sessions.resident() if address[0] is profile)
            await self.assemblers.stop([profile])
            self.toolbox.forget(profile)
            await self.memories.stop([profile])
            for _ in range(2):
                await profile.state.raise_epoch(erasing=True)
                for store in self.peers.stores.all:
                    await store.erase(profile.key)
                await self.profiles.erase(profile)
            await self.profiles.states.store.scrub(profile.key)
        finally:
            self._erasing.remove(profile)

    async def unload_idle_actors(self) -> None:
        """Keep unloading idle actors. Provider clients stay, since one may be hosting a local model and its cache."""
        seconds = self.peers.limits.idle_seconds
        while True:
            await self.options.clock.sleep(seconds / 4)
            for directory in (self.sessions, self.assemblers, self.memories):
                directory.unload_idle(seconds)

    async def drain(self, seconds: float) -> None:
        """Give running turns and reviews this long to end."""
        with anyio.move_on_after(seconds):
            while (load := self.sessions.statistics()).running or load.queued:  # noqa: ASYNC110 (only at shutdown)
                await anyio.sleep(0.005)


@asynccontextmanager
async def start(options: Options) -> AsyncIterator[System]:
    """Run a system for the length of a block. What the block raises is not wrapped in an exception group."""
    failure: BaseException | None = None
    async with AsyncExitStack() as stack:
        readers, writers = Workers("files", FILE_READERS), Workers("file-writer", FILE_WRITERS)
        stack.push_async_callback(readers.close, 5)
        stack.push_async_callback(writers.close, 60)
        profiles = Profiles(options.home, _loader(options), readers, writers)
        root = await readers.run(profiles.loader.load, profiles[None].folders)
        if root.loaded.store_problem:
            raise ConfigError(root.loaded.store_problem)
        for name in options.agents:
            root.for_agent(name)  # a mistake in code is raised now, and not at that agent's first turn
        lookups = MixedBatcher(looking := Workers("lookups", 1))
        source_cache = SourceCache(readers, lookups, options.clock, with_store=not is_postgres(root.sessions.store))
        ram, _ = await stack.enter_async_context(open_store(None, None, source_cache.share))
        durable = None
        if options.home or root.sessions.store:
            opening = open_store(options.home, root.sessions.store, source_cache.share, lookups)
            durable, profiles.database = await stack.enter_async_context(opening)
        stack.push_async_callback(looking.close, 5)  # before the store, whose connection it uses
        profiles.check_memory(root)
        stores, profiles.states = Stores(ram, durable), ProfileStates(ram, durable)
        if root.sessions.retention_days:
            await retention.prune_all(profiles, options.clock.now())
        async with anyio.create_task_group() as tasks:
            system = None
            try:
                system = System(options, profiles, root, stores, source_cache, tasks)
                stack.push_async_callback(system.tool_workers.close, 1)
                stack.push_async_callback(system.peers.differs.close, 5)
                tasks.start_soon(system.unload_idle_actors)
                tasks.start_soon(retention.keep_pruning, profiles, options.clock)
                if durable:
                    tasks.start_soon(durable.renew_leases)
                yield system
                await system.drain(root.limits.shutdown_seconds)
            except BaseException as error:
                failure = error
            for directory in system.directories if system else ():
                directory.close()
            tasks.cancel_scope.cancel()
    if failure:
        raise failure


def _loader(options: Options) -> ConfigLoader:
    overlays = Overlay("Agent", as_config(options.agents)), Overlay("config", options.config)
    api_mode = getattr(options.model, "api_mode", None)  # a model in process may speak only one dialect
    fixed = (Layer("model", {"model": {"api_mode": api_mode}}),) if api_mode else ()
    return ConfigLoader(overlays, options.model is not None, fixed)
