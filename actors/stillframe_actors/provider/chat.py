"""The Chat Completions dialect."""

from typing import Any

import msgspec
import orjson
from msgspec import Struct

from ..context import Prompt
from ..errors import ProviderError
from ..exchange import Completion, Exchange
from ..receipts import Usage
from ..settings import ModelSettings
from ..snapshot import ModelSpec, Snapshot
from ..transcript import AssistantMessage, StoredMessage, ToolCall, ToolResults, UserMessage
from . import faults
from .dialect import Decoder, decode_event


class ChatCompletions:
    path = "/chat/completions"

    def headers(self, settings: ModelSettings) -> dict[str, str]:
        return {"authorization": f"Bearer {settings.api_key}"} if settings.api_key else {}

    def encode(self, prompt: Prompt) -> bytes:
        snapshot = prompt.context.snapshot
        if "head" not in snapshot.wire:
            snapshot.wire["head"] = _encode_head(snapshot)
        return b",".join([snapshot.wire["head"], *prompt.encode(_encode_message)]) + b"]}"

    def decoder(self, model: ModelSpec, exchange: Exchange) -> Decoder:
        return ChatDecoder(model, exchange)


def _encode_head(snapshot: Snapshot) -> bytes:
    """The body up to and including the system message, with the list of messages left open."""
    model = snapshot.model
    body: dict[str, Any] = {"model": model.name, "stream": True, "stream_options": {"include_usage": True}}
    if model.max_tokens:
        body["max_tokens"] = model.max_tokens
    if model.temperature is not None:
        body["temperature"] = model.temperature
    body |= orjson.loads(model.extra_body)
    if snapshot.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": orjson.Fragment(t.parameters)},
            }
            for t in snapshot.tools
        ]
    body["messages"] = [{"role": "system", "content": "\n\n".join(snapshot.tiers)}]
    return orjson.dumps(body).removesuffix(b"]}")


def _encode_message(message: StoredMessage) -> bytes:
    match message:
        case UserMessage():
            return orjson.dumps({"role": "user", "content": message.sent_text})
        case AssistantMessage():
            item: dict[str, Any] = {"role": "assistant", "content": message.sent_text}
            if message.tool_calls:
                item["tool_calls"] = [
                    {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": _sendable(c.arguments)}}
                    for c in message.tool_calls
                ]
            return orjson.dumps(item)
        case ToolResults():
            return b",".join(
                orjson.dumps({"role": "tool", "tool_call_id": r.call_id, "content": r.sent_text})
                for r in message.results
            )


def _sendable(arguments: str) -> str:
    """Servers parse past arguments, and would refuse the whole request over broken ones."""
    try:
        return arguments if isinstance(orjson.loads(arguments), dict) else "{}"
    except orjson.JSONDecodeError:
        return "{}"


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(Struct):
    index: int = 0
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct):
    content: str | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class ChatDecoder(Decoder):
    def __init__(self, model: ModelSpec, exchange: Exchange) -> None:
        super().__init__(model, exchange)
        self._calls: dict[int, list[str]] = {}  # ID, name, then the pieces of the arguments
        self._finish_reason: str | None = None

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self._finish_reason = self._finish_reason or "stop"
            return
        chunk = decode_event(_CHUNK, data)
        if chunk.error:
            raise faults.from_response(500, {}, data)
        if usage := chunk.usage:
            details = usage.prompt_tokens_details or _Details()
            self.usage = Usage(
                usage.prompt_tokens, usage.completion_tokens, details.cached_tokens, details.cache_write_tokens
            )
        for choice in chunk.choices or ():
            self._finish_reason = choice.finish_reason or self._finish_reason
            if delta := choice.delta:
                if delta.content:
                    self.on_text(delta.content)
                for piece in delta.tool_calls or ():
                    self.started = True
                    call, function = self._calls.setdefault(piece.index, ["", ""]), piece.function or _Function()
                    call[:2] = piece.id or call[0], function.name or call[1]
                    call.append(function.arguments or "")

    def finish(self) -> Completion:
        if self._finish_reason is None:
            raise ProviderError("the provider's stream ended before the reply did", retryable=True)
        calls = tuple(ToolCall(call[0], call[1], "".join(call[2:])) for call in self._calls.values())
        message = AssistantMessage(self.text, calls)
        if self._finish_reason == "content_filter":
            return Completion(message, "refusal")
        return Completion(message, "length" if self._finish_reason == "length" else "finished")
