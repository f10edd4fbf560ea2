"""The HTTP transport, and the only module that imports httpx.

httpx's shared pool does work quadratic in its idle connections, so each connection here is a transport of
its own, kept on a last-in, first-out list. Admission bounds how many there are.
"""

import ssl
import time
import urllib.request
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import httpcore  # noqa: F401 (httpx would import it on the event loop)
import httpx

from ..errors import ConfigError, ProviderError
from ..transport import WireRequest, WireResponse

KEEP_ALIVE_SECONDS = 60


class HttpTransport:
    def __init__(self, base_url: str) -> None:
        """Blocks while it loads certificates: construct it in a thread."""
        try:
            self._base = httpx.URL(base_url)
        except httpx.InvalidURL as error:
            raise ConfigError(f"model.base_url is not a URL: {error}") from None
        self._name = f"{self._base.scheme}://{self._base.netloc.decode()}"  # without credentials or query
        proxies = {} if urllib.request.proxy_bypass(self._base.netloc.decode()) else urllib.request.getproxies()
        self._proxy = proxies.get(self._base.scheme) or proxies.get("all")
        plain = self._base.scheme == "http" and not self._proxy
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else httpx.create_ssl_context()
        self._urls: dict[str, httpx.URL] = {}
        self._idle: deque[tuple[float, httpx.AsyncHTTPTransport]] = deque()

    @asynccontextmanager
    async def post(self, request: WireRequest) -> AsyncIterator[WireResponse]:
        connection = self._idle.pop()[1] if self._idle else self._connect()
        try:
            response = await connection.handle_async_request(self._build(request))
            try:
                yield WireResponse(response.status_code, response.headers, response.aiter_bytes())
            finally:
                if not response.is_closed:
                    with anyio.CancelScope(shield=True):
                        await response.aclose()
        except httpx.RequestError as error:
            raise self._translate(error) from None
        finally:
            self._idle.append((time.monotonic(), connection))
        while self._idle and self._idle[0][0] < time.monotonic() - KEEP_ALIVE_SECONDS:
            await self._idle.popleft()[1].aclose()

    def _connect(self) -> httpx.AsyncHTTPTransport:
        limits = httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE_SECONDS)
        return httpx.AsyncHTTPTransport(verify=self._tls, limits=limits, proxy=self._proxy)

    def _build(self, request: WireRequest) -> httpx.Request:
        if request.path not in self._urls:
            self._urls[request.path] = self._base.copy_with(path=self._base.path.rstrip("/") + request.path)
        limits = request.settings
        timeouts = {"connect": limits.connect_timeout, "write": limits.idle_timeout, "read": limits.first_byte_timeout}
        return httpx.Request(
            "POST",
            self._urls[request.path],
            headers=request.headers,
            content=request.body,
            extensions={"timeout": timeouts},
        )

    def _translate(self, error: httpx.RequestError) -> ProviderError:
        if isinstance(error, httpx.LocalProtocolError):  # its text would quote the offending header
            return ProviderError("model.api_key or model.extra_headers holds a character that HTTP does not allow")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            problem = f"cannot reach {self._name} (model.base_url)"
        else:
            problem = f"the connection to {self._name} failed"
        return ProviderError(f"{problem}: {error or type(error).__name__}", retryable=True)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._idle:
                await self._idle.pop()[1].aclose()
