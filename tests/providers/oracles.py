"""What the official SDKs make of a stream, and whether they know every field of a request."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Literal, NamedTuple, NotRequired, Required, Union, get_args, get_origin

import anthropic
import httpx2
import openai
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict

from stillframe import Usage
from tests.providers.wire import CHAT, MESSAGES, RESPONSES

PARAMETERS = {
    CHAT: CompletionCreateParamsStreaming,
    MESSAGES: MessageCreateParamsStreaming,
    RESPONSES: ResponseCreateParamsStreaming,
}


class Reading(NamedTuple):
    text: str
    calls: list  # of (ID, name, parsed arguments)
    usage: Usage


class StreamError(Exception):
    """The stream holds an error, with this message."""


def read(dialect, stream):
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=stream)
    client = httpx2.Client(transport=httpx2.MockTransport(lambda request: response), trust_env=False)
    options = {"api_key": "key", "base_url": "http://127.0.0.1", "http_client": client}
    try:
        return {CHAT: _chat, MESSAGES: _messages, RESPONSES: _responses}[dialect](stream, options)
    except (openai.APIError, anthropic.APIError) as error:
        raise StreamError(error.body.get("error", error.body)["message"]) from None


def events(stream):
    return [json.loads(data) for data in re.findall(rb"^data: ?(\{.*)$", stream, re.MULTILINE)]


def _messages(stream, options):
    with anthropic.Anthropic(**options).beta.messages.stream(model="m", max_tokens=1, messages=[]) as reader:
        message = reader.get_final_message()
    usage = message.usage
    read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    return Reading(
        "".join(block.text for block in message.content if block.type == "text"),
        [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"],
        Usage(usage.input_tokens + (read or 0) + (written or 0), usage.output_tokens, read, written),
    )


def _responses(stream, options):
    with openai.OpenAI(**options).responses.stream(model="m", input="") as reader:
        response = reader.get_final_response()
    usage = response.usage.to_dict()
    calls = [(c.call_id, c.name, json.loads(c.arguments or "{}")) for c in response.output if c.type == "function_call"]
    return Reading(response.output_text, calls, _usage(usage, "input_tokens", "output_tokens"))


def _chat(stream, options):
    chunks = events(stream)
    deltas = [choice.get("delta") or {} for chunk in chunks for choice in chunk.get("choices") or ()]
    if any(isinstance(delta.get("content"), list) for delta in deltas):  # the SDK cannot read Mistral's parts
        contents = [delta.get("content") or "" for delta in deltas]
        text = "".join(c if isinstance(c, str) else "".join(part.get("text", "") for part in c) for c in contents)
        return Reading(text, [], _chat_usage(chunks[-1]["usage"], chunks))
    with openai.OpenAI(**options).chat.completions.stream(model="m", messages=[]) as reader:
        completion = reader.until_done().current_completion_snapshot
    message = completion.choices[0].message
    calls = [(c.id, c.function.name, json.loads(c.function.arguments or "{}")) for c in message.tool_calls or ()]
    return Reading(message.content or "", calls, _chat_usage(completion.usage and completion.usage.to_dict(), chunks))


def _chat_usage(usage, chunks):
    """Groq and llama.cpp may give their figures only in fields of their own, which the SDK passes over."""
    if usage := usage or chunks[-1].get("x_groq", {}).get("usage"):
        return _usage(usage, "prompt_tokens", "completion_tokens")
    if timings := chunks[-1].get("timings"):
        return Usage(timings["cache_n"] + timings["prompt_n"], timings["predicted_n"], timings["cache_n"])
    return Usage()


def _usage(usage, given, made):
    details = usage.get(f"{given}_details") or {}
    return Usage(usage[given], usage[made], details.get("cached_tokens"), details.get("cache_write_tokens"))


def fits(value, kind):
    """Whether a JSON value is of an SDK's type. Pydantic would let unknown fields pass, and check lists lazily."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Annotated, Required, NotRequired):
        return fits(value, arguments[0])
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin in (list, Iterable, Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if is_typeddict(kind):
        fields = _fields(kind)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        named = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return named and all(fits(item, fields[name]) for name, item in value.items())
    if hasattr(kind, "__value__"):
        return fits(value, kind.__value__)
    return isinstance(value, {float: int | float, None: NoneType}.get(kind, origin or kind))


@cache
def _fields(kind):
    return get_type_hints(kind, vars(sys.modules[kind.__module__]), include_extras=True)
