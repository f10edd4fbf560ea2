"""Connections through an HTTP, HTTPS or SOCKS proxy, by way of httpx.

httpx's pool does work quadratic in its idle connections, so each connection here is a pool of one.
"""

import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress

import anyio
import httpx

from ...ports.transport import WireResponse
from .connection import UnreachableError
from .route import Route

_ONE = httpx.Limits(max_connections=1, keepalive_expiry=None)


class ProxyConnector:
    def __init__(self, route: Route) -> None:
        self._route = route

    async def connect(self, seconds: float) -> "ProxiedConnection":
        return ProxiedConnection(self._route, seconds)

    async def aclose(self) -> None:
        pass


class ProxiedConnection:
    """It connects at its first request."""

    def __init__(self, route: Route, connect_seconds: float) -> None:
        self._extensions = {"timeout": {"connect": connect_seconds}}  # the provider client times the rest
        self._url = route.url.copy_with(username=None, password=None)
        tls = route.tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # without one, httpx would load certificates here
        self._transport = httpx.AsyncHTTPTransport(verify=tls, proxy=route.proxy, limits=_ONE)
        self._chunks: AsyncIterator[bytes] | None = None
        self._complete = False

    async def post(self, target: bytes, headers: Mapping[str, str], body: bytes) -> WireResponse:
        self._complete = False
        request = httpx.Request(
            "POST",
            self._url.copy_with(raw_path=target),
            headers=httpx.Headers(headers, encoding="utf-8"),
            content=body,
            extensions=self._extensions,
        )
        with _as_os_errors():
            response = await self._transport.handle_async_request(request)
        self._chunks = response.aiter_raw()
        return WireResponse(response.status_code, response.headers, self)

    def __aiter__(self) -> "ProxiedConnection":
        return self

    async def __anext__(self) -> bytes:
        with _as_os_errors():
            chunk = await anext(self._chunks, None) if self._chunks else None
        if chunk is None:
            self._complete = True
            raise StopAsyncIteration
        return chunk

    def is_finished(self) -> bool:
        return self._complete

    def is_open(self) -> bool:
        return True  # httpx itself replaces a connection that the other side has closed

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._transport.aclose()
            with suppress(OSError):
                async for _ in self:  # the only way to end httpx's inner generators, if they were left early
                    pass


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise UnreachableError from error
    except httpx.TransportError as error:
        raise OSError from error
