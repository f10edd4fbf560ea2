"""Requests in the Anthropic Messages dialect."""

from functools import partial

import orjson
from msgspec.structs import replace

from ...values.context import Prompt
from ...values.snapshot import ModelSpec, Snapshot, is_memory, memory_block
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

# Where each provider documents the key. Compatible servers differ in which of two headers they read.
_KEY_HEADERS = {"anthropic": ("x-api-key",), "bedrock": ("authorization",), "foundry": ("x-api-key", "api-key")}

# The first version of each family that acts on a system message in mid-conversation. Sonnet 5 accepts and ignores one.
_SYSTEM_MESSAGES_SINCE = {"opus": (4, 8), "sonnet": (5, 5), "haiku": (5, 5), "fable": (), "mythos": ()}


def headers(key: str, model: ModelSpec) -> dict[str, str]:
    fields = {"anthropic-version": API_VERSION}
    for name in _KEY_HEADERS.get(model.server or model.provider, ("x-api-key", "authorization")) if key else ():
        fields[name] = f"Bearer {key}" if name == "authorization" else key
    return fields


def encode(prompt: Prompt, kept: list[bytes]) -> bytes:
    return markers.marked_for_claude(
        prompt, _head, body.encoded(prompt, kept, partial(_message, prompt.context.snapshot.model))
    )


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
        case UserMessage() if any(item.leads for item in message.injected) and _takes_system_messages(model):
            return _with_system_message(model, message)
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


def _takes_system_messages(model: ModelSpec) -> bool:
    """Stored notes are sent by this rule, so it may change only for a new revision of `ModelSpec`."""
    return model.server in ("anthropic", "simulator") and any(
        family in model.claude and model.claude_version >= since for family, since in _SYSTEM_MESSAGES_SINCE.items()
    )


def _with_system_message(model: ModelSpec, message: UserMessage) -> bytes:
    """Encode a user's message, and then its drift notes as a system message, which may only follow a user's."""
    said = replace(message, injected=tuple(item for item in message.injected if not item.leads))
    notes = (memory_block(n.key, n.text) if is_memory(n.key) else n.text for n in message.injected if n.leads)
    system = {"role": "system", "content": [{"type": "text", "text": "\n\n".join(notes)}]}
    return b",".join((_message(model, said), orjson.dumps(system)))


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
