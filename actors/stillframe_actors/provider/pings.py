"""Keep-alive pings on the wire: the last request again, asking for no output or for as little as is allowed.

Anthropic and OpenAI's Responses have a pre-warm request, which generates nothing. It is not streamed, so its answer is
given to the dialect's decoder as a stream's events.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
import orjson
from msgspec import Raw
from msgspec.structs import replace

from ..ports.transport import Transport, WireRequest, WireResponse
from ..values.caching import cache_seconds, minimum_tokens
from ..values.errors import ProviderError
from ..values.events import Notice
from ..values.keep_alive import KeepAlive, planned_pings
from ..values.receipts import Purpose, Usage
from ..values.snapshot import ModelSpec
from . import prices
from .dialects.chat import output_limit_field
from .dialects.markers import takes_breakpoints

LEAST_OUTPUT = 16  # tokens; OpenAI refuses a lower limit
MAX_ANSWER_BYTES = 16 * 2**20

_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_EVENTS = {
    "anthropic_messages": b'data: {"type":"message_start","message":%b}\n\ndata: {"type":"message_stop"}\n\n',
    "responses": b'data: {"type":"response.completed","response":%b}\n\n',
}


def planned(setting: KeepAlive, model: ModelSpec, info: "prices.Tariff | None", tokens: int, at: float) -> int:
    """The most pings to send after a prompt of this size. One that is too short to be cached gets none."""
    if setting == "off" or tokens < minimum_tokens(model):
        return 0
    usages = Usage(tokens, 0, tokens, 0), Usage(tokens, 0, 0, tokens)
    hit, miss = (prices.cost(info, model, usage, None, at) if info else None for usage in usages)
    return planned_pings(setting, cache_seconds(model), hit, miss)


def following(
    purpose: Purpose, usage: Usage, setting: KeepAlive, model: ModelSpec, info: "prices.Tariff | None", at: float
) -> int:
    """The most pings to send after a request with this usage. There are none unless it shows a cache at work."""
    tokens, read = usage.input_tokens or 0, usage.cache_read_tokens
    if purpose == "keep_alive":
        cached = (read or 0) > tokens / 2  # after a miss, the provider is not keeping what it is sent
    else:  # a gateway may drop the markers that Claude needs
        cached = purpose == "turn" and read is not None and bool(not model.claude or read or usage.cache_write_tokens)
    return planned(setting, model, info, tokens, at) if cached else 0


def notices(usage: Usage, setting: KeepAlive, model: ModelSpec, info: "prices.Tariff | None") -> tuple[Notice, ...]:
    """Why keep-alive can do nothing for this model, if so."""
    if usage.cache_read_tokens is None:
        return (Notice("keep_alive", f"no ping is sent, since {model.name} did not report its cached tokens"),)
    if setting == "auto" and not info:
        return (
            Notice(
                "keep_alive", f"no ping is sent, since auto needs a price for {model.name}; give minutes or model.price"
            ),
        )
    return ()


def as_ping(body: bytes, model: ModelSpec) -> tuple[bytes, bool]:
    """A request's body as a ping, and whether that is a pre-warm request. The prompt keeps its bytes."""
    fields: dict[str, object] = dict(given := msgspec.json.decode(body, type=dict[str, Raw]))

    def section(name: str) -> dict[str, object]:
        value = orjson.loads(bytes(given.get(name, b"{}")))
        return value if isinstance(value, dict) else {}

    if "budget_tokens" in section("thinking"):  # the limit must exceed it, and it is part of the cache's key
        raise ProviderError(f"{model.name} cannot be pinged while it has a thinking budget (model.reasoning_effort)")
    must_generate = section("output_config").get("format") or section("tool_choice").get("type") in ("any", "tool")
    if model.dialect == "anthropic_messages" and model.claude and not must_generate:
        fields |= {"stream": False, "max_tokens": 0}
    elif model.dialect == "responses" and takes_breakpoints(model):
        fields |= {"stream": False, "prompt_cache_options": section("prompt_cache_options") | {"prewarm": True}}
    else:
        usual = "max_output_tokens" if model.dialect == "responses" else output_limit_field(model)
        fields[next((name for name in _LIMITS if name in given), usual)] = LEAST_OUTPUT
    return msgspec.json.encode(fields), fields.get("stream") is False


class PingTransport:
    """Sends each request that it is given as a ping."""

    def __init__(self, transport: Transport, model: ModelSpec) -> None:
        self._transport, self._model = transport, model

    @asynccontextmanager
    async def post(self, request: WireRequest) -> AsyncIterator[WireResponse]:
        body, prewarm = as_ping(request.body, self._model)
        async with self._transport.post(replace(request, body=body)) as response:
            if prewarm and response.status == 200:
                response = WireResponse(200, response.headers, _one(await self._events(response)))
            yield response

    async def _events(self, response: WireResponse) -> bytes:
        answer = bytearray()
        async for chunk in response.body:
            answer += chunk
            if len(answer) > MAX_ANSWER_BYTES:
                raise ProviderError(f"the answer to a ping is over the limit of {MAX_ANSWER_BYTES // 2**20} MiB")
        try:
            return _EVENTS[self._model.dialect] % orjson.dumps(orjson.loads(answer))  # on one line
        except orjson.JSONDecodeError:
            return bytes(answer)  # a gateway streamed it anyway, or else the reader says what is wrong


async def _one(chunk: bytes) -> AsyncIterator[bytes]:
    yield chunk
