"""Which tools a session is offered."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from anyio.abc import TaskGroup

from stillframe_actors.kernel import SharedWorkers
from stillframe_actors.peers import Peers
from stillframe_actors.ports.profile import Profile
from stillframe_actors.ports.store import Setup
from stillframe_actors.ports.tools import ClientTool, Delegate, Tool, Toolset
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.events import Notice
from stillframe_actors.values.roles import Role
from stillframe_actors.values.settings import Settings
from stillframe_actors.values.snapshot import TOOLS, Snapshot, ToolSpec

from ..agent import Agent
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
        agents: Mapping[str, Agent],
        home: Path | None,
        peers: Peers,
        workers: SharedWorkers,
        tasks: TaskGroup,
    ) -> None:
        builtin = ActorTools(peers)
        self._hosts: dict[str | None, list[Tool]] = {None: _host_tools(functions, workers)}
        self._local: dict[str | None, list[FunctionTool]] = {None: _local_tools(enabled, home, workers)}
        for name, agent in agents.items():
            self._hosts[name] = _host_tools(agent.tools, workers)
            self._local[name] = _local_tools(agent.builtin_tools or (), home, workers)
        self._memory = [
            FunctionTool(builtin.memory, workers, lambda settings: settings.memory.write_approval),
            FunctionTool(builtin.session_search, workers),
        ]
        self._skill_view = FunctionTool(builtin.skill_view, workers)
        self._servers = Servers(tasks, workers, peers.clock)
        self._toolset = lru_cache(maxsize=256)(self._combine)
        for owner, hosts in self._hosts.items():
            names = Counter(tool.spec.name for tool in (*hosts, *self._local[owner], *self._memory, self._skill_view))
            names.update(set(agents[owner].delegates or ()) if owner else ())
            if taken := [name for name, count in names.items() if count > 1]:
                where = f"the tools and delegates of the agent {owner!r}" if owner else "tools"
                raise UsageError(f"{where}: the name {taken[0]!r} is used twice, or by a built-in tool")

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
            return Toolset(map(ClientTool, setup.tools or ()))
        memory = settings.memory.memory_enabled and not setup.transient
        role, tools_off = settings.loaded.role, settings.loaded.hermes.tools_off
        if role and not role.mcp_servers:
            return self._toolset(role, memory, skills, bool(setup.cwd), (), (), tools_off, setup.tools or ())
        remote, notices = await self._servers.select(profile, settings, exact, frozen)
        return self._toolset(role, memory, skills, bool(setup.cwd), remote, notices, tools_off, setup.tools or ())

    def forget(self, profile: Profile) -> None:
        """Stop the MCP servers that only this profile used."""
        self._servers.forget(profile)

    def _combine(
        self,
        role: Role | None,
        memory: bool,
        skills: bool,
        cwd: bool,
        remote: tuple[RemoteTool, ...],
        notices: tuple[Notice, ...],
        tools_off: tuple[tuple[str, str], ...],
        clients: tuple[ToolSpec, ...],
    ) -> Toolset:
        tools: list[Tool] = []
        if memory:
            tools += self._memory
        if skills:
            tools.append(self._skill_view)
        if cwd and role:
            # Only code grants these tools. A configuration chooses among those of the runtime and of this agent.
            granted = {tool.spec.name: tool for tool in (*self._local[None], *self._local.get(role.name, ()))}
            tools += [granted[name] for name in role.builtin_tools if name in granted]
            if missing := ", ".join(name for name in role.builtin_tools if name not in granted):
                notices += (Notice(TOOLS, f"the agent {role.name!r} asks for tools that are not on here: {missing}"),)
        elif cwd:
            tools += self._local[None]
        off, names = dict(tools_off), [tool.spec.name for tool in tools]
        for reason in dict.fromkeys(filter(None, map(off.get, names))):
            which = ", ".join(name for name in names if off.get(name) == reason)
            notices += (Notice(TOOLS, f"{reason}, so these tools are off: {which}"),)
        allowed = [tool for tool in tools if tool.spec.name not in off]
        offered = [*remote, *self._hosts.get(role.name if role else None, ()), *allowed]
        for name, description in role.delegates if role else ():
            if any(tool.spec.name == name for tool in offered):
                notices += (Notice(TOOLS, f"the delegate {name!r} is left out, because a tool has that name"),)
            else:
                offered.append(Delegate.of(name, description))
        return Toolset((*map(ClientTool, clients), *offered), notices)  # the later tool wins a clash of names


def _host_tools(functions: Iterable[Callable[..., Any] | ExternalTool], workers: SharedWorkers) -> list[Tool]:
    return [as_tool(given) if isinstance(given, ExternalTool) else FunctionTool(given, workers) for given in functions]


def _local_tools(enabled: Iterable[str], home: Path | None, workers: SharedWorkers) -> list[FunctionTool]:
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
