"""What the dialects' request bodies have in common.

A body is a head, made once for each snapshot, then the messages, each encoded once. The list of messages comes
last, so that a request is the one before it with more bytes at the end.
"""

import base64
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
import orjson
from msgspec import Struct

from ...values.context import Prompt
from ...values.snapshot import ModelSpec, ToolSpec
from ...values.text import digest
from ...values.transcript import AssistantMessage, File, Image, StoredMessage, ToolCall, UserMessage
from . import reasoning

Json = dict[str, Any]

_PIECE_BYTES = 3 * 2**18  # base64 takes three bytes at a time
_NOT_PLAIN = re.compile(r"[^a-zA-Z0-9_-]")


class Part(Struct, frozen=True, array_like=True):
    """One element of a reply. Stored in order, they put opaque items back between the text and the calls."""

    kind: Literal["text", "call", "item"]
    fields: Json  # a whole item, or what the provider attached to the text or call
    length: int = 0  # of the text


def open_body(model: ModelSpec, fields: Json, tools: list[Json], tail: Json) -> bytes:
    """Encode a body as far as its last list, and leave that open."""
    body: Json = {"model": model.name, "stream": True, **fields, "temperature": reasoning.temperature(model)}
    extra = orjson.loads(model.extra_body)
    for key in ("reasoning", "output_config"):  # ours hold the effort, and the user's may hold something else
        if key in body and isinstance(extra.get(key), dict):
            extra[key] = {name: value for name, value in (body[key] | extra[key]).items() if value is not None}
    body |= extra
    body["tools"] = [*tools, *(body.pop("tools", None) or ())] or None
    return orjson.dumps({key: value for key, value in body.items() if value is not None} | tail).removesuffix(b"]}")


def encoded(prompt: Prompt, kept: list[bytes], encode: Callable[[StoredMessage], bytes]) -> list[bytes]:
    """Encode each message of the prompt. Committed messages are encoded once, and added to `kept`."""
    for message in prompt.context.messages[len(kept) : prompt.length]:
        kept.append(bytes(memoryview(encode(message))))  # a copy, since orjson's own bytes take 4 KiB at least
    return kept[: prompt.length] + [encode(message) for message in prompt.extra]


def describe(tool: ToolSpec, schema_key: str = "parameters") -> Json:
    return {"name": tool.name, "description": tool.description, schema_key: orjson.Fragment(tool.parameters)}


def user_text(message: UserMessage) -> str:
    """Return a user's text, or a placeholder if the message would be empty, which providers refuse."""
    text = message.sent_text
    return text if text.strip() else "" if message.images or message.pdfs else "[empty message]"


def in_base64(media: Image | File, prefix: str = "") -> orjson.Fragment:
    """Make a JSON string of the data. It is encoded in pieces, between which a thread lets the event loop run."""
    data = memoryview(media.data)
    pieces = [base64.b64encode(data[at : at + _PIECE_BYTES]) for at in range(0, len(data), _PIECE_BYTES)]
    return orjson.Fragment(b"".join([orjson.dumps(prefix)[:-1], *pieces, b'"']))


def data_url(media: Image | File) -> orjson.Fragment:
    return in_base64(media, f"data:{media.media_type};base64,")


def file_fields(file: File) -> Json:
    """Describe a PDF as both of OpenAI's dialects do."""
    return {"filename": file.name, "file_data": data_url(file)}


def arguments(call: ToolCall) -> str:
    """Return a call's arguments, or `{}` for broken ones, over which servers would refuse the whole request."""
    try:
        return call.arguments if isinstance(orjson.loads(call.arguments), dict) else "{}"
    except orjson.JSONDecodeError:
        return "{}"


def plain_id(call_id: str, limit: int = 64) -> str:
    """Return a call ID that any provider takes. One that another provider gave may be refused as it is."""
    return call_id if 0 < len(call_id) <= limit and not _NOT_PLAIN.search(call_id) else f"call_{digest(call_id)}"


def plain_name(call: ToolCall) -> str:
    """Return a tool name that providers take. Models make up names such as `browser.open`."""
    return _NOT_PLAIN.sub("_", call.name)[:64] or "_"


def opaque_data(message: AssistantMessage, model: ModelSpec) -> str | None:
    origin = (model.dialect, model.name, model.endpoint)
    return next((item.data for item in message.opaque if (item.dialect, item.model, item.endpoint) == origin), None)


def in_order(message: AssistantMessage, model: ModelSpec) -> Iterator[tuple[str | ToolCall | None, Json]]:
    """A reply's text, calls and opaque items (as None) as the model gave them, each with the provider's fields."""
    data = opaque_data(message, model)
    calls, position = iter(message.tool_calls), 0
    for part in msgspec.json.decode(data, type=list[Part]) if data else ():
        if part.kind != "text":
            yield next(calls) if part.kind == "call" else None, part.fields
        elif (text := message.text[position : (position := position + part.length)]).strip():
            yield text, part.fields
    if message.sent_text and not (data and message.text.strip()):
        yield message.sent_text, {}
    for call in calls:
        yield call, {}
