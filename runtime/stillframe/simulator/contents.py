"""Which tool schemas, images and orders of messages each model refuses."""

import base64
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from .rules import claude, gpt
from .wire import RefusalError

MANY_IMAGES = 20
MANY_IMAGES_PIXELS = 2000  # the longest side that Claude takes in a request with more images than that

_PNG_START = re.compile(rb'"data":\s*"(iVBORw0KGgo[A-Za-z0-9+/]{21})')  # as far as the width and the height
_IMAGE = re.compile(rb'"type":\s*"image"')
_IMAGE_URL = re.compile(rb'"type":\s*"image_url"')
_PROPERTY_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_MISTRAL = re.compile(r"(mi|mini|dev|magi|code)stral|mixtral|pixtral", re.IGNORECASE)
_DEEPSEEK_THINKS = re.compile(r"deepseek-(reasoner|v\d)")


class _Message(Struct):
    role: str
    reasoning_content: str | None = None


@lru_cache(maxsize=64)
def check_schemas(model: str, tools: bytes) -> None:
    """Refuse the tool schemas that Claude or GPT would. One bad schema fails the whole request."""
    is_gpt = gpt(model) is not None
    for tool in (msgspec.json.decode(tools) or ()) if is_gpt or claude(model) else ():
        fields = tool.get("function") or tool
        schema, name = fields.get("parameters") or fields.get("input_schema"), fields.get("name")
        if not schema or not isinstance(schema, dict):
            continue
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf"}:
            raise RefusalError(f"Invalid schema for {name!r}: its root must be an object, without alternatives")
        names = schema["properties"] if not is_gpt and isinstance(schema.get("properties"), dict) else ()
        if not all(map(_PROPERTY_KEY.fullmatch, names)):
            raise RefusalError(f"{name!r}: Property keys should match pattern '^{_PROPERTY_KEY.pattern}$'")
        if is_gpt and any(each.get("type") == "array" and "items" not in each for each in _schemas(schema)):
            raise RefusalError(f"Invalid schema for {name!r}: array schema missing items")


def _schemas(schema: object) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        properties, alternatives = schema.get("properties"), schema.get("anyOf")
        inner = [schema.get("items"), *(properties.values() if isinstance(properties, dict) else ())]
        for each in (*inner, *(alternatives if isinstance(alternatives, list) else ())):
            yield from _schemas(each)


def check_claudes_images(body: bytes) -> None:
    """Refuse a large image among many, as Claude does. Only a PNG's size is read."""
    if b"iVBORw0KGgo" not in body or len(_IMAGE.findall(body)) <= MANY_IMAGES:
        return
    for start in map(base64.b64decode, _PNG_START.findall(body)):
        if max(int.from_bytes(start[16:20]), int.from_bytes(start[20:24])) > MANY_IMAGES_PIXELS:
            problem = "image dimensions exceed max allowed size for many-image requests"
            raise RefusalError(f"At least one of the {problem}: {MANY_IMAGES_PIXELS} pixels")


def check_chat(model: str, messages: Sequence[Raw], tools: Raw) -> None:
    """Refuse the messages that DeepSeek's or Mistral's models would."""
    if model in ("deepseek-chat", "deepseek-reasoner") and any(_IMAGE_URL.search(bytes(each)) for each in messages):
        raise RefusalError("messages: unknown variant `image_url`, expected `text`")
    read = (msgspec.json.decode(message, type=_Message) for message in messages)
    if _DEEPSEEK_THINKS.match(model) and msgspec.json.decode(tools):
        if any(message.role == "assistant" and message.reasoning_content is None for message in read):
            raise RefusalError("The `reasoning_content` in the thinking mode must be passed back to the API.")
    elif _MISTRAL.search(model) and "tool user" in " ".join(message.role for message in read):
        raise RefusalError("Unexpected role 'user' after role 'tool'")
