"""Running the app as a process: the socket, the HTTP server for each backend, and the drain on a signal."""

import logging
import resource
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
import uvicorn
import uvloop
from starlette.applications import Starlette

from stillframe_actors.values.errors import UsageError

from ..runtime import Runtime, system_of

BACKLOG = 8192
IDLE_SECONDS = 75  # longer than balancers keep an idle connection, so that it is never we who close it under them
LAST_WRITE_SECONDS = 5
UNREAD_SECONDS = 60

log = logging.getLogger("stillframe.server")

HttpServer = Callable[[Starlette, socket.socket, anyio.Event, float], Awaitable[None]]


def run(main: Callable[[], Awaitable[None]], backend: str) -> None:
    """Run `main` on the backend's event loop. For asyncio that is uvloop, which relays tokens for less CPU."""
    options = {"loop_factory": uvloop.new_event_loop} if backend == "asyncio" else {}
    anyio.run(main, backend=backend, backend_options=options)


def listen(host: str, port: int) -> socket.socket:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # each turn holds two sockets, and the usual soft limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (65_536 if hard == resource.RLIM_INFINITY else hard, hard))
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        raise UsageError(f"cannot listen on {host} port {port}: {str(error).partition(' (while')[0]}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # or a peer that never reads would keep its socket for good
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_SECONDS * 1000)
    return listener


async def serve(
    runtime: Runtime, app: Starlette, listener: socket.socket, backend: str, drain: float, ready: Callable[[], None]
) -> None:
    """Serve until SIGTERM or SIGINT. Running turns then get `drain` seconds, or until a second signal."""
    stopping = anyio.Event()

    async def await_signals() -> None:
        await anext(signals)
        stopping.set()
        log.info("stopping; running turns have %g s to end", drain)
        with anyio.move_on_after(drain):
            await anext(signals)
        sessions = system_of(runtime).sessions
        await sessions.stop(sessions.resident())  # each keeps its partial text, and its client is told

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with runtime, anyio.create_task_group() as tasks:
            tasks.start_soon(await_signals)
            ready()
            await SERVERS[backend](app, listener, stopping, drain + LAST_WRITE_SECONDS)
            tasks.cancel_scope.cancel()


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` has them


async def _on_uvicorn(app: Starlette, listener: socket.socket, stopping: anyio.Event, grace: float) -> None:
    config = uvicorn.Config(
        app,
        ws="none",
        backlog=BACKLOG,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=round(grace),
    )
    server = _Uvicorn(config)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve, [listener])
        await stopping.wait()
        server.should_exit = True


async def _on_hypercorn(app: Any, listener: socket.socket, stopping: anyio.Event, grace: float) -> None:
    import hypercorn.trio

    config = hypercorn.Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.backlog, config.keep_alive_timeout, config.graceful_timeout = BACKLOG, IDLE_SECONDS, grace
    config.errorlog, config.include_server_header = logging.getLogger("hypercorn.error"), False
    await hypercorn.trio.serve(app, config, shutdown_trigger=stopping.wait)


SERVERS: dict[str, HttpServer] = {"asyncio": _on_uvicorn, "trio": _on_hypercorn}
