"""Replies in the OpenAI Responses dialect."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...values.errors import ProviderError
from ...values.exchange import Completion, Exchange
from ...values.receipts import Usage
from ...values.snapshot import ModelSpec
from ...values.transcript import AssistantMessage, ToolCall
from .. import faults
from . import calls
from .base import Decoder, count, decode_event
from .body import Json, Part
from .endings import Ending, ending_of


class _Writes(Struct, gc=False):
    ttl_12h_tokens: Any = None


class _Details(Struct, gc=False):
    cached_tokens: Any = None
    cache_write_tokens: Any = None
    cache_write_tokens_details: _Writes | None = None


class _Usage(Struct, gc=False):
    input_tokens: Any = None
    output_tokens: Any = None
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
        self._status = "completed"
        self._reason = ""  # why it is incomplete

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":  # some gateways add it
            return
        event = decode_event(_EVENT, data)
        kind = event.type
        if event.delta and isinstance(event.delta, str):
            self.outputs += 1
            if kind in ("response.output_text.delta", "response.refusal.delta"):
                self.on_text(event.delta)
            elif kind.startswith("response.reasoning"):
                self.on_reasoning(event.delta)
        elif kind == "response.output_item.added" and event.item:
            self.buffering = event.item.get("type") != "message"
        elif kind == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif kind in _ENDINGS:
            self._end(kind, event.response or _Response())
        elif kind == "error" or event.error or (event.message and not kind):
            raise faults.from_stream(data)

    def _end(self, kind: str, response: _Response) -> None:
        if usage := response.usage:
            cache = usage.input_tokens_details or _Details()
            figures = usage.input_tokens, usage.output_tokens, cache.cached_tokens, cache.cache_write_tokens
            self.usage = Usage(*map(count, figures))
            if cache.cache_write_tokens_details:
                self.long_write_tokens = count(cache.cache_write_tokens_details.ttl_12h_tokens)
        if kind == "response.failed" or response.error:
            raise faults.from_stream(msgspec.json.encode({"error": response.error or "the response failed"}))
        self._status = "incomplete" if kind == "response.incomplete" else response.status or "completed"
        self._reason = (response.incomplete_details and response.incomplete_details.reason) or ""
        if len(response.output or ()) > len(self._items):  # not every server announces each item
            self._items = response.output or []
        self.outputs += 1
        self.ended = True

    def finish(self) -> Completion:
        if not self.ended:
            raise faults.cut_short()
        ending, reason = self._ending(), self._reason
        made = {place: _call(item) for place, item in enumerate(self._items) if item.get("type") == "function_call"}
        repeated = calls.repeats(list(made.values()))
        made = {place: call for position, (place, call) in enumerate(made.items()) if position not in repeated}
        texts, parts = [], []
        for place, fields in enumerate(self._items):
            if fields.get("type") == "message":
                content = _read(fields).content or ()
                texts.append("".join(part.text or part.refusal or "" for part in content))
                if any(part.refusal for part in content):
                    ending, reason = "refusal", texts[-1]
                if texts[-1]:
                    parts.append(Part("text", _pick(fields, "id", "phase"), len(texts[-1])))
            elif fields.get("type") == "function_call":
                if place in made:
                    parts.append(Part("call", _pick(fields, "id", "namespace")))
                    if not made[place].arguments and (ending != "finished" or fields.get("status") == "in_progress"):
                        made[place] = replace(made[place], arguments=calls.UNFINISHED)
            elif fields.get("type") != "reasoning" or fields.get("encrypted_content") or fields.get("content"):
                parts.append(Part("item", {key: value for key, value in fields.items() if value is not None}))
        text, shown = "".join(texts), self.text
        if text.startswith(shown) and text != shown:  # text that came without deltas
            self.on_text(text[len(shown) :])
        parts = _replayable(parts) if text or not shown else []  # no item accounts for what was shown
        opaque = self.opaque(parts, bound=bool(self.model.claude)) if any(part.fields for part in parts) else ()
        return self.complete(AssistantMessage(text or shown, tuple(made.values()), opaque), ending, reason)

    def _ending(self) -> Ending:
        if self._status != "incomplete":
            cut = any(item.get("status") == "incomplete" for item in self._items if item.get("type") == "function_call")
            return "length" if (ending := ending_of(self._status)) == "finished" and cut else ending
        if self._reason in ("", "max_messages", "reasoning_deadline_exceeded"):
            return "length"
        return "length" if (ending := ending_of(self._reason)) == "finished" else ending


def _call(fields: Json) -> ToolCall:
    item = _read(fields)
    return ToolCall(item.call_id or "", item.name or "", item.arguments or "")


def _read(fields: Json) -> _Item:
    try:
        return msgspec.convert(fields, _Item)
    except msgspec.ValidationError as error:
        raise ProviderError(f"the provider sent an item that cannot be read: {error}", retryable=True) from None


def _pick(fields: Json, *names: str) -> Json:
    return {name: fields[name] for name in names if fields.get(name)}


def _replayable(parts: list[Part]) -> list[Part]:
    """Drop what OpenAI would refuse later: reasoning without its next item, and an ID without its reasoning."""
    while parts and parts[-1].fields.get("type") == "reasoning":
        parts.pop()
    if all(part.kind != "item" for part in parts):
        for part in parts:
            part.fields.pop("id", None)
    return parts
