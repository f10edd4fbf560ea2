"""A real MCP server, written with the official package. `mcp_server.py FOLDER [PORT]`: stdio, or HTTP on that port.

It appends its process ID to FOLDER/pids, and each call of `act` to FOLDER/acts. Over HTTP it writes its port to
FOLDER/port, and /old is the same server as one from before the protocol became stateless.
"""

import os
import socket
import sys
import time
from pathlib import Path

import anyio
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

folder = Path(sys.argv[1])


class Server(MCPServer):
    async def list_tools(self):
        if (folder / "overloaded").exists():
            record("turned-away", "")
            raise RuntimeError("Try later")
        tools = await super().list_tools()
        if (folder / "reversed").exists():
            tools.reverse()
        return [tool for tool in tools if not (folder / f"hide-{tool.name}").exists()]


server = Server("test", log_level="CRITICAL")


def record(name, value):
    with (folder / name).open("a") as file:
        print(value, file=file)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="env.read")
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool(structured_output=False)
async def act(how: str):
    record("acts", how)
    match how:
        case "die":
            os._exit(1)
        case "freeze":
            time.sleep(600)
        case "stall":
            await anyio.sleep_forever()
        case "dawdle":
            while not (folder / "hurry").exists():
                await anyio.sleep(0.01)
            return "done"
        case "refuse":
            raise ToolError("No such order")
        case "draw":
            return ["A chart", Image(data=b"png", format="png")]
    return "x" * 5_000_000


def serve_http(port):
    import uvicorn
    from starlette.responses import Response

    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer the-right-token":
            return await Response(status_code=401)(scope, receive, send)
        if scope.get("path") == "/old":
            if headers.get(b"mcp-method") == b"server/discover":
                record("refused-discover", "")
                return await Response(status_code=400)(scope, receive, send)
            scope = {**scope, "path": "/mcp"}
        return await inner(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port))
    record("port", listener.getsockname()[1])
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


record("pids", os.getpid())
if len(sys.argv) > 2:
    serve_http(int(sys.argv[2]))
else:
    server.run()
