"""One request, from its bytes to its response: check, fail on purpose, read the cache, wait, write it, stream."""

import math
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager

import msgspec
import orjson

from stillframe_actors.ports.clock import Clock, SystemClock
from stillframe_actors.ports.transport import WireRequest, WireResponse
from stillframe_actors.values.errors import ProviderError

from . import notes, replies
from .cache import Cache
from .chat import Chat
from .contents import check_schemas
from .faults import Fault, Faults
from .messages import Messages
from .options import Answer, Question, SimulatorOptions
from .prefix import Prefix, Reader, Scan
from .responses import Responses, Stored
from .rules import Rules, rules_for
from .wire import PAUSE, Dialect, Part, RefusalError, Reply, Request

MAX_BODY_BYTES = 32 * 2**20

_JSON = {"x-stillframe-simulator": "1", "content-type": "application/json"}
_EVENTS = {**_JSON, "content-type": "text/event-stream", "cache-control": "no-cache"}
_COUNT = "/messages/count_tokens"
_DIALECTS: dict[str, Dialect] = {
    "/chat/completions": Chat(),
    "/responses": Responses(),
    "/messages": Messages(),
    _COUNT: Messages(),
}
_MODEL = {"id": "simulator", "object": "model", "created": 0, "owned_by": "stillframe"}  # for both vendors' SDKs
_MODEL |= {"type": "model", "display_name": "Simulator", "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}


class Simulator:
    """A `Transport`, so `Runtime(model=Simulator())` needs no socket. `server.serve` puts one on a port."""

    def __init__(self, options: SimulatorOptions | None = None, clock: Clock | None = None) -> None:
        self._options, self._clock = options or SimulatorOptions(), clock or SystemClock()
        self._reader, self._cache, self._faults = Reader(), Cache(self._options.capacity_blocks), Faults(self._options)
        self._stored = Stored()

    @asynccontextmanager
    async def post(self, request: WireRequest) -> AsyncIterator[WireResponse]:
        headers = {name.lower(): value for name, value in request.headers.items()}
        yield await self.handle("POST", request.path, headers, request.body, request.purpose)

    async def handle(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, purpose: str = ""
    ) -> WireResponse:
        """Answer one request, whose header names are in lower case. A body that is cut raises ProviderError."""
        route = _route(path)
        try:
            self._authenticate(headers)
            if (method, route) == ("GET", "/models"):
                return _json({"object": "list", "data": [_MODEL], "has_more": False})
            if method != "POST" or route not in _DIALECTS:
                known = ", ".join(f"/v1{route}" for route in _DIALECTS)
                raise RefusalError(f"there is no {method} {path[:200]}; POST to one of {known}", 404)
            if len(body) > MAX_BODY_BYTES:
                raise RefusalError(f"the request is larger than {MAX_BODY_BYTES:,} bytes", 413)
            return await self._complete(route, headers, body, purpose)
        except RefusalError as refusal:
            return self.refuse(path, refusal)

    def refuse(self, path: str, refusal: RefusalError) -> WireResponse:
        headers, wait = _JSON, self._options.retry_after_seconds
        if refusal.status == 429:
            headers = {**headers, "retry-after": str(math.ceil(wait)), "retry-after-ms": str(round(wait * 1000))}
        return _json(_DIALECTS.get(_route(path), Chat()).error(refusal), refusal.status, headers)

    def _authenticate(self, headers: Mapping[str, str]) -> None:
        key = self._options.api_key
        if key and headers.get("x-api-key") != key and headers.get("authorization") != f"Bearer {key}":
            raise RefusalError("the API key is missing or wrong", 401, "invalid_api_key")

    async def _complete(self, route: str, headers: Mapping[str, str], body: bytes, purpose: str) -> WireResponse:
        options, dialect, started = self._options, _DIALECTS[route], self._clock.now()
        try:
            request = dialect.read(body, headers)
            self._stored.restore(request)
            rules = rules_for(request.model, dialect.name, options)
            prefix, last = self._reader.read(dialect, request, rules)
            check_schemas(request.model, bytes(request.tools))
        except (msgspec.DecodeError, UnicodeError, RecursionError, orjson.JSONEncodeError) as error:
            raise RefusalError(f"the request is not valid: {error}") from None
        if route == _COUNT:
            return _json({"input_tokens": prefix.tokens})
        self._check(dialect, request, prefix)
        fault = self._faults.draw(prefix.key)
        if fault == "rate_limit":
            raise RefusalError("Rate limit reached.", 429, "rate_limit_exceeded")
        if fault == "overload":
            raise RefusalError("Overloaded.", dialect.overloaded, "server_is_overloaded")

        bill, write = self._cache.read(prefix, request, rules, started)
        if isinstance(dialect, Messages) and (room := options.context_window - prefix.tokens) < (
            request.max_tokens or 0
        ):
            request.max_tokens, request.limited_by_window = room, True
        request.schema = replies.wanted_schema(request, prefix)
        reply = replies.compose(self._answer(dialect, request, prefix, last, purpose), request, prefix, bill, started)
        await self._sleep(options.first_token_seconds + (bill.input - bill.read) * options.seconds_per_input_token)
        write()
        self._stored.keep(request, reply)
        self._keep_reply(reply, Scan(dialect, request, rules), prefix, rules)

        seconds = bill.output * options.seconds_per_output_token
        if request.stream:
            chunks = _chunks(dialect.events(reply, request, options.stream_chunks), options.stream_chunks)
            return WireResponse(200, _EVENTS, self._stream(chunks, seconds, fault))
        await self._sleep(seconds)
        whole = orjson.dumps(dialect.whole(reply))
        return WireResponse(200, _JSON, self._stream([whole[: len(whole) // 2], whole[len(whole) // 2 :]], 0, fault))

    def _check(self, dialect: Dialect, request: Request, prefix: Prefix) -> None:
        if request.max_tokens is None and isinstance(dialect, Messages):
            raise RefusalError("max_tokens: Field required")
        if not prefix.tokens:
            raise RefusalError("the prompt is empty")
        if request.forced_tool and request.forced_tool not in prefix.tools:
            raise RefusalError(f"tool_choice: there is no tool named {request.forced_tool!r}")
        if prefix.tokens > (window := self._options.context_window):
            message = dialect.overflow.format(tokens=prefix.tokens, window=window)
            raise RefusalError(message, code="context_length_exceeded")

    def _answer(self, dialect: Dialect, request: Request, prefix: Prefix, last: list[Part], purpose: str) -> Answer:
        question = Question(
            model=request.model,
            dialect=dialect.name,
            purpose=purpose,
            system=prefix.system,
            text=notes.without_notes("\n".join(part.text for part in last if part.kind != "media")),
            after_tool=prefix.kind == "result" or (prefix.kind == "media" and prefix.tool_rounds > 0),
            tool_rounds=prefix.tool_rounds,
            tools=prefix.tools,
            messages=len(request.messages),
            input_tokens=prefix.tokens,
            digest=int.from_bytes(prefix.key[:8]),
        )
        if respond := self._options.respond:
            return respond(question)
        return replies.default_answer(question, request, prefix.corrections, self._options.output_tokens)

    def _keep_reply(self, reply: Reply, scan: Scan, prefix: Prefix, rules: Rules) -> None:
        if rules.cache == "blocks" and rules.keeps_replies:
            parts = [Part("assistant", "text", reply.text)] if reply.text else []
            parts += [Part("assistant", "call", name + arguments, ref) for ref, name, arguments in reply.calls]
            self._cache.keep(scan.extend(prefix, parts), rules, self._clock.now())

    async def _stream(self, chunks: list[bytes], seconds: float, fault: Fault | None) -> AsyncIterator[bytes]:
        """Yield the chunks over `seconds`. A fault strikes after the first, which holds a token and never the end."""
        yield chunks[0]
        if fault == "cut":
            raise ProviderError("the simulator cut the connection", retryable=True)
        if fault == "stall":
            await self._sleep(self._options.stall_seconds)
        for chunk in chunks[1:]:
            await self._sleep(seconds / (len(chunks) - 1))
            yield chunk

    async def _sleep(self, seconds: float) -> None:
        if seconds > 0:
            await self._clock.sleep(seconds)


def _route(path: str) -> str:
    return path.partition("?")[0].removeprefix("/v1")


def _chunks(events: Iterator[bytes], most: int) -> list[bytes]:
    """The events up to the first token, then the rest in at most `most - 1` chunks, and at least one."""
    runs: list[list[bytes]] = [[]]
    for event in events:
        if event is PAUSE:
            runs.append([])
        else:
            runs[-1].append(event)
    first, *rest = runs if len(runs) > 1 else (runs[0][:1], runs[0][1:])
    size = math.ceil(len(rest) / max(most - 1, 1))
    return [b"".join(first), *(_join(rest[start : start + size]) for start in range(0, len(rest), size))]


def _join(runs: Iterable[list[bytes]]) -> bytes:
    return b"".join(map(b"".join, runs))


def _json(value: object, status: int = 200, headers: Mapping[str, str] = _JSON) -> WireResponse:
    async def body() -> AsyncIterator[bytes]:
        yield orjson.dumps(value)

    return WireResponse(status, headers, body())
