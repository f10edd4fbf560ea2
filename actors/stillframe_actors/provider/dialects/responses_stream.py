"""Replies in the OpenAI Responses dialect."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from ...values.errors import ProviderError
from ...values.exchange import Completion, Exchange
from ...values.receipts import Usage
from ...values.snapshot import ModelSpec
from ...values.transcript import AssistantMessage, ToolCall
from .. import faults
from .base import Decoder, decode_event
from .body import Json, Part


class _Writes(Struct, gc=False):
    ttl_12h_tokens: int | None = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_tokens_details: _Writes | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Json] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None
    message: Any = None


class _Content(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    """What is read of a message or a call."""

    content: list[_Content] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None


_EVENT = msgspec.json.Decoder(_Event)
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesDecoder(Decoder):
    def __init__(self, model: ModelSpec, exchange: Exchange) -> None:
        super().__init__(model, exchange)
        self._items: list[Json] = []
        self._stop: Literal["finished", "length", "refusal"] = "finished"

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":  # some gateways add it
            return
        event = decode_event(_EVENT, data)
        kind = event.type
        if event.delta and isinstance(event.delta, str):
            self.started = True
            if kind in ("response.output_text.delta", "response.refusal.delta"):
                self.on_text(event.delta)
            elif kind.startswith("response.reasoning"):
                self.on_reasoning(event.delta)
        elif kind == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif kind in _ENDINGS:
            self._end(kind, event.response or _Response())
        elif kind == "error" or event.error or (event.message and not kind):
            raise faults.from_stream(data)

    def _end(self, kind: str, response: _Response) -> None:
        if usage := response.usage:
            cache = usage.input_tokens_details or _Details()
            self.usage = Usage(usage.input_tokens, usage.output_tokens, cache.cached_tokens, cache.cache_write_tokens)
            if cache.cache_write_tokens_details:
                self.long_write_tokens = cache.cache_write_tokens_details.ttl_12h_tokens
        if kind == "response.failed" or response.error:
            raise faults.from_stream(msgspec.json.encode({"error": response.error or "the response failed"}))
        if kind == "response.incomplete" or response.status == "incomplete":
            filtered = response.incomplete_details and response.incomplete_details.reason == "content_filter"
            self._stop = "refusal" if filtered else "length"
        if len(response.output or ()) > len(self._items):  # not every server announces each item
            self._items = response.output or []
        self.started = self.ended = True

    def finish(self) -> Completion:
        if not self.ended:
            raise faults.cut_short()
        texts, calls, parts = [], [], []
        for fields in self._items:
            if fields.get("type") == "message":
                content = _read(fields).content or ()
                texts.append("".join(part.text or part.refusal or "" for part in content))
                if any(part.refusal for part in content):
                    self._stop = "refusal"
                if texts[-1]:
                    parts.append(Part("text", _pick(fields, "id", "phase"), len(texts[-1])))
            elif fields.get("type") == "function_call":
                item = _read(fields)
                given = item.arguments or ("" if self._stop == "finished" else "{")  # cut off, so it must not run
                calls.append(ToolCall(item.call_id or "", item.name or "", given))
                parts.append(Part("call", _pick(fields, "id", "namespace")))
            elif fields.get("type") != "reasoning" or fields.get("encrypted_content") or fields.get("content"):
                parts.append(Part("item", {key: value for key, value in fields.items() if value is not None}))
        text, shown = "".join(texts), self.text
        if text.startswith(shown) and text != shown:  # text that came without deltas
            self.on_text(text[len(shown) :])
        parts = _replayable(parts) if text or not shown else []  # no item accounts for what was shown
        opaque = self.opaque(parts, bound=bool(self.model.claude)) if any(part.fields for part in parts) else ()
        return Completion(AssistantMessage(text or shown, tuple(calls), opaque), self._stop)


def _read(fields: Json) -> _Item:
    try:
        return msgspec.convert(fields, _Item)
    except msgspec.ValidationError as error:
        raise ProviderError(f"the provider sent an item that cannot be read: {error}", retryable=True) from None


def _pick(fields: Json, *names: str) -> Json:
    return {name: fields[name] for name in names if fields.get(name)}


def _replayable(parts: list[Part]) -> list[Part]:
    """OpenAI refuses reasoning without the item that followed it, and an item's ID without its reasoning."""
    while parts and parts[-1].fields.get("type") == "reasoning":
        parts.pop()
    if all(part.kind != "item" for part in parts):
        for part in parts:
            part.fields.pop("id", None)
    return parts
