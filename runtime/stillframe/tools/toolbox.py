"""Which tools a session is offered."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from anyio.abc import TaskGroup

from stillframe_actors.kernel import Workers
from stillframe_actors.peers import Peers
from stillframe_actors.ports.profile import Profile
from stillframe_actors.ports.store import Setup
from stillframe_actors.ports.tools import Tool, Toolset
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import Settings
from stillframe_actors.values.snapshot import TOOLS, Snapshot

from .builtin import ActorTools
from .external import ExternalTool, as_tool
from .files import FileTools
from .function import FunctionTool
from .mcp.server import RemoteTool
from .mcp.servers import Servers
from .terminal import Terminal
from .workspace import Workspaces


class RuntimeToolbox:
    def __init__(
        self,
        functions: Iterable[Callable[..., Any] | ExternalTool],
        enabled: Iterable[str],
        home: Path | None,
        peers: Peers,
        workers: Workers,
        tasks: TaskGroup,
    ) -> None:
        builtin = ActorTools(peers)
        self._hosts: list[Tool] = [
            as_tool(given) if isinstance(given, ExternalTool) else FunctionTool(given, workers) for given in functions
        ]
        self._local = _local_tools(enabled, home, workers)
        self._memory = [
            FunctionTool(builtin.memory, workers, lambda settings: settings.memory.write_approval),
            FunctionTool(builtin.session_search, workers),
        ]
        self._skill_view = FunctionTool(builtin.skill_view, workers)
        self._servers = Servers(tasks, workers, peers.clock)
        self._toolset = lru_cache(maxsize=256)(self._combine)
        names = Counter(tool.spec.name for tool in (*self._hosts, *self._local, *self._memory, self._skill_view))
        if taken := [name for name, count in names.items() if count > 1]:
            raise UsageError(f"tools: the name {taken[0]!r} is used twice, or by a built-in tool")

    async def select(
        self,
        profile: Profile,
        settings: Settings,
        setup: Setup,
        skills: bool,
        exact: bool,
        frozen: Snapshot | None = None,
    ) -> Toolset:
        if setup.transient and setup.transient.bare:
            return Toolset(())
        memory = settings.memory.memory_enabled and not setup.transient
        remote, notices = await self._servers.select(profile, settings, exact, frozen)
        return self._toolset(memory, skills, bool(setup.cwd), remote, notices, settings.loaded.hermes.tools_off)

    def forget(self, profile: Profile) -> None:
        """Stop the MCP servers that only this profile used."""
        self._servers.forget(profile)

    def _combine(
        self,
        memory: bool,
        skills: bool,
        cwd: bool,
        remote: tuple[RemoteTool, ...],
        notices: tuple[Notice, ...],
        tools_off: tuple[tuple[str, str], ...],
    ) -> Toolset:
        tools: list[Tool] = []
        if memory:
            tools += self._memory
        if skills:
            tools.append(self._skill_view)
        if cwd:
            tools += self._local
        off, names = dict(tools_off), [tool.spec.name for tool in tools]
        for reason in dict.fromkeys(filter(None, map(off.get, names))):
            which = ", ".join(name for name in names if off.get(name) == reason)
            notices += (Notice(TOOLS, f"{reason}, so these tools are off: {which}"),)
        allowed = [tool for tool in tools if tool.spec.name not in off]
        return Toolset([*remote, *self._hosts, *allowed], notices)  # the host's function wins a clash of names


def _local_tools(enabled: Iterable[str], home: Path | None, workers: Workers) -> list[FunctionTool]:
    workspaces = Workspaces(home)
    files = FileTools(workspaces)
    reading: dict[str, Callable[..., Any]] = {"read_file": files.read_file, "search_files": files.search_files}
    writing: dict[str, Callable[..., Any]] = {"write_file": files.write_file, "patch": files.patch}
    known = {**reading, **writing, "terminal": Terminal(workspaces, workers).terminal}
    tools = []
    for name in enabled:
        if not isinstance(name, str) or name not in known:
            raise UsageError(f"builtin_tools must be a list of names from {', '.join(sorted(known))}; got {name!r}")
        tools.append(FunctionTool(known[name], workers, (lambda _: False) if name in reading else (lambda _: True)))
    return tools
