"""Replies in the Anthropic Messages dialect."""

from contextlib import suppress
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...values.exchange import Completion, Exchange
from ...values.receipts import Usage
from ...values.snapshot import ModelSpec
from ...values.transcript import AssistantMessage, ToolCall
from .. import faults
from . import calls
from .base import Decoder, count, decode_event
from .body import Json, Part
from .endings import ending_of


class _Writes(Struct, gc=False):
    ephemeral_1h_input_tokens: Any = None


class _Usage(Struct, gc=False):
    input_tokens: Any = None  # without the cached part
    output_tokens: Any = None
    cache_read_input_tokens: Any = None
    cache_creation_input_tokens: Any = None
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
    stop_details: Any = None  # of a refusal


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
        self._stop_details: object = None
        self._withdrawn = False

    def follow(self, paused: Self) -> None:
        super().follow(paused)
        self._blocks = list(paused._blocks)

    def abandon(self) -> Completion:
        self._stop_reason = "max_tokens"
        return self.finish()

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":  # some gateways add it
            return
        event = decode_event(_EVENT, data)
        if event.type == "content_block_delta" and event.delta:
            self._extend(self._open.get(event.index) or self._start(event.index, {"type": "text"}), event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif event.type == "content_block_stop":
            self.buffering = False
            if event.incomplete and event.index in self._open:
                self._blocks.remove(self._open.pop(event.index))
                self._withdrawn = True
        elif event.type == "message_start" and isinstance(event.message, _Message):
            if self.started:  # a gateway lost the reply and has begun another
                raise faults.cut_short()
            self._count(event.message.usage)
        elif event.type == "message_delta":
            self._count(event.usage)
            # A gateway may add a good ending of its own after a bad one.
            if event.delta and event.delta.stop_reason and self._stop_reason in (None, "end_turn", "tool_use"):
                self._stop_reason, self._stop_details = event.delta.stop_reason, event.delta.stop_details
        elif event.type == "message_stop":
            self.ended = True
        elif event.type == "error" or event.error or (event.message and not event.type):
            raise faults.from_stream(data)

    def _start(self, index: int, fields: Json) -> _Block:
        self.outputs += 1
        self.buffering = fields.get("type") != "text"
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
            self.outputs += 1
            block.pieces.append(delta.partial_json)
        elif delta.citation:
            block.fields["citations"] = [*(block.fields.get("citations") or ()), delta.citation]
        else:
            for name in ("signature", "content", "encrypted_content"):
                if value := getattr(delta, name):
                    block.fields[name] = value

    def _count(self, usage: _Usage | None) -> None:
        """Take in usage. The figures are cumulative, so a later one replaces an earlier one."""
        counts = self._counts
        for name in _Usage.__struct_fields__ if usage else ():
            given = getattr(usage, name)
            if (value := given if name == "cache_creation" else count(given)) is not None:
                setattr(counts, name, value)
        read, written = counts.cache_read_input_tokens, counts.cache_creation_input_tokens
        total = None if counts.input_tokens is None else counts.input_tokens + (read or 0) + (written or 0)
        self.usage = Usage(total, counts.output_tokens, read, written)
        if counts.cache_creation:
            self.long_write_tokens = count(counts.cache_creation.ephemeral_1h_input_tokens)

    def finish(self) -> Completion:
        if not self.ended:
            raise faults.cut_short()
        ending = ending_of(self._stop_reason) if self._stop_reason else "finished"
        made = {block: _call(block) for block in self._blocks if block.fields.get("type") == "tool_use"}
        repeated = calls.repeats(list(made.values()))
        made = {block: call for position, (block, call) in enumerate(made.items()) if position not in repeated}
        if ending == "pause":
            self.paused, ending = not made, "finished"
        whole = self._withdrawn or (self._stop_reason and ending == "finished")  # the last block is known to be whole
        texts, parts = [], []
        for block in self._blocks:
            fields, streamed = block.fields, "".join(block.pieces)
            cut = not whole and block is self._blocks[-1]
            if fields.get("type") == "text":
                texts.append(streamed)
                cited = {"citations": fields["citations"]} if fields.get("citations") else {}
                parts.append(Part("text", cited, len(streamed)))
            elif block in made:
                if not made[block].arguments:
                    made[block] = replace(made[block], arguments=calls.UNFINISHED if cut else "{}")
                parts.append(Part("call", {}))
            elif fields.get("type") != "tool_use" and not (cut and _unfinished(fields)):
                parts.append(Part("item", _completed(fields, streamed)))
        opaque = self.opaque(parts, bound=True) if any(part.fields for part in parts) else ()
        details = self._stop_details if isinstance(self._stop_details, dict) else {}
        reason = ": ".join(str(details[key]) for key in ("category", "explanation") if details.get(key))
        return self.complete(AssistantMessage("".join(texts), tuple(made.values()), opaque), ending, reason)


def _call(block: _Block) -> ToolCall:
    """The call in a block. Its arguments are empty if none came."""
    fields = block.fields
    given = calls.joined(block.pieces) or (msgspec.json.encode(fields["input"]).decode() if fields.get("input") else "")
    return ToolCall(str(fields.get("id") or ""), str(fields.get("name") or ""), given)


def _unfinished(fields: Json) -> bool:
    """Whether a block would be refused later: thinking without its signature, or a server's call without a result."""
    return "input" in fields or (fields.get("type") == "thinking" and not fields.get("signature"))


def _completed(fields: Json, streamed: str) -> Json:
    if fields.get("type") == "thinking":
        return {**fields, "thinking": streamed}
    with suppress(msgspec.DecodeError, RecursionError):
        return {**fields, "input": msgspec.json.decode(streamed)}
    return fields
