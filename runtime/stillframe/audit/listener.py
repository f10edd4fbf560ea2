"""Hearing a program's requests, in front of the simulator or of a real provider."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import suppress

import anyio
import httpx
import msgspec
import orjson

from stillframe_actors.ports.transport import WireResponse
from stillframe_actors.values.errors import ProviderError, UsageError

from ..simulator import Simulator, SimulatorOptions
from ..simulator.engine import MAX_BODY_BYTES
from .auditor import load_prices
from .keys import without_keys
from .ordering import StartOrder
from .prompts import dialect_at
from .usage import usage_in

MAX_RESPONSE_BYTES = 32 * 2**20  # a longer response is passed on whole, but its usage is not read
CONNECT_SECONDS = 30

# These describe one connection, and not the request or the response.
_PER_CONNECTION = {"connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "expect", "host"}
_PER_CONNECTION |= {"content-length", "proxy-authorization", "proxy-connection"}


class Upstream:
    """Passes each request to a provider, and its response back as it arrives. Bodies are never changed."""

    def __init__(self, url: str) -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host or self._url.query or self._url.userinfo:
            raise UsageError("--upstream must be a URL such as https://api.anthropic.com, with no query or password")
        timeout, limits = httpx.Timeout(None, connect=CONNECT_SECONDS), httpx.Limits(max_connections=None)
        self._client = httpx.AsyncClient(timeout=timeout, limits=limits)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def handle(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> WireResponse:
        if len(body) > MAX_BODY_BYTES:
            return _error(413, f"the request is larger than {MAX_BODY_BYTES:,} bytes")
        if not path.startswith("/"):
            return _error(400, "this is not a general proxy; make it the client's base URL")
        base = self._url.raw_path.rstrip(b"/")
        url = self._url.copy_with(raw_path=base.removesuffix(b"/v1" * path.startswith("/v1/")) + path.encode())
        passed = {name: value.encode("latin-1") for name, value in headers.items() if name not in _PER_CONNECTION}
        passed["accept-encoding"] = b"identity"  # the client may accept a compression that the audit cannot read
        request = httpx.Request(method, url, headers={k.encode(): v for k, v in passed.items()}, content=body)
        request.extensions["timeout"] = self._client.timeout.as_dict()
        try:
            response = await self._client.send(request, stream=True)
        except httpx.HTTPError as error:
            return _error(502, f"cannot reach {self._url.host}: {type(error).__name__}")
        kept = {name: value for name, value in response.headers.items() if name not in _PER_CONNECTION}
        return WireResponse(response.status_code, {k: v for k, v in kept.items() if v.isascii()}, _relay(response))


class Listener(Simulator):
    """Answers as the simulator, or as `upstream`, and gives `heard` a line of the log for each answered prompt."""

    def __init__(
        self, heard: Callable[[bytes], None], options: SimulatorOptions, upstream: Upstream | None = None
    ) -> None:
        super().__init__(options)
        load_prices()
        self.simulated = False  # whether a simulator has answered, here or upstream
        self._order, self._answer_with = StartOrder(heard), upstream.handle if upstream else super().handle

    async def handle(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, purpose: str = ""
    ) -> WireResponse:
        if method != "POST" or not dialect_at(path):
            return await self._answer_with(method, path, headers, body)
        started, ticket = time.time(), self._order.start()
        try:
            response = await self._answer_with(method, path, headers, body)
        except BaseException:
            self._order.end(ticket)
            raise
        if response.status != 200:
            self._order.end(ticket)
            return response
        self.simulated |= "x-stillframe-simulator" in response.headers

        def finished(answer: bytes) -> None:
            fields = {"time": started, "path": path.partition("?")[0], "usage": _usage(response, answer)}
            one_line = without_keys(body, headers).replace(b"\n", b" ").replace(b"\r", b" ")
            self._order.end(ticket, msgspec.json.encode({**fields, "body": msgspec.Raw(one_line)}) + b"\n")

        return WireResponse(response.status, response.headers, _copied(response.body, finished))


async def _copied(body: AsyncIterator[bytes], finished: Callable[[bytes], None]) -> AsyncIterator[bytes]:
    """Pass a body on, and give `finished` as much of it as came, even if the client left early."""
    copy = bytearray()
    try:
        async for chunk in body:
            if len(copy) < MAX_RESPONSE_BYTES:
                copy += chunk
            yield chunk
    finally:
        try:
            finished(bytes(copy))
        finally:
            if isinstance(body, AsyncGenerator):
                await body.aclose()


async def _relay(response: httpx.Response) -> AsyncIterator[bytes]:
    try:
        async for chunk in response.aiter_raw():
            yield chunk
    except httpx.HTTPError:
        raise ProviderError("the upstream cut the connection") from None  # so the client's is cut too
    finally:
        with anyio.CancelScope(shield=True):
            await response.aclose()


def _usage(response: WireResponse, body: bytes) -> object:
    with suppress(httpx.DecodingError):
        return usage_in(httpx.Response(200, headers=response.headers, content=body).content)
    return None


def _error(status: int, message: str) -> WireResponse:
    async def body() -> AsyncIterator[bytes]:
        yield orjson.dumps(
            {"type": "error", "error": {"type": "api_error", "message": f"[stillframe audit] {message}"}}
        )

    return WireResponse(status, {"content-type": "application/json"}, body())
