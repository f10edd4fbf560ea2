"""The HTTP transport, and the only module that imports httpx.

httpx's shared pool does work quadratic in its idle connections, so each connection here is a transport of
its own, kept on a last-in, first-out list. Admission bounds how many there are.
"""

import base64
import ipaddress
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
        except httpx.InvalidURL:  # its text could quote a password
            raise ConfigError("model.base_url is not a valid URL") from None
        self._name = f"{self._base.scheme}://{self._base.netloc.decode()}"  # without credentials or query
        login = f"{self._base.username}:{self._base.password}".encode()
        self._login = {"authorization": f"Basic {base64.b64encode(login).decode()}"} if self._base.userinfo else {}
        self._proxy = _proxy_for(self._base)
        try:
            plain = self._base.scheme == "http"
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else httpx.create_ssl_context()
        except OSError as error:
            raise ConfigError(f"the certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}") from None
        self._urls: dict[str, httpx.URL] = {}
        self._idle: deque[tuple[float, httpx.AsyncHTTPTransport]] = deque()
        try:
            self._idle.append((time.monotonic(), self._connect()))
        except (ImportError, ValueError, httpx.InvalidURL):
            raise ConfigError(
                "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must be an http(s) URL; SOCKS needs httpx[socks]"
            ) from None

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
        except (httpx.RequestError, ssl.SSLError) as error:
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
            path, mark, query = self._base.raw_path.partition(b"?")
            target = path.rstrip(b"/") + request.path.encode() + mark + query
            self._urls[request.path] = self._base.copy_with(raw_path=target, userinfo=b"")
        return httpx.Request(
            "POST",
            self._urls[request.path],
            headers={**self._login, **request.headers},
            content=request.body,
            # The provider client times the rest, with one timer for the request instead of one for each read.
            extensions={"timeout": {"connect": request.settings.connect_timeout}},
        )

    def _translate(self, error: Exception) -> ProviderError:
        if isinstance(error, httpx.LocalProtocolError):  # its text would quote the offending header
            return ProviderError("model.api_key or model.extra_headers holds a character that HTTP does not allow")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            problem = f"cannot reach {self._name} (model.base_url)"
        else:
            problem = f"the connection to {self._name} failed"
        reason = str(error) or type(error).__name__
        return ProviderError(f"{problem}: {reason}", retryable="CERTIFICATE_VERIFY_FAILED" not in reason)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._idle:
                await self._idle.pop()[1].aclose()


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
