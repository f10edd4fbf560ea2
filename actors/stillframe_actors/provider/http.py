"""The HTTP transport, and the only module that imports httpx or httpcore, the layer beneath it.

Their pool does work quadratic in its idle connections, so here it only makes them. Idle ones are kept on a
last-in, first-out list, and admission bounds how many there are.
"""

import base64
import importlib.util
import ipaddress
import ssl
import time
import urllib.request
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import cast

import anyio
import httpcore
import httpx
from httpcore import AsyncConnectionInterface as Connection

from ..ports.transport import WireRequest, WireResponse
from ..values.errors import ConfigError, ProviderError

KEEP_ALIVE_SECONDS = 60

_FAULTS = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError, httpcore.TimeoutException, ssl.SSLError)


class HttpTransport:
    def __init__(self, base_url: str) -> None:
        """Blocks while it loads certificates: construct it in a thread."""
        try:
            self._base = base = httpx.URL(base_url)
        except httpx.InvalidURL:  # its text could quote a password
            raise ConfigError("model.base_url is not a valid URL") from None
        self._name = f"{base.scheme}://{base.netloc.decode()}"  # without credentials or query
        self._headers = {"host": base.netloc.decode(), "accept-encoding": "identity"}
        if base.userinfo:
            login = base64.b64encode(f"{base.username}:{base.password}".encode()).decode()
            self._headers["authorization"] = f"Basic {login}"
        try:
            tls = httpx.create_ssl_context() if base.scheme == "https" else None
        except OSError as error:
            raise ConfigError(f"the certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}") from None
        self._pool = httpcore.AsyncConnectionPool(tls, _proxy(base), keepalive_expiry=KEEP_ALIVE_SECONDS)
        self._urls: dict[str, httpcore.URL] = {}
        self._idle: deque[tuple[float, Connection]] = deque()

    @asynccontextmanager
    async def post(self, request: WireRequest) -> AsyncIterator[WireResponse]:
        outgoing = self._build(request)
        connection = await self._reuse() or self._pool.create_connection(outgoing.url.origin)
        try:
            response = await connection.handle_async_request(outgoing)
            body = aiter(cast(AsyncIterable[bytes], response.stream))
            try:
                headers = {name.decode().lower(): value.decode("latin-1") for name, value in response.headers}
                if response.status == 200 and headers.get("content-encoding", "identity") != "identity":
                    raise ProviderError(f"{self._name} compressed its reply despite `accept-encoding: identity`")
                yield WireResponse(response.status, headers, body)
            finally:
                with anyio.CancelScope(shield=True), suppress(*_FAULTS):
                    await response.aclose()
                    async for _ in body:  # the only way to end httpcore's inner generator, if it was left early
                        pass
        except _FAULTS as error:
            raise self._translate(error) from None
        finally:
            if connection.is_available():
                self._idle.append((time.monotonic(), connection))
            else:
                await _close(connection)

    async def _reuse(self) -> Connection | None:
        while self._idle and self._idle[0][0] < time.monotonic() - KEEP_ALIVE_SECONDS:
            await _close(self._idle.popleft()[1])
        while self._idle:
            _, connection = self._idle.pop()
            if not connection.has_expired():  # the server may have closed it
                return connection
            await _close(connection)
        return None

    def _build(self, request: WireRequest) -> httpcore.Request:
        if request.path not in self._urls:
            path, mark, query = self._base.raw_path.partition(b"?")
            target = path.rstrip(b"/") + request.path.encode() + mark + query
            self._urls[request.path] = _url(self._base, target)
        headers = {**self._headers, **request.headers, "content-length": str(len(request.body))}
        return httpcore.Request(
            b"POST",
            self._urls[request.path],
            headers=[(name.encode(), value.encode()) for name, value in headers.items()],
            content=request.body,
            # The provider client times the rest, with one timer for the request instead of one for each read.
            extensions={"timeout": {"connect": request.settings.connect_timeout}},
        )

    def _translate(self, error: Exception) -> ProviderError:
        if isinstance(error, httpcore.LocalProtocolError):  # its text would quote the offending header
            return ProviderError("model.api_key or model.extra_headers holds a character that HTTP does not allow")
        if isinstance(error, httpcore.ConnectError | httpcore.ConnectTimeout):
            problem = f"cannot reach {self._name} (model.base_url)"
        else:
            problem = f"the connection to {self._name} failed"
        cause: BaseException = error
        while not str(cause) and cause.__cause__:  # trio wraps a TLS failure in an error without text
            cause = cause.__cause__
        reason = str(cause) or type(error).__name__
        return ProviderError(f"{problem}: {reason}", retryable="CERTIFICATE_VERIFY_FAILED" not in reason)

    async def aclose(self) -> None:
        while self._idle:
            await _close(self._idle.pop()[1])


async def _close(connection: Connection) -> None:
    with anyio.CancelScope(shield=True):
        await connection.aclose()


def _url(url: httpx.URL, target: bytes = b"/") -> httpcore.URL:
    return httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=target)


def _proxy(url: httpx.URL) -> httpcore.Proxy | None:
    if not (address := _proxy_for(url)):
        return None
    try:
        proxy = httpx.Proxy(address)
    except (ValueError, httpx.InvalidURL):  # its text could quote a password
        raise ConfigError("the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http(s) or socks5 URL") from None
    if proxy.url.scheme.startswith("socks") and not importlib.util.find_spec("socksio"):
        raise ConfigError("the SOCKS proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY needs `pip install httpx[socks]`")
    return httpcore.Proxy(_url(proxy.url), proxy.raw_auth)


def _proxy_for(url: httpx.URL) -> str | None:
    """A proxy's loopback is not ours, so those addresses never go through one."""
    try:
        loopback = ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        loopback = url.host == "localhost"
    if loopback or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
