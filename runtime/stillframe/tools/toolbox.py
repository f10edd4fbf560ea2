"""Which tools a session is offered."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from anyio.abc import TaskGroup

from stillframe_actors.errors import UsageError
from stillframe_actors.kernel import Workers
from stillframe_actors.peers import Peers
from stillframe_actors.profile import Profile
from stillframe_actors.settings import Settings
from stillframe_actors.storage import Setup
from stillframe_actors.tools import Tool, Toolset

from .builtin import ActorTools
from .function import FunctionTool


class RuntimeToolbox:
    def __init__(
        self,
        functions: Iterable[Callable[..., Any]],
        enabled: Iterable[str],
        home: Path | None,
        peers: Peers,
        workers: Workers,
        tasks: TaskGroup,
    ) -> None:
        builtin = ActorTools(peers)
        self._hosts = [FunctionTool(function, workers) for function in functions]
        self._memory = FunctionTool(builtin.memory, workers, lambda settings: settings.memory.write_approval)
        self._skill_view = FunctionTool(builtin.skill_view, workers)
        self._toolset = cache(self._combine)
        names = Counter(tool.spec.name for tool in (*self._hosts, self._memory, self._skill_view))
        if taken := [name for name, count in names.items() if count > 1]:
            raise UsageError(f"tools: the name {taken[0]!r} is used twice, or by a built-in tool")

    async def select(self, profile: Profile, settings: Settings, setup: Setup, skills: bool, exact: bool) -> Toolset:
        if setup.transient and setup.transient.bare:
            return Toolset(())
        return self._toolset(settings.memory.memory_enabled and not setup.transient, skills)

    def _combine(self, memory: bool, skills: bool) -> Toolset:
        tools: list[Tool] = [*self._hosts]
        if memory:
            tools.append(self._memory)
        if skills:
            tools.append(self._skill_view)
        return Toolset(tools)
