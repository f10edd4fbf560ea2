"""`provider: local`: llama.cpp in a child process, which `local_server` runs.

A process keeps llama.cpp's threads, output and crashes away from the host, and can be stopped at once, even
in the middle of a download.
"""

import os
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import orjson

from stillframe_actors.kernel import Workers
from stillframe_actors.ports.transport import WireRequest, WireResponse
from stillframe_actors.values.errors import ConfigError

if TYPE_CHECKING:
    from stillframe_actors.provider.http import HttpTransport

MAX_CONTEXT = 2**24


class LocalModel:
    """A transport that starts its server again if that has died."""

    _child: "subprocess.Popen[bytes]"
    _transport: "HttpTransport"

    def __init__(
        self, model: str, context: int | None, workers: Workers, connect: Callable[[str], Awaitable["HttpTransport"]]
    ) -> None:
        self._model, self._context, self._workers, self._connect = model, context, workers, connect
        self._running: AsyncExitStack | None = None
        self._starting = anyio.Lock()

    async def start(self) -> None:
        async with self._starting:
            if self._running and self._child.poll() is None:
                return
            await self.aclose()
            async with AsyncExitStack() as stack:
                with anyio.CancelScope(shield=True):  # a child that has been started must be stopped
                    self._child = await self._workers.run(_spawn, self._model, self._context)
                stack.push_async_callback(self._stop, self._child)
                self._transport = await self._connect(await _address(self._child, self._model))
                stack.push_async_callback(self._transport.aclose)
                self._running = stack.pop_all()

    @asynccontextmanager
    async def post(self, request: WireRequest) -> AsyncIterator[WireResponse]:
        await self.start()
        async with self._transport.post(request) as response:
            yield response

    async def aclose(self) -> None:
        running, self._running = self._running, None
        if running:
            await running.aclose()

    async def _stop(self, child: "subprocess.Popen[bytes]") -> None:
        child.kill()  # it has nothing to save
        with anyio.CancelScope(shield=True):
            await self._workers.run(child.__exit__, None, None, None)


def _spawn(model: str, context: int | None) -> "subprocess.Popen[bytes]":
    if context and context > MAX_CONTEXT:
        raise ConfigError(f"model.context_length can be at most {MAX_CONTEXT:,} with model.provider 'local'")
    script = Path(__file__).with_name("local_server.py")
    # Its own session keeps the terminal's Ctrl-C from it, since that is meant for the turn.
    child = subprocess.Popen(
        [sys.executable, "-P", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
    )
    assert child.stdin
    # Other users and web pages can reach a loopback port, but cannot guess the path.
    child.stdin.write(orjson.dumps({"model": model, "context": context, "path": f"/{secrets.token_hex(16)}"}) + b"\n")
    return child


async def _address(child: "subprocess.Popen[bytes]", model: str) -> str:
    assert child.stdout
    line = b""
    while not line.endswith(b"\n"):
        await anyio.wait_readable(child.stdout.fileno())
        if not (more := os.read(child.stdout.fileno(), 65_536)):
            raise ConfigError(f"model.default: llama.cpp crashed while loading {model!r}; is there enough memory?")
        line += more
    report: dict[str, str] = orjson.loads(line)
    if "error" in report:
        raise ConfigError(f"model.default: {report['error']}")
    return report["url"]
