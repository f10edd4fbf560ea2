"""Replies in the Anthropic Messages dialect."""

from contextlib import suppress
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

_STOPS: dict[str | None, Literal["length", "refusal"]] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "server_timeout": "length",
    "refusal": "refusal",
}


class _Writes(Struct, gc=False):
    ephemeral_1h_input_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None  # without the cached part
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: _Writes | None = None


class _Message(Struct, gc=False):
    usage: _Usage | None = None


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Json | None = None
    content: Any = None  # of a compaction block
    encrypted_content: str | None = None  # likewise
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Message | str | None = None
    usage: _Usage | None = None
    incomplete: bool | None = None  # the block that this event closes is no part of the reply
    error: Any = None


class _Block(Struct, eq=False):
    fields: Json
    pieces: list[str] = []  # of its text, thinking or input


_EVENT = msgspec.json.Decoder(_Event)


class MessagesDecoder(Decoder):
    def __init__(self, model: ModelSpec, exchange: Exchange) -> None:
        super().__init__(model, exchange)
        self._blocks: list[_Block] = []
        self._open: dict[int, _Block] = {}
        self._counts = _Usage()
        self._stop_reason: str | None = None
        self._withdrawn = False

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":  # some gateways add it
            return
        event = decode_event(_EVENT, data)
        if event.type == "content_block_delta" and event.delta:
            self._extend(self._open.get(event.index) or self._start(event.index, {"type": "text"}), event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif event.incomplete and event.index in self._open:
            self._blocks.remove(self._open.pop(event.index))
            self._withdrawn = True
        elif event.type == "message_start" and isinstance(event.message, _Message):
            if self.started:  # a gateway lost the reply and has begun another
                raise faults.cut_short()
            self._count(event.message.usage)
        elif event.type == "message_delta":
            self._count(event.usage)
            self._stop_reason = (event.delta and event.delta.stop_reason) or self._stop_reason
        elif event.type == "message_stop":
            self.ended = True
        elif event.type == "error" or event.error or (event.message and not event.type):
            raise faults.from_stream(data)

    def _start(self, index: int, fields: Json) -> _Block:
        self.started = True
        self._open[index] = block = _Block(fields)
        self._blocks.append(block)
        self._extend(block, _Delta(text=str(fields.get("text") or ""), thinking=str(fields.get("thinking") or "")))
        return block

    def _extend(self, block: _Block, delta: _Delta) -> None:
        if delta.text:
            block.pieces.append(delta.text)
            self.on_text(delta.text)
        elif delta.thinking:
            block.pieces.append(delta.thinking)
            self.on_reasoning(delta.thinking)
        elif delta.partial_json:
            block.pieces.append(delta.partial_json)
        elif delta.citation:
            block.fields["citations"] = [*(block.fields.get("citations") or ()), delta.citation]
        else:
            for name in ("signature", "content", "encrypted_content"):
                if value := getattr(delta, name):
                    block.fields[name] = value

    def _count(self, usage: _Usage | None) -> None:
        """Figures are cumulative, so a later one replaces an earlier one."""
        counts = self._counts
        for name in _Usage.__struct_fields__ if usage else ():
            if (value := getattr(usage, name)) is not None:
                setattr(counts, name, value)
        read, written = counts.cache_read_input_tokens, counts.cache_creation_input_tokens
        total = None if counts.input_tokens is None else counts.input_tokens + (read or 0) + (written or 0)
        self.usage = Usage(total, counts.output_tokens, read, written)
        if counts.cache_creation:
            self.long_write_tokens = counts.cache_creation.ephemeral_1h_input_tokens

    def finish(self) -> Completion:
        if not self.ended:
            raise faults.cut_short()
        if self._stop_reason == "schema_enforcement_failed":
            raise ProviderError("the model's output did not match the schema that was asked for", retryable=True)
        stop = _STOPS.get(self._stop_reason)
        texts, calls, parts = [], [], []
        for block in self._blocks:
            fields, streamed = block.fields, "".join(block.pieces)
            cut = stop and block is self._blocks[-1] and not self._withdrawn
            if fields.get("type") == "text":
                texts.append(streamed)
                cited = {"citations": fields["citations"]} if fields.get("citations") else {}
                parts.append(Part("text", cited, len(streamed)))
            elif fields.get("type") == "tool_use":
                # A call that was cut off before its input must not run as a call without arguments.
                whole = fields.get("input") or {}
                given = streamed or ("{" if cut and not whole else msgspec.json.encode(whole).decode())
                calls.append(ToolCall(str(fields.get("id") or ""), str(fields.get("name") or ""), given))
                parts.append(Part("call", {}))
            elif not (cut and _unfinished(fields)):
                parts.append(Part("item", _completed(fields, streamed)))
        opaque = self.opaque(parts, bound=True) if any(part.fields for part in parts) else ()
        return Completion(AssistantMessage("".join(texts), tuple(calls), opaque), stop or "finished")


def _unfinished(fields: Json) -> bool:
    """Thinking without its signature, or a server's tool call without its result, would be refused later."""
    return "input" in fields or (fields.get("type") == "thinking" and not fields.get("signature"))


def _completed(fields: Json, streamed: str) -> Json:
    if fields.get("type") == "thinking":
        return {**fields, "thinking": streamed}
    with suppress(msgspec.DecodeError, RecursionError):
        return {**fields, "input": msgspec.json.decode(streamed)}
    return fields
