"""The connections to one endpoint. Idle ones are reused last in, first out, and admission bounds how many there are."""

import re
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from ...ports.transport import WireRequest, WireResponse
from ...values.errors import ProviderError
from .compression import decompressed
from .connection import Connection, Connector, UnreachableError
from .direct import DirectConnector
from .proxied import ProxyConnector
from .route import Route

KEEP_ALIVE_SECONDS = 60
DEAD_WITHIN_SECONDS = 2  # a reused connection that fails this soon, and without an answer, had died while idle

_HEADER_NAMES = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]*")
_LINE_ENDS = re.compile(r"[\r\n\0]")


class HttpTransport:
    def __init__(self, base_url: str) -> None:
        """This blocks while it loads certificates, so construct it in a thread."""
        self._route = route = Route(base_url)
        self._connector: Connector = ProxyConnector(route) if route.proxy else DirectConnector(route)
        self._idle: deque[tuple[float, Connection]] = deque()
        self._closed = False

    @asynccontextmanager
    async def post(self, request: WireRequest) -> AsyncIterator[WireResponse]:
        try:
            connection, response = await self._send(request)
            try:
                if (encoding := response.headers.get("content-encoding", "").lower()) in ("", "identity"):
                    yield response
                else:
                    async with aclosing(decompressed(response.body, encoding, self._route.name)) as body:
                        yield WireResponse(response.status, response.headers, body)
            finally:
                if connection.is_finished() and not self._closed:
                    self._idle.append((time.monotonic(), connection))
                else:
                    await connection.aclose()
        except OSError as error:
            raise self._explain(error) from None

    async def _send(self, request: WireRequest) -> tuple[Connection, WireResponse]:
        """Send on an idle connection if there is one. If that turns out to be dead, send again on a new one."""
        if connection := await self._take_idle():
            began = time.monotonic()
            try:
                return connection, await self._send_on(connection, request)
            except OSError:
                if time.monotonic() - began > DEAD_WITHIN_SECONDS:
                    raise
        connection = await self._connector.connect(request.settings.connect_timeout)
        return connection, await self._send_on(connection, request)

    async def _send_on(self, connection: Connection, request: WireRequest) -> WireResponse:
        headers = {**self._route.headers, **request.headers, "content-length": str(len(request.body))}
        try:
            if not _HEADER_NAMES.fullmatch("".join(headers)) or _LINE_ENDS.search("".join(headers.values())):
                raise ProviderError("model.api_key or model.extra_headers holds a character that HTTP does not allow")
            return await connection.post(self._route.target(request.path), headers, request.body)
        except BaseException:
            await connection.aclose()
            raise

    async def _take_idle(self) -> Connection | None:
        while self._idle and self._idle[0][0] < time.monotonic() - KEEP_ALIVE_SECONDS:
            await self._idle.popleft()[1].aclose()
        while self._idle:
            _, connection = self._idle.pop()
            if connection.is_open():
                return connection
            await connection.aclose()
        return None

    def _explain(self, error: OSError) -> ProviderError:
        route = self._route
        way = f" through the proxy {route.proxy.url.netloc.decode()}" if route.proxy else ""
        if isinstance(error, UnreachableError):
            problem = f"cannot reach {route.name} (model.base_url){way}"
        else:
            problem = f"the connection to {route.name}{way} failed"
        cause: BaseException = error
        while not str(cause) and cause.__cause__:  # an error that only wraps another has no text
            cause = cause.__cause__
        reason = str(cause) or type(cause).__name__
        return ProviderError(f"{problem}: {reason}", retryable="CERTIFICATE_VERIFY_FAILED" not in reason)

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop()[1].aclose()
        await self._connector.aclose()
