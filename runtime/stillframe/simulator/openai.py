"""What OpenAI's two dialects have in common."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from .wire import MESSAGES, CacheControl, Part, RefusalError, check_pdf, media, tool, ttl_of

Content = str | list[dict[str, Any]] | None
ToolChoice = Literal["auto", "none", "required"] | dict[str, Any] | None


class CacheOptions(Struct):
    mode: Literal["implicit", "explicit"] = "implicit"
    ttl: Literal["30m", "12h"] = "30m"
    prewarm: bool = False


class _Breakpoint(Struct):
    mode: Literal["explicit"]


class _ContentPart(Struct):
    type: str
    text: str | None = None
    cache_control: CacheControl | None = None
    prompt_cache_breakpoint: _Breakpoint | None = None


class _File(Struct):
    filename: str | None = None
    file_data: str | None = None


class _Named(Struct):
    name: str = ""


class _Tool(Struct):
    type: str
    name: str = ""
    function: _Named | None = None
    cache_control: CacheControl | None = None


class OpenAIDialect:
    overloaded = 503
    overflow = (
        "This model's maximum context length is {window} tokens. However, your messages resulted in {tokens} tokens."
    )

    def error(self, refusal: RefusalError) -> object:
        status = refusal.status
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        return {"error": {"message": str(refusal), "type": kind, "param": None, "code": refusal.code}}


def tools(raw: Raw, nested: bool) -> Iterator[Part]:
    """Yield each tool. `nested` is for Chat Completions, which puts a function's name one level down."""
    for definition in msgspec.json.decode(raw, type=list[dict[str, Any]] | None) or ():
        known = msgspec.convert(definition, _Tool)
        name = (known.function or _Named()).name if nested else known.name
        yield tool(name if known.type == "function" else name or known.type, definition, ttl_of(known.cache_control))


def content_parts(role: str, content: Content) -> Iterator[Part]:
    role = "system" if role == "developer" else role
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content else []
    for item in content or ():
        known = msgspec.convert(item, _ContentPart)
        part = Part(role, "media", media(item)) if known.text is None else Part(role, "text", known.text)
        part.marker, part.explicit = ttl_of(known.cache_control), known.prompt_cache_breakpoint is not None
        if known.type in ("file", "input_file"):
            _check_file(msgspec.convert(item.get("file", item), _File))
        if known.type == "image_url":
            part.invalidates = frozenset({MESSAGES})
        yield part


def _check_file(file: _File) -> None:
    if file.file_data is None:  # it is given by its ID or URL
        return
    if not file.filename:
        raise RefusalError("Missing required parameter: 'filename'.")
    if not file.file_data.startswith("data:"):
        raise RefusalError("Invalid 'file_data'. Expected a base64-encoded data URL.")
    if file.file_data.startswith("data:application/pdf;"):
        check_pdf(file.file_data.partition(",")[2], "file_data")


def result(call_id: str, content: Content) -> Part:
    parts = list(content_parts("user", content))
    marker = next((part.marker for part in parts if part.marker), None)
    text = "".join(part.text for part in parts)
    return Part("user", "result", text, call_id, marker=marker, explicit=any(part.explicit for part in parts))


def output_schema(output_format: object) -> dict[str, Any] | None:
    match output_format:
        case {"json_schema": {"schema": dict(schema)}} | {"schema": dict(schema)}:
            return schema
        case {"type": "json_object"}:
            return {"properties": {"text": {"type": "string"}}, "required": ["text"]}
    return None


def forced_tool(choice: ToolChoice) -> str | None:
    match choice:
        case "required":
            return ""
        case {"function": {"name": str(name)}} | {"name": str(name)}:
            return name
    return None
