"""From a server's result to what the model is given. No I/O."""

import base64
import json
from contextlib import suppress
from typing import Any

from mcp import types

from stillframe_actors.ports.tools import ToolOutput
from stillframe_actors.values.transcript import Image

from ..results import Attachments, to_json


def to_output(result: types.CallToolResult) -> ToolOutput:
    attachments = Attachments()
    parts = [_as_text(block, attachments) for block in result.content]
    texts = [block.text for block in result.content if block.type == "text"]
    if (data := result.structured_content) is not None and not _repeats(data, texts):
        held = list(data.values()) if isinstance(data, dict) else []
        parts = [*(part for part in parts if part not in held), to_json(data)]
    return ToolOutput("\n".join(parts), result.is_error, images=tuple(attachments.images))


def _repeats(data: Any, texts: list[str]) -> bool:
    """Whether the text says all that the structured content does. Servers wrap a plain value in an object."""
    values = list(map(_parsed, texts))
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    return bool(texts) and any(form in (texts, values, *texts, *values) for form in forms)


def _parsed(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _as_text(block: types.ContentBlock, attachments: Attachments) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[Link: {block.name}, {block.uri}]"
        case (
            types.ImageContent(data=data, mime_type=str(kind))
            | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data, mime_type=str(kind)))
        ) if kind.startswith("image/"):
            with suppress(ValueError):
                return attachments.add(Image(base64.b64decode(data), kind))
    return f"[Left out: {block.type} content, which is not text.]"
