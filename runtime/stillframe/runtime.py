"""`Runtime`: the entry point for a program that embeds agents."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from stillframe_actors.messages import Open
from stillframe_actors.ports.clock import Clock, SystemClock
from stillframe_actors.ports.hooks import Hook
from stillframe_actors.ports.ledger import UsageRow
from stillframe_actors.ports.store import SessionInfo, Setup
from stillframe_actors.ports.transport import Transport
from stillframe_actors.reentry import check_outside, in_turn_of
from stillframe_actors.values.errors import ClosedError, UsageError
from stillframe_actors.values.transcript import Message

from . import arguments, exporting
from .agent import Agent, checked_agents
from .forgetting.job import Forgotten, forget
from .forgetting.words import Words
from .importing import read_history
from .memory import Memory
from .session import Session, new_id
from .system import Options, System, start
from .tools.external import ExternalTool
from .usage import Moment, report


class Runtime:
    """Hosts the actors for as long as its `async with` block runs, on asyncio or trio.

    Args:
        home: The folder with config.yaml, memory and sessions. Without one, no file is touched.
        config: Overlays config.yaml, key by key.
        tools: Typed functions, sync or async, that the model may call, and `ExternalTool`s.
        builtin_tools: Which of the file and shell tools to offer to sessions that have a `cwd`.
        agents: Named agents, each with its own instructions, tools and model. The tools above are the unnamed one's.
        hooks: Functions marked with the decorators of `stillframe.hooks`.
        model: A `stillframe.testing.ScriptedModel`, in place of the configured provider.
        clock: A `stillframe.testing.ManualClock`, in place of real time.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        tools: Iterable[Callable[..., Any] | ExternalTool] = (),
        builtin_tools: Iterable[str] = (),
        agents: Mapping[str, Agent] | None = None,
        hooks: Iterable[Hook] = (),
        model: Transport | None = None,
        clock: Clock | None = None,
    ) -> None:
        root = None if home is None else Path(arguments.path(home, "home")).absolute()
        if model is not None and not hasattr(model, "post"):
            raise UsageError('model takes a ScriptedModel; name a real one with config={"model": {"default": ...}}')
        self._options = Options(
            root,
            config,
            arguments.items(tools, "tools"),
            arguments.items(builtin_tools, "builtin_tools"),
            arguments.items(hooks, "hooks"),
            model,
            clock or SystemClock(),
            checked_agents(agents),
        )
        for hook in self._options.hooks:
            if not isinstance(hook, Hook):
                raise UsageError(f"hooks: mark {hook!r} with a decorator of stillframe.hooks, such as pre_llm_call")
        self._block: AbstractAsyncContextManager[System] | None = None
        self._running: System | None = None

    async def __aenter__(self) -> Self:
        if self._block:
            raise UsageError("this Runtime is already running")
        block = start(self._options)
        self._running = await block.__aenter__()
        self._block = block
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Running turns get `limits.shutdown_seconds` to end, unless the block raised. Then they are cancelled."""
        assert self._block
        try:
            await self._block.__aexit__(kind, error, traceback)
        finally:
            self._block = self._running = None

    async def session(
        self,
        id: str | None = None,
        *,
        profile: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        instructions: str | None = None,
        agent: str | None = None,
        create: bool = True,
        history: Iterable[Message] = (),
    ) -> Session:
        """Create or resume a session. IDs are scoped by profile; with none, a random one is made.

        On resume, an omitted `cwd` or `instructions` keeps its stored value, and a different one is drift.
        An omitted `agent` is kept too, and another one is a handoff, which rebuilds at once. "" is the unnamed agent.
        A new session starts with `history`. One that exists must already begin with it.
        """
        system = system_of(self)
        if id is None and not create:
            raise UsageError("create=False needs the ID of the session to resume")
        session_id = new_id(id)
        if instructions is not None:
            instructions = arguments.text(instructions, "instructions", system.peers.limits.message_chars)
        if not isinstance(agent, str | None):
            raise UsageError(f"agent must be the name of one of the runtime's agents, not {type(agent).__name__}")
        folder = None if cwd is None else await system.source_cache.workers.run(arguments.folder, cwd)
        said = arguments.items(history, "history") if history else ()
        past = await system.source_cache.workers.run(read_history, said, system.peers.limits) if said else ()
        owner = system.profiles[profile]
        setup = Setup(folder, instructions, agent=agent)
        message = Open(setup, create, past, from_own_turn=in_turn_of(owner, session_id))
        await system.sessions((owner, session_id)).ask(message)
        return Session(system, owner, session_id)

    async def sessions(
        self, *, profile: str | None = None, limit: int | None = None, after: SessionInfo | None = None
    ) -> list[SessionInfo]:
        """A profile's sessions, the most recently changed first. For the next page, give the last one as `after`."""
        system = system_of(self)
        if after is not None and not isinstance(after, SessionInfo):
            raise UsageError(f"after must be a SessionInfo from an earlier page, not {type(after).__name__}")
        limit = None if limit is None else arguments.count(limit, "limit", least=0)
        start = (after.updated, after.id) if after else None
        await (owner := system.profiles[profile]).look()
        return (await system.peers.stores.sessions(owner.key, limit, start)).items

    async def profiles(self) -> list[str]:
        """The names of the profiles that exist, in order. The root always does, and is not among them."""
        return await system_of(self).profiles.names()

    async def usage(
        self,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        profiles: Iterable[str | None] | None = None,
        by: Iterable[str] = (),
    ) -> list[UsageRow]:
        """Total every request to a model, whatever it was for and however it ended.

        Args:
            since: A datetime, a date, seconds since the Unix epoch, or a span before now, such as "7d".
            until: Likewise. It is not included.
            profiles: The profiles to count, with None for the root. Without it, all are, even deleted ones.
            by: Gives a row for each "profile", "agent", "model", "purpose", "cause" or "day", or each combination.
        """
        return await report(system_of(self), since, until, profiles, by)

    def memory(self, profile: str | None = None) -> Memory:
        system = system_of(self)
        return Memory(system.memories(system.profiles[profile]))

    def configure(self, profile: str | None, config: Mapping[str, Any] | None) -> None:
        """Override the configuration for one profile from its next turn on, until the runtime ends.

        This replaces any earlier override, and None removes it. It is not stored.
        """
        profiles = system_of(self).profiles
        profiles.configure(profiles[profile], config)

    async def save_config(self, profile: str | None, config: Mapping[str, Any] | None) -> None:
        """Store settings for one profile, which every runtime on this store applies from its next turn on.

        They are merged into those saved before, in which a null takes a key out. None clears them all.
        They rank above `Runtime(config=...)` and below `configure()`. A key or password is refused.
        """
        await system_of(self).profiles[profile].save_config(config)

    async def export(self, path: str | os.PathLike[str], *, profile: str | None = None) -> None:
        """Write all that is kept on a profile to a file of JSON Lines, which only its owner can read."""
        system = system_of(self)
        lines = exporting.profile_lines(system, system.profiles[profile])
        await exporting.to_file(system, lines, Path(arguments.path(path, "path")), "path")

    async def forget(self, text: str, *, profile: str | None = None, dry_run: bool = False) -> Forgotten:
        """Erase these words, in any letter case, from all that is kept on a profile, and report what changed.

        The profile's running turns are interrupted. A paraphrase is not found. After a failure, call it again.
        """
        system, words = system_of(self), Words(text)
        if not dry_run:
            check_outside(system.profiles[profile], "forget")
        return await forget(system, system.profiles[profile], words, bool(dry_run))

    async def delete_profile(self, profile: str) -> None:
        """Erase a profile's sessions, memory and folder. Running turns, and calls meanwhile, get ClosedError."""
        if profile is None:
            raise UsageError("the root profile cannot be deleted")
        system = system_of(self)
        check_outside(system.profiles[profile], "delete_profile")
        await system.erase_profile(system.profiles[profile])


def system_of(runtime: Runtime) -> System:
    """For the command line, the server and the load test, which look deeper than programs need to."""
    if runtime._running is None:
        raise ClosedError("the runtime is not running; use it in `async with Runtime(...) as runtime:`")
    return runtime._running
