"""Reading an OpenAI chat request: each field is honoured, has no effect on the reply, or is refused."""

import base64
import re
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from stillframe_actors.values.transcript import AssistantMessage, Image, StoredMessage, UserMessage

from .. import arguments
from .problems import Problem, invalid

# Bookkeeping for OpenAI's own platform.
_IGNORED = frozenset(
    {
        "metadata",
        "parallel_tool_calls",
        "prompt_cache_key",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
    }
)
# Clients often spell out a default, which asks for nothing.
_DEFAULTS: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "logit_bias": ({},),
    "logprobs": (False,),
    "modalities": (["text"],),
    "n": (1,),
    "presence_penalty": (0,),
    "response_format": ({"type": "text"},),
    "stop": ([],),
    "tool_choice": ("auto",),
    "tools": ([],),
    "top_p": (1,),
}
_DATA_URL = re.compile(r"data:(image/[a-z]+);base64,")
_OPENING = UserMessage("[The conversation begins.]")  # providers want the user to speak first


class TextPart(Struct, tag="text"):
    text: str


class ImageUrl(Struct):
    url: str


class ImagePart(Struct, tag="image_url"):
    image_url: ImageUrl


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[TextPart | ImagePart] | None = None
    tool_calls: list[Any] | None = None
    function_call: dict[str, Any] | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Struct):
    messages: list[ChatMessage]
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    max_tokens: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    max_completion_tokens: Annotated[int, Meta(ge=1, le=2**31)] | None = None


class Conversation(NamedTuple):
    instructions: str | None
    history: tuple[StoredMessage, ...]
    message: UserMessage


def read_request(fields: dict[str, Any]) -> ChatRequest:
    for name, value in fields.items():
        known = name in ChatRequest.__struct_fields__ or name in _IGNORED
        if not known and value is not None and value not in _DEFAULTS.get(name, ()):
            raise unsupported(name[:100], "is not supported; leave it out")
    try:
        return msgspec.convert(fields, ChatRequest)
    except msgspec.ValidationError as error:
        raise invalid(f"the body is invalid: {error}") from None


def unsupported(name: str, why: str) -> Problem:
    return Problem(400, "unsupported_parameter", f"`{name}` {why}", param=name)


def read_conversation(messages: list[ChatMessage], limit: int, *, with_history: bool) -> Conversation:
    """System messages become the instructions, and neighbours of one role are joined."""
    system = [_text(message) for message in messages if message.role in ("system", "developer")]
    said = [message for message in messages if message.role not in ("system", "developer")]
    if not said or said[-1].role != "user":
        raise invalid("the last message must be the user's", "messages")
    *earlier, last = [list(run) for _, run in groupby(said, lambda message: message.role)]
    history = [_past(run, limit) for run in earlier] if with_history else []
    if history and not isinstance(history[0], UserMessage):
        history.insert(0, _OPENING)
    instructions = arguments.text("\n\n".join(system), "the system message", limit) if system else None
    text, images = _joined(last)
    return Conversation(instructions, tuple(history), arguments.user_message(text, images, limit))


def _past(run: list[ChatMessage], limit: int) -> StoredMessage:
    if run[0].role not in ("user", "assistant") or any(each.tool_calls or each.function_call for each in run):
        raise unsupported("messages", "cannot hold tool calls or results: tools run on the server")
    text, images = _joined(run)
    if run[0].role == "assistant":
        return AssistantMessage(arguments.text(text, "a message", limit))
    # A chat UI sends the empty message of a bare attachment again with every turn, so refusing it would end the chat.
    return arguments.user_message(text if text.strip() or images else "[no text]", images, limit)


def _joined(run: list[ChatMessage]) -> tuple[str, list[Image]]:
    return "\n\n".join(map(_text, run)), [image for message in run for image in _images(message)]


def _text(message: ChatMessage) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    if message.role != "user" and any(isinstance(part, ImagePart) for part in message.content):
        raise invalid("only the user's messages can hold images", "messages")
    return "\n".join(part.text for part in message.content if isinstance(part, TextPart))


def _images(message: ChatMessage) -> list[Image]:
    parts = message.content if isinstance(message.content, list) else []
    return [_image(part.image_url.url) for part in parts if isinstance(part, ImagePart)]


def _image(url: str) -> Image:
    if not (head := _DATA_URL.match(url)):
        raise invalid("an image must be a base64 `data:` URL; the server fetches nothing", "messages")
    try:
        return Image(base64.b64decode(url[head.end() :], validate=True), head[1])
    except ValueError:
        raise invalid("an image's data is not valid base64", "messages") from None
