"""The simulator on a port: as much HTTP/1.1 as the providers' clients use, with no dependency beyond h11."""

import logging
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import h11
from anyio.abc import SocketListener, SocketStream, TaskGroup

from stillframe_actors.ports.transport import WireResponse
from stillframe_actors.values.errors import ProviderError, UsageError

from .engine import MAX_BODY_BYTES, Simulator
from .wire import RefusalError

MAX_CONNECTIONS = 10_000
IDLE_SECONDS = 120

_log = logging.getLogger("stillframe")


@asynccontextmanager
async def serve(simulator: Simulator, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Serve a simulator, and give its address without `/v1`. An error in the block is raised unwrapped."""
    ipv6 = ":" in host
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ipv6 else socket.AF_INET, backlog=4096)
    except (OSError, TypeError) as error:
        raise UsageError(f"cannot listen on {host} port {port}: {error}") from None
    failure: BaseException | None = None
    with listening:
        address = f"http://{f'[{host}]' if ipv6 else host}:{listening.getsockname()[1]}"
        async with await SocketListener.from_socket(listening) as listener, anyio.create_task_group() as tasks:
            tasks.start_soon(_accept, listener, simulator, tasks)
            try:
                yield address
            except BaseException as error:
                failure = error
            tasks.cancel_scope.cancel()
    if failure:
        raise failure


async def _accept(listener: SocketListener, simulator: Simulator, tasks: TaskGroup) -> None:
    slots = anyio.Semaphore(MAX_CONNECTIONS)
    while True:
        await slots.acquire()
        try:
            tasks.start_soon(_converse, await listener.accept(), simulator, slots)
        except OSError:  # out of file descriptors: clients wait in the backlog until some are closed
            slots.release()
            await anyio.sleep(0.1)


async def _converse(stream: SocketStream, simulator: Simulator, slots: anyio.Semaphore) -> None:
    connection = h11.Connection(h11.SERVER)
    try:
        # A ProviderError is a stream that is cut on purpose, and the others are the client going away.
        with suppress(ProviderError, OSError, anyio.BrokenResourceError, anyio.EndOfStream):
            while True:
                await _send(stream, connection, *await _respond(stream, connection, simulator))
                if connection.our_state is not h11.DONE or connection.their_state is not h11.DONE:
                    break
                connection.start_next_cycle()
    finally:
        slots.release()
        with anyio.CancelScope(shield=True):
            await stream.aclose()


async def _respond(stream: SocketStream, connection: h11.Connection, simulator: Simulator) -> tuple[WireResponse, bool]:
    """The response to the next request, and whether it may have a body."""
    try:
        request, body = await _receive(stream, connection)
    except h11.RemoteProtocolError as error:
        return simulator.refuse("", RefusalError(f"this is not HTTP/1.1: {error}", error.error_status_hint)), True
    method, path = request.method.decode(), request.target.decode()
    headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
    try:
        return await simulator.handle(method, path, headers, body), method != "HEAD"
    except Exception:  # such as a mistake in `respond`, which must not end the other connections
        _log.exception("the simulator failed")
        return simulator.refuse(path, RefusalError("an internal error, which was logged", 500)), True


async def _receive(stream: SocketStream, connection: h11.Connection) -> tuple[h11.Request, bytes]:
    """Read one request. An oversized body is read to its end but not kept, so that its sender sees the refusal."""
    request: h11.Request | None = None
    body = bytearray()
    while True:
        match connection.next_event():
            case h11.Request() as head:
                request = head
                if connection.they_are_waiting_for_100_continue:
                    await stream.send(connection.send(h11.InformationalResponse(status_code=100, headers=[])))
            case h11.Data(data=data):
                if len(body) <= MAX_BODY_BYTES:
                    body += data
            case h11.EndOfMessage() if request:
                return request, bytes(body)
            case _:
                with anyio.fail_after(IDLE_SECONDS):
                    connection.receive_data(await stream.receive())


async def _send(stream: SocketStream, connection: h11.Connection, response: WireResponse, with_body: bool) -> None:
    head = connection.send(h11.Response(status_code=response.status, headers=list(response.headers.items())))
    try:
        async for chunk in response.body:
            if with_body:
                await stream.send(head + connection.send(h11.Data(data=chunk)))
                head = b""
    finally:
        if isinstance(response.body, AsyncGenerator):  # it may hold a connection, and the client may have left early
            await response.body.aclose()
    if tail := head + connection.send(h11.EndOfMessage()):
        await stream.send(tail)
