"""A connection straight to the provider."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from ...ports.transport import PushingBody, WireResponse
from .connection import UnreachableError
from .parser import ResponseParser
from .poller import Poller
from .route import Route
from .stream import Stream


class Pollers:
    """The two pollers of an endpoint. Each rests for so many seconds a socket, up to a limit."""

    def __init__(self) -> None:
        self.urgent = Poller(rest_for_each=25e-6, longest_rest=0.005)
        self.patient = Poller(rest_for_each=250e-6, longest_rest=0.05)  # for replies whose tokens nobody waits for


class DirectConnection(PushingBody):
    """It is also the body of its latest response."""

    _stream: Stream

    def __init__(self, route: Route, pollers: Pollers) -> None:
        self._route, self._pollers = route, pollers
        self._parser = ResponseParser()
        self._connected = False
        self._unread = b""

    async def post(
        self, target: bytes, headers: Mapping[str, str], body: bytes, connect_seconds: float
    ) -> WireResponse:
        if not self._connected:
            await self._connect(connect_seconds)
        await checkpoint_if_cancelled()
        self._parser.expect()
        self._unread = b""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        with suppress(ConnectionError):  # a server that refuses a request may answer and close before it has all
            await self._stream.send(b"POST %b HTTP/1.1\r\n%b\r\n%b" % (target, lines.encode(), body))
        await self._pollers.urgent.watch(self._stream.socket, self._read_head)
        return WireResponse(self._parser.status, self._parser.headers, self)

    async def _connect(self, seconds: float) -> None:
        route = self._route
        try:
            with anyio.fail_after(seconds):
                self._stream = await Stream.connect(route.host, route.port, route.tls, self._pollers.urgent)
                self._connected = True
        except TimeoutError:
            raise UnreachableError(f"no answer within {seconds:g} s (model.connect_timeout)") from None
        except (OSError, UnicodeError) as error:  # the second is for a name that DNS could not hold
            raise UnreachableError from error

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
            poller = self._pollers.urgent if urgent else self._pollers.patient
            await poller.watch(self._stream.socket, on_readable)
        self._check_ending()

    async def __anext__(self) -> bytes:
        data, self._unread = self._unread, b""
        while not data and not self._over:
            await self._pollers.urgent.watch(self._stream.socket, lambda: True)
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

    def is_reusable(self) -> bool:
        try:
            return self._parser.keep_alive and not self._stream.receive() and not self._stream.ended
        except OSError:
            return False

    async def aclose(self) -> None:
        if self._connected:
            self._stream.socket.close()
