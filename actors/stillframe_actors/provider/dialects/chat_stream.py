"""Replies in the Chat Completions dialect, as each compatible server writes it."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from ...values.exchange import Completion, Exchange
from ...values.receipts import Usage
from ...values.snapshot import ModelSpec
from ...values.transcript import AssistantMessage, Opaque, ToolCall
from .. import faults
from .base import Decoder, decode_event
from .body import Json

_STOPS: dict[str | None, Literal["length", "refusal"]] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_FAILURES = ("error", "abort", "insufficient_system_resource")


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None  # Gemini's signature


class _Part(Struct, gc=False):
    """Mistral's content is a list of these."""

    text: str | None = None
    thinking: "list[_Part] | str | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None
    reasoning_content: str | None = None  # DeepSeek, llama.cpp
    reasoning: str | None = None  # OpenRouter, Groq, Ollama, vLLM
    reasoning_details: list[Json] | None = None  # OpenRouter
    extra_content: Json | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    cost: Any = None  # OpenRouter


class _Groq(Struct, gc=False):
    usage: _Usage | None = None
    error: Any = None


class _Timings(Struct, gc=False):
    """llama.cpp's own counts."""

    cache_n: int | None = None
    prompt_n: int | None = None
    predicted_n: int | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    timings: _Timings | None = None
    error: Any = None
    object: str | None = None


class _Call(Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = []
    extra_content: Json | None = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class ChatDecoder(Decoder):
    def __init__(self, model: ModelSpec, exchange: Exchange) -> None:
        super().__init__(model, exchange)
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._reasoning: dict[str, list[str]] = {}  # by the field that it came in
        self._details: list[Json] = []
        self._extra_content: Json | None = None
        self._finish_reason: str | None = None
        self._refused = self._counted = False

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        if data.startswith(b"["):  # Gemini wraps an error in a list
            raise faults.from_stream(data)
        chunk = decode_event(_CHUNK, data)
        if chunk.usage or chunk.x_groq or chunk.timings:
            self._count(chunk)
        if chunk.error or chunk.object == "error" or (chunk.x_groq and chunk.x_groq.error):
            raise faults.from_stream(data)
        for choice in chunk.choices or ():
            if choice.error or choice.finish_reason in _FAILURES:
                raise faults.from_stream(msgspec.json.encode({"error": choice.error or choice.finish_reason}))
            if not choice.index:
                self._finish_reason = choice.finish_reason or self._finish_reason
                if choice.delta:
                    self._extend(choice.delta)

    def _count(self, chunk: _Chunk) -> None:
        timings = chunk.timings or _Timings()
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.usage):
            details = usage.prompt_tokens_details or _Details()
            reads = (details.cached_tokens, usage.prompt_cache_hit_tokens, timings.cache_n)
            read = next((figure for figure in reads if figure is not None), self.usage.cache_read_tokens)
            self.usage = Usage(usage.prompt_tokens, usage.completion_tokens, read, details.cache_write_tokens)
            self._counted = True
            if self.model.server == "openrouter" and isinstance(usage.cost, float):
                self.cost = usage.cost
        elif timings.prompt_n is not None and not self._counted:
            self.usage = Usage(timings.prompt_n + (timings.cache_n or 0), timings.predicted_n, timings.cache_n)

    def _extend(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._reasoning.setdefault(field, []).append(thought)
            self.on_reasoning(thought)
        if isinstance(delta.content, list):
            self._extend_parts(delta.content)
        elif delta.content:
            self.on_text(delta.content)
        if delta.refusal:
            self._refused = True
            self.on_text(delta.refusal)
        for piece in delta.tool_calls or ():
            self._extend_call(piece)
        for detail in delta.reasoning_details or ():
            self._extend_details(detail)
        self._extra_content = delta.extra_content or self._extra_content

    def _extend_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            if part.text:
                self.on_text(part.text)
            elif thinking := part.thinking:
                self.on_reasoning(thinking if isinstance(thinking, str) else "".join(p.text or "" for p in thinking))

    def _extend_call(self, piece: _CallDelta) -> None:
        self.started = True
        call, function = self._open.get(piece.index), piece.function or _Function()
        # Gemini gives no index, and some servers give every call the same one. A new call has a name and a new ID.
        if call is None or (function.name and call.name and (piece.id != call.id if piece.id else piece.index is None)):
            self._open[piece.index] = call = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or piece.id or "", call.name or function.name or ""
        call.extra_content = piece.extra_content or call.extra_content
        if (given := function.arguments) is not None:
            call.arguments.append(given if isinstance(given, str) else msgspec.json.encode(given).decode())

    def _extend_details(self, detail: Json) -> None:
        """A block's text comes in pieces and its signature last. It must go back whole."""
        self.started = True
        last = self._details[-1] if self._details else {}
        field = "summary" if detail.get("type") == "reasoning.summary" else "text"
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if last and same and "data" not in detail and not last.get("signature"):
            joined = f"{last.get(field) or ''}{detail.get(field) or ''}"
            last |= {key: value for key, value in detail.items() if value} | {field: joined}
        else:
            self._details.append(detail)

    def finish(self) -> Completion:
        # Some servers send no finish reason, and others no closing event. Either will do.
        if not self._finish_reason and not (self.ended and (self.started or self._counted)):
            raise faults.cut_short()
        stop = "refusal" if self._refused else _STOPS.get(self._finish_reason)
        # A call that was cut off before its arguments must not run as a call without any.
        calls = tuple(ToolCall(c.id, c.name, "".join(c.arguments) or ("{" if stop else "")) for c in self._calls)
        return Completion(AssistantMessage(self.text, calls, self._kept()), stop or "finished")

    def _kept(self) -> tuple[Opaque, ...]:
        """The fields that go back with this message. A server takes reasoning in the field that it wrote."""
        kept: Json = {}
        if self._details:
            kept["reasoning_details"] = self._details
        elif self.model.server != "groq":
            kept |= {field: "".join(pieces) for field, pieces in self._reasoning.items()}
        if self._extra_content:
            kept["extra_content"] = self._extra_content
        if any(call.extra_content for call in self._calls):
            kept["tool_calls"] = [call.extra_content for call in self._calls]
        signed = any(str(detail.get("format")).startswith("anthropic") for detail in self._details)
        return self.opaque(kept, bound=signed or bool(self.model.claude)) if kept else ()
