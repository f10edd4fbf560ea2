"""Requests in the Anthropic Messages dialect."""

from functools import partial

import orjson

from ...values.context import Prompt
from ...values.snapshot import ModelSpec, Snapshot
from ...values.transcript import (
    AssistantMessage,
    File,
    Image,
    StoredMessage,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
)
from . import body, markers, reasoning
from .body import Json

# The later version refuses `temperature`, and compatible servers know only this one.
API_VERSION = "2023-06-01"

# The dialect requires a limit. Claude's thinking counts towards it; other servers may have a small window.
CLAUDE_5_MAX_TOKENS = 64_000  # these models think unasked
CLAUDE_MAX_TOKENS = 16_384
OTHER_MAX_TOKENS = 4096

# Where each provider's own SDK puts the key. Compatible servers differ in which of two headers they read.
_KEY_HEADERS = {"anthropic": ("x-api-key",), "bedrock": ("authorization",), "foundry": ("x-api-key", "api-key")}


def headers(key: str, model: ModelSpec) -> dict[str, str]:
    fields = {"anthropic-version": API_VERSION}
    for name in _KEY_HEADERS.get(model.server or model.provider, ("x-api-key", "authorization")) if key else ():
        fields[name] = f"Bearer {key}" if name == "authorization" else key
    return fields


def encode(prompt: Prompt) -> bytes:
    return markers.marked_for_claude(prompt, _head, prompt.encode(partial(_message, prompt.context.snapshot.model)))


def _head(snapshot: Snapshot, marked: int) -> bytes:
    model = snapshot.model
    limit = model.max_tokens or _default_limit(model)
    # Otherwise Claude sends nothing, not even a ping, until a call's arguments are whole.
    eager = model.revision and model.claude and model.server == "anthropic" and "eager" not in model.without
    options = {"eager_input_streaming": True} if eager else {}
    return body.open_body(
        model,
        {"max_tokens": limit, **reasoning.messages_fields(model, limit)},
        [body.describe(tool, "input_schema") | options for tool in snapshot.tools],
        {"system": markers.tier_parts(snapshot, "text", markers.cache_control(model), marked), "messages": []},
    )


def _default_limit(model: ModelSpec) -> int:
    if model.revision and model.claude_version >= (5, 0):
        return CLAUDE_5_MAX_TOKENS
    return CLAUDE_MAX_TOKENS if model.claude else OTHER_MAX_TOKENS


def _message(model: ModelSpec, message: StoredMessage) -> bytes:
    match message:
        case UserMessage():
            content = [*map(_document, message.pdfs), *map(_image, message.images)]
            if text := body.user_text(message):
                content.append({"type": "text", "text": text})
            return orjson.dumps({"role": "user", "content": content})
        case AssistantMessage():
            content = [_block(value, fields) for value, fields in body.in_order(message, model)]
            return orjson.dumps({"role": "assistant", "content": content})
        case ToolResults():
            return orjson.dumps({"role": "user", "content": [_result(result) for result in message.results]})


def _image(image: Image) -> Json:
    return {"type": "image", "source": _source(image)}


def _document(file: File) -> Json:
    return {"type": "document", "source": _source(file), "title": file.name}


def _source(media: Image | File) -> Json:
    return {"type": "base64", "media_type": media.media_type, "data": body.in_base64(media)}


def _block(value: str | ToolCall | None, fields: Json) -> Json:
    if isinstance(value, ToolCall):
        given = orjson.Fragment(body.arguments(value))  # as written: the cache is sensitive to the order of keys
        return {"type": "tool_use", "id": body.plain_id(value.id), "name": body.plain_name(value), "input": given}
    return fields if value is None else {"type": "text", "text": value, **fields}


def _result(result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": body.plain_id(result.call_id), "content": result.sent_text}
    if result.images:  # a result that is marked as an error may hold only text, so this one says so in words
        text = f"Error: {result.sent_text}" if result.is_error else result.sent_text
        return block | {"content": [{"type": "text", "text": text}, *map(_image, result.images)]}
    return {**block, "is_error": True} if result.is_error else block
