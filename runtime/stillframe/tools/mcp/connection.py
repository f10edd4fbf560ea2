"""One connection to an MCP server, through the official package, whose types and errors stop here."""

import logging
import os
import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TextIO

import anyio
import httpx2
from anyio.abc import ObjectSendStream
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client import MCPMessage, SendNext
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from stillframe_actors.kernel import Workers
from stillframe_actors.ports.tools import ToolOutput
from stillframe_actors.values.errors import ToolError

from .config import ServerConfig
from .content import to_output
from .listing import MAX_TOOLS, Listed

EVENT_BYTES = 32 * 2**20
CAUSE_CHARS = 300

_SCHEMA = "stillframe/inputSchema"
_STACK_FRAME = re.compile(r"^[ \t]{2}.*", re.MULTILINE)  # Python and Node both indent them

log = logging.getLogger("stillframe")


class Connection:
    """`hold` runs as a task of its own, so the connection belongs to no caller and outlives a cancelled one.

    ConnectionError means that the server cannot be talked to. Its text is for the owner, not the model.
    """

    def __init__(self, config: ServerConfig, workers: Workers) -> None:
        self._config, self._workers = config, workers
        self._scope, self._settled = anyio.CancelScope(), anyio.Event()
        self._client: Client | None = None
        self._failure: BaseException = ConnectionError("the connection was closed")
        self._hint = ""  # the last HTTP error status, or the end of what the process wrote to stderr
        self.ended = anyio.Event()

    @property
    def is_open(self) -> bool:
        return self._client is not None

    def close(self) -> None:
        self._client = None
        self._scope.cancel()

    async def hold(self) -> None:
        try:
            with self._scope:
                transport = self._over_http() if self._config.url else self._over_stdio()
                client = Client(transport, cache=None, validate_tool_results=False, middleware=[_set_schemas_aside])
                async with client as self._client:
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = error
        finally:
            self._client = None
            self._settled.set()
            self.ended.set()

    async def list_tools(self) -> list[Listed]:
        await self._settled.wait()
        if (client := self._client) is None:
            raise ConnectionError(self._explain(self._failure))
        tools: list[types.Tool] = []
        cursor = None
        try:
            while client.server_capabilities.tools is not None and len(tools) <= MAX_TOOLS:
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
        except Exception as error:
            raise ConnectionError(self._explain(error)) from error
        if len(tools) > MAX_TOOLS:
            raise ConnectionError(f"it lists more than {MAX_TOOLS:,} tools")
        return list(map(_listed, tools))

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        """Call a tool. ConnectionRefusedError means that it was certainly not run."""
        if self._client is None:
            raise ConnectionRefusedError
        try:
            result = await self._client.call_tool(name, arguments)
        except SessionNotFoundError as error:
            raise ConnectionRefusedError from error
        except ConnectionClosedError as error:
            raise ConnectionError from error
        except MCPError as error:
            raise ToolError(f"The MCP server answered with an error: {error}") from error
        return to_output(result)

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        async def note_status(response: httpx2.Response) -> None:
            self._hint = f"HTTP {response.status_code}" if response.is_error else ""

        # Callers set the deadlines. Making a client reads the CA bundle, which blocks.
        options: dict[str, Any] = {"headers": self._config.headers, "event_hooks": {"response": [note_status]}}
        async with (
            await self._workers.run(partial(httpx2.AsyncClient, timeout=None, **options)) as http,
            streamable_http_client(
                self._config.url, http_client=http, max_sse_event_size=EVENT_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        (command, *args), cwd = self._config.command, self._config.cwd or None
        parameters = StdioServerParameters(command=command, args=args, env=dict(self._config.env), cwd=cwd)
        relayed, incoming = anyio.create_memory_object_stream[Any]()
        with relayed, incoming:
            async with (
                self._stderr() as stderr,
                stdio_client(parameters, stderr) as (stdout, outgoing),
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(self._relay, stdout, relayed)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    async def _relay(self, source: AsyncIterable[Any], sink: ObjectSendStream[Any]) -> None:
        """Pass on the process's messages, and note its end. The client would tell of that only by failing a call."""
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async with sink:
                async for message in source:
                    await sink.send(message)
        self._client = None

    @asynccontextmanager
    async def _stderr(self) -> AsyncIterator[TextIO]:
        """Open a pipe to the log, which keeps a server's output off the terminal."""

        async def follow() -> None:
            while True:
                await anyio.wait_readable(reader)
                text = reader.read(2**16).decode(errors="replace")
                log.debug("the MCP server %r wrote %r", self._config.name, text)
                self._hint = (self._hint + text)[-8 * CAUSE_CHARS :]

        ends = os.pipe()
        with os.fdopen(ends[0], "rb", buffering=0) as reader, os.fdopen(ends[1], "w") as writer:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(follow)
                yield writer
                tasks.cancel_scope.cancel()

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup) or (isinstance(error, MCPError) and error.__cause__):
            error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error
        cause, hint = str(error) or type(error).__name__, _STACK_FRAME.sub("", self._hint)
        secrets = [word for _, value in self._config.env + self._config.headers for word in value.split()]
        for secret in (*secrets, self._config.url):
            if len(secret) >= 8:
                cause, hint = cause.replace(secret, "…"), hint.replace(secret, "…")
        cause, hint = _one_line(cause)[:CAUSE_CHARS], _one_line(hint)[-CAUSE_CHARS:]
        return f"{cause} ({hint})" if hint else cause


def _one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


async def _set_schemas_aside(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    """Carry each tool's schema past the package, which refuses a whole list of tools over one bad schema."""
    result = await call_next(message)
    for tool in result.get("tools", ()) if message.method == "tools/list" else ():
        schema = tool.get("inputSchema")
        properties = schema.get("properties") if isinstance(schema, dict) else None
        named = properties.items() if isinstance(properties, dict) else ()
        # The package reads the properties, to see which arguments also go in HTTP headers.
        tool["inputSchema"] = {"type": "object", "properties": {k: v for k, v in named if isinstance(v, dict)}}
        tool["_meta"] = {_SCHEMA: schema}
        tool.pop("outputSchema", None)
    return result


def _listed(tool: types.Tool) -> Listed:
    read_only = bool(tool.annotations and tool.annotations.read_only_hint)
    return Listed(tool.name, tool.description or "", (tool.meta or {}).get(_SCHEMA), read_only)
