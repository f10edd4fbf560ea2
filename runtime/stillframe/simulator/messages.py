"""Anthropic's Messages, as a server sees it."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
import orjson
from msgspec import Meta, Raw, Struct

from .contents import check_claudes_images
from .parameters import check_claude
from .rules import claude
from .wire import (
    LABEL,
    MESSAGES,
    NULL,
    PAUSE,
    SYSTEM,
    Bill,
    CacheControl,
    Part,
    RefusalError,
    Reply,
    Request,
    as_json,
    check_pdf,
    event,
    media,
    split,
    tool,
    ttl_of,
)

VERSIONS = ("2023-06-01", "2026-10-21")
BINDING_BETA = "thinking-binding-controls-2026-08-01"
REFUSAL_TRIGGER = b"ANTHROPIC_MAGIC_STRING_TRIGGER_REFUSAL"  # every reply is a refusal while the prompt holds it

_Block = dict[str, Any]
_Id = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]+\Z")]

_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}


class _Binding(Struct):
    prefix_mismatch_behavior: str = ""


class _Thinking(Struct):
    type: str
    budget_tokens: int | None = None
    block_binding: _Binding | None = None


class _ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Body(Struct):
    model: str
    messages: Annotated[list[Raw], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    system: Raw = NULL
    tools: Raw = NULL
    tool_choice: _ToolChoice | None = None
    stream: bool = False
    thinking: _Thinking | None = None
    output_config: _Block = {}
    speed: str | None = None
    cache_control: CacheControl | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None


class _Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]


class _Marked(Struct):
    type: str = ""
    name: str = ""
    cache_control: CacheControl | None = None


class _Text(Struct):
    text: str


class _Thought(Struct):
    thinking: str
    signature: Annotated[str, Meta(min_length=1)]


class _Use(Struct):
    id: _Id
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    input: _Block


class _Result(Struct):
    tool_use_id: _Id
    content: str | list[_Block] = ""
    is_error: bool = False


_BODY, _MESSAGE = msgspec.json.Decoder(_Body), msgspec.json.Decoder(_Message)


class Messages:
    name = "anthropic_messages"
    overloaded = 529
    adjacent_results = True
    orphan = "unexpected `tool_use_id` found in `tool_result` blocks: {}"
    unanswered = "`tool_use` ids were found without `tool_result` blocks immediately after: {}"
    overflow = "prompt is too long: {tokens} tokens > {window} maximum"

    def read(self, body: bytes, headers: Mapping[str, str]) -> Request:
        given = _BODY.decode(body)
        _check_version(given, headers.get("anthropic-version"))
        choice, thinking = given.tool_choice or _ToolChoice("auto"), given.thinking or _Thinking("disabled")
        forced = choice.type in ("any", "tool")
        if forced and claude(given.model) == ("sonnet", (5, 5)):
            raise RefusalError(f"tool_choice: {given.model} does not support forced tool use")
        generates = given.stream or forced or thinking.type == "enabled" or given.output_config.get("format")
        if given.max_tokens == 0 and generates:
            raise RefusalError("max_tokens: 0 cannot go with streaming, thinking, structured output or a forced tool")
        if thinking.block_binding and BINDING_BETA not in headers.get("anthropic-beta", ""):
            raise RefusalError(f"thinking.block_binding: this needs the header anthropic-beta: {BINDING_BETA}")
        asked = thinking.type if given.thinking else ""
        check_claude(given.model, asked, thinking.budget_tokens, given.max_tokens, given.temperature)
        on_mismatch = (thinking.block_binding or _Binding()).prefix_mismatch_behavior
        check_claudes_images(body)
        return Request(
            model=given.model,
            tools=given.tools,
            system=given.system,
            messages=given.messages,
            stream=given.stream,
            max_tokens=given.max_tokens,
            settings=(repr(given.speed), repr((choice, thinking.type, thinking.budget_tokens, given.output_config))),
            forced_tool=choice.name if forced else None,
            no_tools=choice.type == "none",
            thinking=thinking.type in ("enabled", "adaptive"),
            drop_stale_thinking=on_mismatch == "drop_block",
            refused=REFUSAL_TRIGGER in body,
            marker=ttl_of(given.cache_control),
            schema=_output_schema(given.output_config),
        )

    def head(self, request: Request) -> Iterator[Part]:
        """Yield the tools and the system prompt, with each setting before what it invalidates."""
        searches = []
        for definition in msgspec.json.decode(request.tools, type=list[_Block] | None) or ():
            known = msgspec.convert(definition, _Marked)
            part = tool(known.name, definition, ttl_of(known.cache_control))
            if known.type.startswith("web_search") and not part.marker:  # it is part of the system prompt
                searches.append(part)
            else:
                yield part
        yield Part("system", "setting", request.settings[0])
        yield from searches
        yield from _parts("system", msgspec.json.decode(request.system, type=str | list[_Block] | None) or [])
        yield Part("system", "setting", request.settings[1])

    def parts(self, message: Raw) -> Iterator[Part]:
        given = _MESSAGE.decode(message)
        if not given.content:
            raise RefusalError("messages: all messages must have non-empty content")
        return _parts("operator" if given.role == "system" else given.role, given.content)

    def whole(self, reply: Reply) -> _Block:
        return {
            "id": f"msg_{reply.id}",
            "type": "message",
            "role": "assistant",
            "model": reply.model,
            "content": list(_content(reply)),
            **_ending(reply),
            "usage": _usage(reply.bill),
        }

    def events(self, reply: Reply, request: Request, pieces: int) -> Iterator[bytes]:
        message = self.whole(reply)
        usage = message["usage"]
        begun: _Block = {**message, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
        begun.pop("stop_details", None)
        yield event("message_start", message=begun)
        yield event("ping")
        for index, block in enumerate(message["content"]):
            empty, deltas = _deltas(block, pieces)
            yield event("content_block_start", index=index, content_block={**block, **empty})
            for delta in deltas:
                yield from (event("content_block_delta", index=index, delta=delta), PAUSE)
            yield event("content_block_stop", index=index)
        totals = {key: value for key, value in usage.items() if key != "cache_creation"}
        yield event("message_delta", delta=_ending(reply), usage=totals)
        yield event("message_stop")

    def error(self, refusal: RefusalError) -> object:
        kind = _ERROR_TYPES.get(refusal.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}


def _check_version(body: _Body, version: str | None) -> None:
    if version not in VERSIONS:
        raise RefusalError(f"anthropic-version: this header is required, and must be one of {', '.join(VERSIONS)}")
    for name in ("temperature", "top_p", "top_k"):
        if version >= "2026-10-21" and getattr(body, name) is not None:
            raise RefusalError(f"{name}: not supported in API version {version}")


def _parts(role: str, content: str | list[_Block]) -> Iterator[Part]:
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        known = msgspec.convert(block, _Marked)
        part = _part(role, known.type, block)
        part.marker = part.marker or ttl_of(known.cache_control)
        if part.marker and part.kind == "thinking":
            raise RefusalError("cache_control cannot be set on a thinking block")
        yield part


def _part(role: str, kind: str, block: _Block) -> Part:
    match block:
        case {"type": "document", "source": {"type": "base64", "data": str(data)}}:
            check_pdf(data, "document.source.data")
    match kind, role:
        case "text", _:
            if not (text := msgspec.convert(block, _Text).text).strip():
                raise RefusalError("text content blocks must contain non-whitespace text")
            return Part(role, "text", text)
        case "thinking", "assistant":
            thought = msgspec.convert(block, _Thought)
            return Part(role, "thinking", thought.thinking, thought.signature)
        case "tool_use", "assistant":
            use = msgspec.convert(block, _Use)
            return Part(role, "call", use.name + as_json(use.input), use.id, use.name + as_json(use.input, sort=True))
        case "tool_result", "user":
            return _result(msgspec.convert(block, _Result))
        case "image", _:
            return Part(role, "media", media(block), invalidates=frozenset({MESSAGES}))
        case _ if block.get("citations") == {"enabled": True}:
            return Part(role, "media", media(block), invalidates=frozenset({SYSTEM}))
        case "" | "thinking" | "tool_use" | "tool_result", _:
            raise RefusalError(f"a block of type {kind!r} cannot be in a message with role {role!r}")
    return Part(role, "media", media(block))


def _result(result: _Result) -> Part:
    whole = Part("user", "result", "Error: " if result.is_error else "", result.tool_use_id)
    if isinstance(result.content, str):
        whole.text += result.content
        return whole
    inner = list(_parts("user", result.content))
    if result.is_error and any(part.kind != "text" for part in inner):
        raise RefusalError("tool_result: all content must be type `text` if `is_error` is true")
    whole.text += "".join(part.text for part in inner)
    whole.marker = next((part.marker for part in inner if part.marker), None)
    whole.invalidates = whole.invalidates.union(*(part.invalidates for part in inner))
    return whole


def _output_schema(config: _Block) -> _Block | None:
    match config:
        case {"format": {"schema": dict(schema)}}:
            return schema
    return None


def _ending(reply: Reply) -> _Block:
    if reply.refused:
        details = {"type": "refusal", "category": "general_harms", "explanation": f"{LABEL} A refusal was asked for."}
        return {"stop_reason": "refusal", "stop_sequence": None, "stop_details": details}
    limit = "model_context_window_exceeded" if reply.limited_by_window else "max_tokens"
    reason = limit if reply.truncated else "tool_use" if reply.calls else "end_turn"
    return {"stop_reason": reason, "stop_sequence": None}


def _content(reply: Reply) -> Iterator[_Block]:
    if reply.thinking:
        yield {"type": "thinking", "thinking": reply.thinking, "signature": reply.signature}
    if reply.text:
        yield {"type": "text", "text": reply.text}
    for call_id, name, arguments in reply.calls:
        yield {"type": "tool_use", "id": call_id, "name": name, "input": orjson.loads(arguments)}


def _deltas(block: _Block, pieces: int) -> tuple[_Block, list[_Block]]:
    """What a block's fields start as, and the deltas that fill them."""
    kind = block["type"]
    if kind == "tool_use":
        parts = split(as_json(block["input"]), pieces) if block["input"] else [""]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
    deltas = [{"type": f"{kind}_delta", kind: part} for part in split(block[kind], pieces)]
    if kind == "text":
        return {"text": ""}, deltas
    return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": block["signature"]}]


def _usage(bill: Bill) -> _Block:
    return {
        "input_tokens": bill.input - bill.read - bill.written,
        "cache_read_input_tokens": bill.read,
        "cache_creation_input_tokens": bill.written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": bill.written - bill.written_long,
            "ephemeral_1h_input_tokens": bill.written_long,
        },
        "output_tokens": bill.output,
    }
