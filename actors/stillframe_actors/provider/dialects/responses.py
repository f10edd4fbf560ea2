"""Requests in the OpenAI Responses dialect. The provider stores nothing: each request carries the whole history."""

from functools import partial

import orjson

from ...values.context import Prompt
from ...values.snapshot import ModelSpec, Snapshot
from ...values.transcript import AssistantMessage, Image, StoredMessage, ToolCall, ToolResult, ToolResults, UserMessage
from . import body, markers, reasoning
from .body import Json


def encode(prompt: Prompt, kept: list[bytes]) -> bytes:
    snapshot = prompt.context.snapshot
    if "head" not in snapshot.wire:
        snapshot.wire["head"] = _head(snapshot)
    return b",".join([snapshot.wire["head"], *body.encoded(prompt, kept, partial(_message, snapshot.model))]) + b"]}"


def _head(snapshot: Snapshot) -> bytes:
    """Encode all before the history. The system prompt is a message, since `instructions` takes no breakpoint."""
    model = snapshot.model
    system: Json = {"role": "system", "content": "\n\n".join(snapshot.tiers)}
    if markers.takes_breakpoints(model):
        system = {"role": "developer", "content": markers.tier_parts(snapshot, "input_text", markers.BREAKPOINT)}
    # Tools are strict unless told otherwise, and that would make every optional parameter a required one.
    tools = [{"type": "function", **body.describe(tool), "strict": False} for tool in snapshot.tools]
    fields = {"store": False, "max_output_tokens": model.max_tokens, **reasoning.responses_fields(model)}
    return body.open_body(model, fields, tools, {"input": [{"type": "message", **system}]})


def _message(model: ModelSpec, message: StoredMessage) -> bytes:
    match message:
        case UserMessage():
            content = [{"type": "input_file", **body.file_fields(file)} for file in message.pdfs]
            content += map(_image, message.images)
            if text := body.user_text(message):
                content.append({"type": "input_text", "text": text})
            items: list[Json] = [{"type": "message", "role": "user", "content": content}]
        case AssistantMessage():
            items = [_item(value, fields) for value, fields in body.in_order(message, model)]
        case ToolResults():
            items = [
                {"type": "function_call_output", "call_id": body.plain_id(result.call_id), "output": _output(result)}
                for result in message.results
            ]
    return orjson.dumps(items)[1:-1]


def _image(image: Image) -> Json:
    return {"type": "input_image", "image_url": body.data_url(image), "detail": "auto"}


def _output(result: ToolResult) -> str | list[Json]:
    text = result.sent_text
    return [{"type": "input_text", "text": text}, *map(_image, result.images)] if result.images else text


def _item(value: str | ToolCall | None, fields: Json) -> Json:
    if value is None:
        return fields
    if isinstance(value, ToolCall):
        call = {"call_id": body.plain_id(value.id), "name": body.plain_name(value), "arguments": body.arguments(value)}
        return {"type": "function_call", **call, **fields}
    if "id" not in fields:
        return {"type": "message", "role": "assistant", "content": value, **fields}
    content = [{"type": "output_text", "text": value, "annotations": []}]
    return {"type": "message", "role": "assistant", "content": content, "status": "completed", **fields}
