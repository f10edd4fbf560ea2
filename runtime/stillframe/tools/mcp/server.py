"""One configured MCP server: its last known tools, and a connection that is made again when it fails."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import anyio
import msgspec
from anyio.abc import TaskGroup
from msgspec import Struct

from stillframe_actors.kernel import Workers
from stillframe_actors.ports.clock import Clock
from stillframe_actors.ports.tools import Invocation, ToolOutput
from stillframe_actors.values.errors import ToolError
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import Settings
from stillframe_actors.values.snapshot import Snapshot, ToolSpec

from ..function import decode_arguments
from . import listing
from .config import ServerConfig, notice

if TYPE_CHECKING:
    from .connection import Connection

RELIST_SECONDS = 5  # how old the list may be before a turn asks for it again, in the background
PATIENCE_SECONDS = 5  # how long a rebuild waits for a list, if there is an earlier answer to go on with
MAX_BACKOFF_SECONDS = 30

_ARGUMENTS = msgspec.json.Decoder(dict[str, Any])
_UNKNOWN = "The call may or may not have taken effect."


class RemoteTool(Struct, frozen=True):
    server: "Server"
    spec: ToolSpec
    former_spec: ToolSpec
    read_only: bool = False

    def needs_approval(self, settings: Settings) -> bool:
        return not self.read_only

    async def run(self, arguments: str, invocation: Invocation) -> ToolOutput:
        return await self.server.call(self.spec.name, decode_arguments(_ARGUMENTS.decode, arguments))


class Server:
    """Offers and calls a server's tools. A check lists them; only a check connects, and one runs at a time."""

    def __init__(
        self, config: ServerConfig, tasks: TaskGroup, workers: Workers, clock: Clock, admit: Callable[["Server"], None]
    ) -> None:
        self._config, self._tasks, self._workers, self._clock = config, tasks, workers, clock
        self._admit = admit
        self._listed: list[listing.Listed] | None = None
        self._offers: dict[str, listing.Offer] | None = None  # None until the server has answered once
        self._tools: tuple[RemoteTool, ...] = ()
        self._notices: tuple[Notice, ...] = ()
        self._problem: Notice | None = None
        self._checking = anyio.Lock()
        self._next_check: anyio.Event | None = None
        self._began = self._checked = self._retry_at = 0.0
        self._failures = self._calls = 0
        self._sent: set[anyio.Event] = set()  # for each call that the server has, an event that is set when it ends
        self._suspect = False  # a call went unanswered, and no check has succeeded since
        self.connection: Connection | None = None
        self.used = 0.0
        self.wanted = True  # some profile's configuration names it

    @property
    def busy(self) -> bool:
        return bool(self._calls) or self._checking.locked()

    def ask(self, exact: bool) -> anyio.Event | None:
        """Start a check if one is due. Returns what the asker should `wait` for, if anything."""
        self.used = now = self._clock.now()
        if now < self._retry_at:
            return None
        if exact or self._is_new:
            return self._request_check()
        if self._problem or (self.connection and now - self._checked > RELIST_SECONDS):
            self._request_check()
        return None

    @property
    def _is_new(self) -> bool:
        return self._offers is None and self._problem is None

    async def wait(self, check: anyio.Event) -> None:
        """Wait for a check. The limit runs from its start, so a server that hangs does not delay every asker."""
        with anyio.move_on_after(None if self._is_new else self._began + PATIENCE_SECONDS - anyio.current_time()):
            await check.wait()
        if not check.is_set() and not self._problem:
            self._problem = notice(self._config.name, "it is slow to list its tools, so the last list is used")

    def offered(self, frozen: Snapshot | None) -> tuple[tuple[RemoteTool, ...], tuple[Notice, ...]]:
        tools = self._tools
        if self._offers is None and frozen:  # unreachable is not empty
            prefix = listing.prefix(self._config.name)
            tools = tuple(RemoteTool(self, spec, spec) for spec in frozen.tools if spec.name.startswith(prefix))
        return tools, (*self._notices, self._problem) if self._problem else self._notices

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        self.used = self._clock.now()
        self._calls += 1
        try:
            for _ in range(2):
                if self._suspect or not (self.connection and self.connection.is_open and self._offers):
                    await self._request_check().wait()
                if not self.connection or self._offers is None:
                    break
                if name not in self._offers:
                    raise ToolError(f"The tool {name!r} is no longer available.")
                offer = self._offers[name]
                try:
                    return await self._send(self.connection, offer.remote_name, offer.remote_arguments(arguments))
                except ConnectionRefusedError:  # it was not run, so it is safe to send again
                    continue
            raise ToolError(f"The MCP server {self._config.name!r} is unavailable. The call was not run.")
        finally:
            self._calls -= 1
            self.release_if_unwanted()

    def release_if_unwanted(self) -> None:
        if not self.wanted and not self.busy:
            self.disconnect()

    def disconnect(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None

    async def _send(self, connection: "Connection", name: str, arguments: dict[str, Any]) -> ToolOutput:
        config = self._config
        self._sent.add(ended := anyio.Event())
        try:
            with anyio.fail_after(config.timeout):
                return await connection.call(name, arguments)
        except (TimeoutError, ConnectionError, anyio.get_cancelled_exc_class()) as error:
            self._suspect |= connection is self.connection
            if isinstance(error, ConnectionRefusedError) or not isinstance(error, OSError):
                raise
            fate = f"did not answer in {config.timeout:g} s" if isinstance(error, TimeoutError) else "went away"
            raise ToolError(f"The MCP server {config.name!r} {fate}. {_UNKNOWN}") from None
        finally:
            self._sent.remove(ended)
            ended.set()

    def _request_check(self) -> anyio.Event:
        """Schedule a check. All who ask before it begins share it, so nobody gets a list from before they asked."""
        if self._next_check is None:
            self._next_check = anyio.Event()
            if not self._checking.locked():
                self._began = anyio.current_time()
            self._tasks.start_soon(self._check, self._next_check)
        return self._next_check

    async def _check(self, done: anyio.Event) -> None:
        async with self._checking:
            self._next_check, self._began = None, anyio.current_time()
            try:
                if self._clock.now() >= self._retry_at and not await self._still_answers():
                    await self._connect()
            except Exception as error:  # whatever a server does, the runtime's task group must not see it
                self.disconnect()
                self._problem = notice(self._config.name, f"the server is unavailable: {error}")
                self._retry_at = self._clock.now() + min(2**self._failures, MAX_BACKOFF_SECONDS)
                self._failures = min(self._failures + 1, 10)
        self._checked = self._clock.now()
        done.set()
        self.release_if_unwanted()

    async def _still_answers(self) -> bool:
        if (connection := self.connection) is None:
            return False
        config = self._config
        try:
            await self._list(connection, min(config.connect_timeout, config.timeout or config.connect_timeout))
        except OSError:
            if connection.is_open and self._sent:  # it may only be busy, and closing it would end those calls
                while self._suspect and self._sent:  # new calls wait for this check, so these are the last
                    await next(iter(self._sent)).wait()
                return not self._suspect or await self._still_answers()
            connection.close()
            await connection.ended.wait()  # the old process may hold a port or a lock that the new one needs
            self.connection = None
            return False
        return True

    async def _connect(self) -> None:
        try:
            module = await self._workers.run(import_module, f"{__package__}.connection")  # slow, so not on the loop
        except ImportError:
            raise ConnectionError("MCP needs an extra: pip install 'stillframe[mcp]'") from None
        self._admit(self)
        connection = self.connection = module.Connection(self._config, self._workers)
        self._tasks.start_soon(connection.hold)
        await self._list(connection, self._config.connect_timeout)

    async def _list(self, connection: "Connection", seconds: float) -> None:
        with anyio.move_on_after(seconds) as limit:
            listed = await connection.list_tools()
        if limit.cancelled_caught:
            raise TimeoutError(f"it did not answer in {seconds:g} s (connect_timeout)")
        if listed != self._listed:
            self._offers, self._notices = listing.offers(self._config, listed)
            self._tools = tuple(RemoteTool(self, o.spec, o.former_spec, o.read_only) for o in self._offers.values())
            self._listed = listed
        self._problem, self._suspect, self._failures = None, False, 0
