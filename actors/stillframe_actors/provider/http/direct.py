"""Connections straight to the provider."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import anyio
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled

from ...kernel import Pacer, Workers
from ...ports.transport import PushingBody, WireResponse
from .connection import UnreachableError
from .parser import ResponseParser
from .poller import Poller
from .route import Route
from .stream import PIECE_BYTES, Stream

MOST_CONNECTING = 256  # so few that none waits for the handshake thread until its timeout
CONNECTS_PER_PASS = 8


class DirectConnector:
    """Makes an endpoint's connections, and has what they share."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._urgent = Poller(reads_a_second=4000, longest_period=0.055)
        self._patient = Poller(reads_a_second=1000, longest_period=0.06)  # for replies whose tokens nobody waits for
        self._places, self._pacer = anyio.Semaphore(MOST_CONNECTING), Pacer(CONNECTS_PER_PASS)
        self._handshakes: Workers | None = None

    async def connect(self, seconds: float) -> "DirectConnection":
        async with self._places:
            await self._pacer.wait()
            try:
                with anyio.fail_after(seconds):
                    return DirectConnection(await self._open(), self._urgent, self._patient)
            except TimeoutError:
                raise UnreachableError(f"no answer within {seconds:g} s (model.connect_timeout)") from None
            except (OSError, UnicodeError) as error:  # the second is for a name that DNS could not hold
                raise UnreachableError from error

    async def _open(self) -> Stream:
        route = self._route
        stream = await Stream.connect(route.host, route.port)
        try:
            if route.tls:
                self._handshakes = self._handshakes or Workers("tls", 1)
                await stream.start_tls(route.tls, route.host, self._urgent, self._handshakes)
        except BaseException:
            stream.close(self._urgent)
            raise
        return stream

    async def aclose(self) -> None:
        self._urgent.close()
        self._patient.close()
        if self._handshakes:
            await self._handshakes.close(grace=1)


class DirectConnection(PushingBody):
    """It is also the body of its latest response."""

    def __init__(self, stream: Stream, urgent: Poller, patient: Poller) -> None:
        self._stream, self._urgent, self._patient = stream, urgent, patient
        self._parser = ResponseParser()
        self._unread = b""

    async def post(self, target: bytes, headers: Mapping[str, str], body: bytes) -> WireResponse:
        await checkpoint_if_cancelled()
        self._parser.expect()
        self._unread = b""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        with suppress(ConnectionError):  # a server that refuses a request may answer and close before it has all
            await self._stream.send(b"POST %b HTTP/1.1\r\n%b\r\n%b" % (target, lines.encode(), body[:PIECE_BYTES]))
            for start in range(PIECE_BYTES, len(body), PIECE_BYTES):  # a large body is never copied whole
                await checkpoint()
                await self._stream.send(body[start : start + PIECE_BYTES])
        await self._urgent.watch(self._stream.socket, self._read_head)
        return WireResponse(self._parser.status, self._parser.headers, self)

    async def push(self, take: Callable[[bytes], bool]) -> None:
        unread, self._unread = self._unread, b""
        urgent = take(unread) if unread else True

        def on_readable() -> bool:
            nonlocal urgent
            was_urgent = urgent
            if data := self._read():
                urgent = take(data)
            return self._over or urgent != was_urgent

        while not self._over:
            poller = self._urgent if urgent else self._patient
            await poller.watch(self._stream.socket, on_readable)
        self._check_ending()

    async def __anext__(self) -> bytes:
        data, self._unread = self._unread, b""
        while not data and not self._over:
            await self._stream.readable(self._urgent)
            data = self._read()
        if not data:
            self._check_ending()
            raise StopAsyncIteration
        return data

    def _read(self) -> bytes:
        return self._parser.feed(self._stream.receive())

    def _read_head(self) -> bool:
        self._unread += self._read()
        if not self._parser.status:
            self._check_ending()
        return bool(self._parser.status)

    @property
    def _over(self) -> bool:
        return self._parser.complete or self._stream.ended

    def _check_ending(self) -> None:
        if self._stream.ended:
            self._parser.feed_end()

    def is_finished(self) -> bool:
        return self._parser.keep_alive and not self._stream.ended

    def is_open(self) -> bool:
        try:
            return not self._stream.receive() and not self._stream.ended
        except OSError:
            return False

    async def aclose(self) -> None:
        self._stream.close(self._urgent, self._patient)
