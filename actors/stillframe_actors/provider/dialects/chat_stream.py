"""Replies in the Chat Completions dialect, as each compatible server writes it."""

from typing import Any

import msgspec
from msgspec import Struct

from ...values.exchange import Completion, Exchange
from ...values.receipts import Usage
from ...values.snapshot import ModelSpec
from ...values.transcript import AssistantMessage, Opaque, ToolCall
from .. import faults
from . import calls
from .base import Decoder, count, decode_event
from .body import Json
from .endings import Ending, ending_of
from .think_tags import ThinkTags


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
    native_finish_reason: Any = None  # OpenRouter
    content_filter_results: Any = None  # Azure
    error: Any = None


class _Details(Struct, gc=False):
    cached_tokens: Any = None
    cache_write_tokens: Any = None


class _Usage(Struct, gc=False):
    prompt_tokens: Any = None
    completion_tokens: Any = None
    prompt_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: Any = None  # DeepSeek
    total_tokens: Any = None
    cost: Any = None  # this and the rest are OpenRouter's
    is_byok: Any = None
    cost_details: Any = None


class _Groq(Struct, gc=False):
    usage: _Usage | None = None
    error: Any = None


class _Timings(Struct, gc=False):
    """llama.cpp's own counts."""

    cache_n: Any = None
    prompt_n: Any = None
    predicted_n: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    timings: _Timings | None = None
    error: Any = None
    object: str | None = None
    message: Any = None  # this and the next are an error's, where a gateway does not wrap it in `error`
    detail: Any = None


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
        self._tags = ThinkTags("thought" if model.server == "gemini" else "think")
        self._ending: Ending | None = None
        self._reason = ""
        self._refused = self._counted = False

    def feed(self, data: bytes) -> None:
        try:
            chunk = _CHUNK.decode(data)
        except (ValueError, RecursionError, msgspec.DecodeError):
            if data == b"[DONE]":
                self.ended = True
                return
            if data.startswith(b"["):  # Gemini wraps an error in a list
                raise faults.from_stream(data) from None
            chunk = decode_event(_CHUNK, data)
        if chunk.usage or chunk.x_groq or chunk.timings:
            self._count(chunk)
        if chunk.error or chunk.object == "error" or (chunk.x_groq and chunk.x_groq.error):
            raise faults.from_stream(data)
        if chunk.choices is None and not chunk.usage and (chunk.message or chunk.detail):
            raise faults.from_stream(data)
        for choice in chunk.choices or ():
            if choice.error:
                raise faults.from_stream(msgspec.json.encode({"error": choice.error}))
            if not choice.index:
                if choice.delta:
                    self._extend(choice.delta)
                if choice.finish_reason:
                    self._end(choice.finish_reason, choice.native_finish_reason, choice.content_filter_results)

    def _end(self, reason: str, native: object, filters: object) -> None:
        if isinstance(native, str) and "error" in native.lower():  # OpenRouter reports some of those as `stop`
            reason = native
        if (ending := ending_of(reason)) == "finished" and self._ending:  # a gateway may add a `stop` of its own
            return
        results = filters.items() if isinstance(filters, dict) else ()
        filtered = [name for name, result in results if isinstance(result, dict) and result.get("filtered")]
        self._ending, self._reason = ending, ", ".join([reason, *filtered])

    def _count(self, chunk: _Chunk) -> None:
        timings = chunk.timings or _Timings()
        cached = count(timings.cache_n)
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.usage):
            details = usage.prompt_tokens_details or _Details()
            reads = (count(details.cached_tokens), count(usage.prompt_cache_hit_tokens), cached)
            read = next((figure for figure in reads if figure is not None), self.usage.cache_read_tokens)
            prompt, output, total = map(count, (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens))
            if prompt and total and total - prompt > (output or 0):  # Gemini counts its thinking only in the total
                output = total - prompt
            self.usage = Usage(prompt, output, read, count(details.cache_write_tokens))
            self._counted = True
            if self.model.server == "openrouter":
                self.cost = _cost(usage)
        elif (fresh := count(timings.prompt_n)) is not None and not self._counted:
            self.usage = Usage(fresh + (cached or 0), count(timings.predicted_n), cached)

    def _extend(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._reasoning.setdefault(field, []).append(thought)
            self.on_reasoning(thought)
        if content := delta.content:
            if not isinstance(content, str):
                self._extend_parts(content)
            elif self._tags.passed:
                self.on_text(content)
            else:
                self._tags.feed(content, self)
        if delta.refusal:
            self._refused = True
            self.on_text(delta.refusal)
        if delta.tool_calls:
            for piece in delta.tool_calls:
                self._extend_call(piece)
        if delta.reasoning_details:
            for detail in delta.reasoning_details:
                self._extend_details(detail)
        if delta.extra_content:
            self._extra_content = delta.extra_content

    def _extend_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            if part.text:
                self._tags.feed(part.text, self)
            elif thinking := part.thinking:
                self.on_reasoning(thinking if isinstance(thinking, str) else "".join(p.text or "" for p in thinking))

    def _extend_call(self, piece: _CallDelta) -> None:
        call, function = self._open.get(piece.index), piece.function or _Function()
        if call is None and self._continues_last(piece.id, function):
            call = self._calls[-1]
        # Gemini gives no index, and some servers give every call the same one. A new call has a name and a new ID.
        if call is None or (function.name and call.name and (piece.id != call.id if piece.id else piece.index is None)):
            self._open[piece.index] = call = _Call()
            self._calls.append(call)
        self.outputs += bool(function.arguments or not call.name)
        call.id, call.name = call.id or piece.id or "", call.name or function.name or ""
        call.extra_content = piece.extra_content or call.extra_content
        if (given := function.arguments) is not None:
            call.arguments.append(given if isinstance(given, str) else msgspec.json.encode(given).decode())

    def _continues_last(self, call_id: str | None, function: _Function) -> bool:
        """Whether a piece at a new index is more of the last call, since some servers give each piece a new index."""
        if function.name or not function.arguments or not self._calls:
            return False
        last = self._calls[-1]
        if call_id and function.name is not None and calls.is_whole(last.arguments):
            return False  # it opens as a call does, though its name is empty
        return (call_id or last.id) == last.id

    def _extend_details(self, detail: Json) -> None:
        """Join OpenRouter's pieces of reasoning into the whole blocks that must go back. A signature ends a block."""
        self.outputs += 1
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
        if not self._ending and not (self.ended and (self.started or self._counted)):
            raise faults.cut_short()
        self._tags.flush(self)
        repeated = calls.repeats([ToolCall(call.id, call.name, calls.joined(call.arguments)) for call in self._calls])
        self._calls = [call for position, call in enumerate(self._calls) if position not in repeated]
        absent = "" if self._ending == "finished" else calls.UNFINISHED
        made = tuple(ToolCall(call.id, call.name, calls.joined(call.arguments) or absent) for call in self._calls)
        text = self.text if self._reasoning or self.model.claude or self.model.gpt else self._tags.answer(self.text)
        if self._refused:
            return self.complete(AssistantMessage(text), "refusal", text)
        return self.complete(AssistantMessage(text, made, self._kept()), self._ending or "finished", self._reason)

    def _kept(self) -> tuple[Opaque, ...]:
        """The fields that go back with this message. A server takes reasoning in the field that it wrote."""
        kept: Json = {}
        if self._details:
            kept["reasoning_details"] = self._details
        elif self.model.server != "groq":
            kept |= {field: "".join(pieces) for field, pieces in self._reasoning.items()}
        if self._tags.reasoning and self._calls:  # chat templates keep such reasoning only beside a call
            kept["think"] = self._tags.as_written
        if self._extra_content:
            kept["extra_content"] = self._extra_content
        if any(call.extra_content for call in self._calls):
            kept["tool_calls"] = [call.extra_content for call in self._calls]
        signed = any(str(detail.get("format")).startswith("anthropic") for detail in self._details)
        return self.opaque(kept, bound=signed or bool(self.model.claude)) if kept else ()


def _cost(usage: _Usage) -> float | None:
    """What OpenRouter says that a request cost. With the user's own key, its `cost` is only its fee."""
    details = usage.cost_details if isinstance(usage.cost_details, dict) else {}
    parts: list[Any] = [usage.cost, details.get("upstream_inference_cost")] if usage.is_byok else [usage.cost]
    return float(sum(parts)) if all(isinstance(part, int | float) for part in parts) else None
