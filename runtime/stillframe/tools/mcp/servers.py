"""A runtime's MCP servers: which ones each profile names, and a bound on how many are connected."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from anyio.abc import TaskGroup

from stillframe_actors.kernel import Workers
from stillframe_actors.ports.clock import Clock
from stillframe_actors.ports.profile import Profile
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import Settings
from stillframe_actors.values.snapshot import Snapshot

from .config import ServerConfig, parse
from .server import RemoteTool, Server

CONNECTIONS = 64


class _Plan(NamedTuple):
    entries: dict[str, dict[str, Any]]
    servers: list[Server]
    notices: list[Notice]


class Servers:
    def __init__(self, tasks: TaskGroup, workers: Workers, clock: Clock) -> None:
        self._tasks, self._workers, self._clock = tasks, workers, clock
        self._plans: WeakKeyDictionary[Profile, _Plan] = WeakKeyDictionary()
        self._servers: WeakValueDictionary[ServerConfig, Server] = WeakValueDictionary()
        self._connected: set[Server] = set()  # keeps them alive when their profiles are unloaded

    async def select(
        self, profile: Profile, settings: Settings, exact: bool, frozen: Snapshot | None
    ) -> tuple[tuple[RemoteTool, ...], tuple[Notice, ...]]:
        if not settings.mcp_servers:
            self.forget(profile)
            return (), ()
        plan = self._plan(profile, settings.mcp_servers)
        for server, check in [(server, server.ask(exact)) for server in plan.servers]:  # all start before any wait
            if check:
                await server.wait(check)
        tools: list[RemoteTool] = []
        notices = list(plan.notices)
        for server in plan.servers:
            offered, problems = server.offered(frozen)
            tools += offered
            notices += problems
        return tuple(tools), tuple(notices)

    def forget(self, profile: Profile) -> None:
        if self._plans and (plan := self._plans.pop(profile, None)):
            self._release(plan)

    def _plan(self, profile: Profile, entries: dict[str, dict[str, Any]]) -> _Plan:
        old = self._plans.get(profile)
        if old and (old.entries is entries or old.entries == entries):
            return old
        configs, notices = parse(entries)
        plan = self._plans[profile] = _Plan(entries, [self._server(config) for config in configs], notices)
        if old:
            self._release(old)
        return plan

    def _server(self, config: ServerConfig) -> Server:
        server = self._servers.get(config)
        if server is None:
            server = self._servers[config] = Server(config, self._tasks, self._workers, self._clock, self._admit)
        server.wanted = True
        return server

    def _release(self, plan: _Plan) -> None:
        for server in plan.servers:
            server.wanted = any(server in other.servers for other in self._plans.values())
            server.release_if_unwanted()

    def _admit(self, server: Server) -> None:
        """Make room for a connection. At the limit, the one that is idle for longest closes until it is needed."""
        self._connected = {other for other in self._connected if other.connection}
        if len(self._connected) >= CONNECTIONS:
            idle = [other for other in self._connected if not other.busy]
            if not idle:
                raise ConnectionError(f"all {CONNECTIONS} MCP connections are busy")
            min(idle, key=lambda other: other.used).disconnect()
        self._connected.add(server)
