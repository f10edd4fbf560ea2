"""OpenAI's Chat Completions, as a server sees it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
import orjson
from msgspec import Meta, Raw, Struct

from . import openai
from .contents import check_chat
from .parameters import check_openai
from .wire import NULL, PAUSE, Bill, CacheControl, Part, RefusalError, Reply, Request, split, ttl_of


class _StreamOptions(Struct):
    include_usage: bool = False


class _Body(Struct):
    model: str
    messages: Annotated[list[Raw], Meta(min_length=1)]
    tools: Raw = NULL
    tool_choice: openai.ToolChoice = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Meta(ge=1)] | None = None
    parallel_tool_calls: bool | None = None
    response_format: Any = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    temperature: float | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: openai.CacheOptions | None = None
    cache_control: CacheControl | None = None


class _Function(Struct):
    name: str
    arguments: str


class _Call(Struct):
    id: Annotated[str, Meta(min_length=1)]
    function: _Function


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: openai.Content = None
    tool_calls: Annotated[list[_Call], Meta(min_length=1)] | None = None
    tool_call_id: str = ""


_BODY, _MESSAGE = msgspec.json.Decoder(_Body), msgspec.json.Decoder(_Message)


class Chat(openai.OpenAIDialect):
    name = "chat_completions"
    adjacent_results = True
    orphan = "a message with role 'tool' must be a response to a preceding message with 'tool_calls': {}"
    unanswered = "An assistant message with 'tool_calls' must be followed by a tool message for each of: {}"

    def read(self, body: bytes, headers: Mapping[str, str]) -> Request:
        given = _BODY.decode(body)
        caching = given.prompt_cache_options or openai.CacheOptions()
        if caching.ttl == "12h" or caching.prewarm:
            raise RefusalError("prompt_cache_options: ttl '12h' and prewarm are only supported in /v1/responses")
        if given.stream_options and not given.stream:
            raise RefusalError("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
        reasons = given.model.startswith("gpt-6-astra") or given.reasoning_effort != "none"
        if given.model.startswith("gpt-6-") and reasons and msgspec.json.decode(given.tools):
            raise RefusalError(f"Function tools with reasoning are not supported for {given.model}: use /v1/responses")
        check_openai(given.model, given.reasoning_effort, given.temperature)
        check_chat(given.model, given.messages, given.tools)
        return Request(
            model=given.model,
            tools=given.tools,
            messages=given.messages,
            stream=bool(given.stream),
            max_tokens=given.max_completion_tokens or given.max_tokens,
            settings=(
                repr((given.parallel_tool_calls, given.response_format, given.reasoning_effort, given.verbosity)),
            ),
            forced_tool=openai.forced_tool(given.tool_choice),
            no_tools=given.tool_choice == "none",
            marker=ttl_of(given.cache_control),
            implicit=caching.mode == "implicit",
            retention=given.prompt_cache_retention,
            cache_key=given.prompt_cache_key,
            schema=openai.output_schema(given.response_format),
            stream_usage=bool(given.stream_options and given.stream_options.include_usage),
        )

    def head(self, request: Request) -> Iterable[Part]:
        return openai.tools(request.tools, nested=True)

    def parts(self, message: Raw) -> Iterator[Part]:
        given = _MESSAGE.decode(message)
        if given.content is None and not given.tool_calls:
            raise RefusalError(f"messages: a message with role '{given.role}' must have 'content'")
        if given.role == "tool":
            if isinstance(given.content, list) and any(part.get("type") != "text" for part in given.content):
                raise RefusalError("Image URLs and files are only allowed for messages with role 'user'")
            yield openai.result(given.tool_call_id, given.content)
            return
        yield from openai.content_parts(given.role, given.content)
        for call in given.tool_calls or ():
            yield Part(given.role, "call", call.function.name + call.function.arguments, call.id)

    def whole(self, reply: Reply) -> object:
        message: dict[str, object] = {"role": "assistant", "content": reply.text or None, "refusal": None}
        if reply.thinking:
            message["reasoning_content"] = reply.thinking
        if reply.calls:
            message["tool_calls"] = [_call(*call) for call in reply.calls]
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(reply)}
        return {**_envelope(reply, "chat.completion"), "choices": [choice], "usage": _usage(reply.bill)}

    def events(self, reply: Reply, request: Request, pieces: int) -> Iterator[bytes]:
        envelope = _envelope(reply, "chat.completion.chunk")

        def chunk(delta: object, finish_reason: str | None = None) -> bytes:
            return _data({**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

        yield chunk({"role": "assistant", "content": ""})
        for field, text in (("reasoning_content", reply.thinking), ("content", reply.text)):
            for piece in split(text, pieces):
                yield from (chunk({field: piece}), PAUSE)
        for index, (call_id, name, arguments) in enumerate(reply.calls):
            yield chunk({"tool_calls": [{"index": index, **_call(call_id, name, "")}]})
            for piece in split(arguments, pieces):
                yield from (chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}), PAUSE)
        yield chunk({}, _finish_reason(reply))
        if request.stream_usage:
            yield _data({**envelope, "choices": [], "usage": _usage(reply.bill)})
        yield b"data: [DONE]\n\n"


def _data(value: object) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(value)


def _envelope(reply: Reply, kind: str) -> dict[str, object]:
    return {"id": f"chatcmpl-{reply.id}", "object": kind, "created": reply.created, "model": reply.model}


def _call(call_id: str, name: str, arguments: str) -> dict[str, object]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.truncated else "tool_calls" if reply.calls else "stop"


def _usage(bill: Bill) -> object:
    return {
        "prompt_tokens": bill.input,
        "completion_tokens": bill.output,
        "total_tokens": bill.input + bill.output,
        "prompt_tokens_details": {"cached_tokens": bill.read, "cache_write_tokens": bill.written},
        "completion_tokens_details": {"reasoning_tokens": bill.thinking},
    }
