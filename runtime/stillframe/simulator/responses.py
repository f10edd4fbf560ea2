"""OpenAI's Responses, as a server sees it."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from . import openai, signatures
from .lru import Recent
from .parameters import check_openai
from .wire import NULL, PAUSE, Bill, Part, RefusalError, Reply, Request, as_json, event, split, without_markers

STORED_BYTES = 64 * 2**20

_Item = dict[str, Any]


class _Reasoning(Struct):
    effort: str | None = None


class _Body(Struct):
    model: str
    input: str | Annotated[list[Raw], Meta(min_length=1)]
    instructions: Raw = NULL
    tools: Raw = NULL
    tool_choice: openai.ToolChoice = None
    stream: bool | None = None
    max_output_tokens: Annotated[int, Meta(ge=1)] | None = None
    parallel_tool_calls: bool | None = None
    text: _Item | None = None
    store: bool | None = None
    temperature: float | None = None
    reasoning: _Reasoning | None = None
    previous_response_id: str | None = None
    conversation: Any = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: openai.CacheOptions | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Item]


class _Call(Struct):
    call_id: Annotated[str, Meta(min_length=1)]
    name: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]+\Z")]
    arguments: str


class _Output(Struct):
    call_id: str
    output: str | list[_Item]


class _Thought(Struct):
    summary: list[_Item]
    encrypted_content: str | None = None


_BODY, _ITEM = msgspec.json.Decoder(_Body), msgspec.json.Decoder(_Item)


class Responses(openai.OpenAIDialect):
    name = "responses"
    adjacent_results = False
    orphan = "No tool call found for function call output with call_id {}."
    unanswered = "No tool output found for function call {}."

    def read(self, body: bytes, headers: Mapping[str, str]) -> Request:
        given = _BODY.decode(body)
        if given.conversation:
            raise RefusalError("conversation: not simulated; use previous_response_id, or send the history in `input`")
        caching, items = given.prompt_cache_options or openai.CacheOptions(), given.input
        effort = given.reasoning.effort if given.reasoning else None
        check_openai(given.model, effort, given.temperature)
        return Request(
            model=given.model,
            tools=given.tools,
            system=given.instructions,
            messages=[Raw(as_json({"role": "user", "content": items}))] if isinstance(items, str) else items,
            stream=bool(given.stream),
            max_tokens=0 if caching.prewarm else given.max_output_tokens,
            settings=(repr((given.parallel_tool_calls, given.text, effort)),),
            forced_tool=openai.forced_tool(given.tool_choice),
            no_tools=given.tool_choice == "none",
            thinking=given.reasoning is not None and effort != "none",
            implicit=caching.mode == "implicit",
            ttl=caching.ttl,
            retention=given.prompt_cache_retention,
            cache_key=given.prompt_cache_key,
            schema=openai.output_schema((given.text or {}).get("format")),
            store=given.store is not False,
            previous=given.previous_response_id,
        )

    def head(self, request: Request) -> Iterator[Part]:
        yield from openai.tools(request.tools, nested=False)
        yield from openai.content_parts("system", msgspec.json.decode(request.system, type=str | None))

    def parts(self, message: Raw) -> Iterator[Part]:
        item = _ITEM.decode(message)
        match item.get("type", "message"):
            case "message":
                given = msgspec.convert(item, _Message)
                wrong = ("text", "input_text" if given.role == "assistant" else "output_text")
                for part in given.content if isinstance(given.content, list) else ():
                    if part.get("type") in wrong:
                        raise RefusalError(f"Invalid value: {part['type']!r} in a message with role {given.role!r}")
                yield from openai.content_parts(given.role, given.content)
            case "function_call":
                call = msgspec.convert(item, _Call)
                yield Part("assistant", "call", call.name + call.arguments, call.call_id)
            case "function_call_output":
                output = msgspec.convert(item, _Output)
                yield openai.result(output.call_id, output.output)
            case "reasoning":
                yield Part("assistant", "thinking", _decrypt(msgspec.convert(item, _Thought).encrypted_content or ""))
            case _:
                yield Part("system", "media", as_json(without_markers(item)))

    def whole(self, reply: Reply) -> _Item:
        cut_short = reply.truncated and reply.bill.output > 0  # a pre-warm asks for no output
        return {
            "id": f"resp_{reply.id}",
            "object": "response",
            "created_at": reply.created,
            "model": reply.model,
            "status": "incomplete" if cut_short else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if cut_short else None,
            "output": list(_output(reply)),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": _usage(reply.bill),
        }

    def events(self, reply: Reply, request: Request, pieces: int) -> Iterator[bytes]:
        response, numbers = self.whole(reply), itertools.count()
        begun: _Item = {**response, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        steps: list[tuple[str, _Item]] = [("created", {"response": begun}), ("in_progress", {"response": begun})]
        for index, item in enumerate(response["output"]):
            steps += [(kind, {"output_index": index, **fields}) for kind, fields in _steps(item, pieces)]
        for kind, fields in [*steps, (response["status"], {"response": response})]:
            yield event(f"response.{kind}", sequence_number=next(numbers), **fields)
            if kind.endswith(".delta"):
                yield PAUSE


class Stored:
    """The history behind each recent response, for `previous_response_id`."""

    def __init__(self) -> None:
        self._items: Recent[bytes] = Recent(STORED_BYTES)

    def restore(self, request: Request) -> None:
        if request.previous:
            if not (items := self._items.get(request.previous)):
                message = f"Previous response with id {request.previous!r} not found."
                raise RefusalError(message, code="previous_response_not_found")
            request.messages[:0] = msgspec.json.decode(items, type=list[Raw])

    def keep(self, request: Request, reply: Reply) -> None:
        if request.store:
            items = msgspec.json.encode([*request.messages, *_output(reply)])
            self._items.put(f"resp_{reply.id}", items, len(items))


def _output(reply: Reply) -> Iterator[_Item]:
    if reply.thinking:
        summary, sealed = [{"type": "summary_text", "text": reply.thinking}], _encrypt(reply)
        yield {"type": "reasoning", "id": f"rs_{reply.id}", "summary": summary, "encrypted_content": sealed}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield {
            "type": "message",
            "id": f"msg_{reply.id}",
            "role": "assistant",
            "status": "completed",
            "content": content,
        }
    for call_id, name, arguments in reply.calls:
        call = {"call_id": call_id, "name": name, "arguments": arguments}
        yield {"type": "function_call", "id": f"fc_{call_id}", "status": "completed", **call}


def _steps(item: _Item, pieces: int) -> Iterator[tuple[str, _Item]]:
    """The events that build one item."""
    at: _Item = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "output_item.added", {"item": {**item, "arguments": "", "status": "in_progress"}}
        for piece in split(item["arguments"], pieces):
            yield "function_call_arguments.delta", {**at, "delta": piece}
        yield "function_call_arguments.done", {**at, "name": item["name"], "arguments": item["arguments"]}
    else:
        if item["type"] == "message":
            [part], part_event, text_event = item["content"], "content_part", "output_text"
            empty, at = {"content": [], "status": "in_progress"}, {**at, "content_index": 0, "logprobs": []}
        else:
            [part], part_event, text_event = item["summary"], "reasoning_summary_part", "reasoning_summary_text"
            empty, at = {"summary": [], "encrypted_content": ""}, {**at, "summary_index": 0}
        yield "output_item.added", {"item": {**item, **empty}}
        yield f"{part_event}.added", {**at, "part": {**part, "text": ""}}
        for piece in split(part["text"], pieces):
            yield f"{text_event}.delta", {**at, "delta": piece}
        yield f"{text_event}.done", {**at, "text": part["text"]}
        yield f"{part_event}.done", {**at, "part": part}
    yield "output_item.done", {"item": item}


def _encrypt(reply: Reply) -> str:
    return f"{reply.signature}.{reply.thinking}"


def _decrypt(content: str) -> str:
    signature, _, thinking = content.partition(".")
    if not signatures.is_genuine(signature, thinking):
        raise RefusalError(
            "A reasoning item's encrypted_content could not be verified.", code="invalid_encrypted_content"
        )
    return thinking


def _usage(bill: Bill) -> object:
    by_ttl = {"ttl_30m_tokens": bill.written - bill.written_long, "ttl_12h_tokens": bill.written_long}
    return {
        "input_tokens": bill.input,
        "input_tokens_details": {
            "cached_tokens": bill.read,
            "cache_write_tokens": bill.written,
            "cache_write_tokens_details": by_ttl,
        },
        "output_tokens": bill.output,
        "output_tokens_details": {"reasoning_tokens": bill.thinking},
        "total_tokens": bill.input + bill.output,
    }
