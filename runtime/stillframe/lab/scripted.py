"""Tool calls as each dialect streams them. The lab scripts these, since no model can be relied on to make them."""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from stillframe_actors.values.transcript import ToolCall

_Events = Iterator[dict[str, Any]]


def stream(dialect: str, calls: Sequence[ToolCall]) -> bytes:
    events = {"chat_completions": _chat, "anthropic_messages": _messages, "responses": _responses}[dialect](calls)
    return b"".join(b"data: %b\n\n" % orjson.dumps(event) for event in events)


def _chat(calls: Sequence[ToolCall]) -> _Events:
    for index, call in enumerate(calls):
        function = {"name": call.name, "arguments": call.arguments}
        piece = {"index": index, "id": call.id, "type": "function", "function": function}
        yield {"choices": [{"index": 0, "delta": {"tool_calls": [piece]}}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}


def _messages(calls: Sequence[ToolCall]) -> _Events:
    yield {"type": "message_start", "message": {"role": "assistant", "content": []}}
    for index, call in enumerate(calls):
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        delta = {"type": "input_json_delta", "partial_json": call.arguments}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
    yield {"type": "message_stop"}


def _responses(calls: Sequence[ToolCall]) -> _Events:
    items = [{"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments} for c in calls]
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item | {"arguments": ""}}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": {"status": "completed", "output": items}}
