"""Reading a request in the Chat Completions dialect."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.transcript import Message, ToolCall

from ..call import Call
from ..client_tools import Function, read_tools
from ..problems import invalid
from . import parts
from .asking import Ask, instructions_of
from .fields import Format, Limit, Request, Tuning, unsupported
from .models import AGENT

Stop = Annotated[str, Meta(max_length=1000)]


class TextPart(Struct, tag="text"):
    text: str


class RefusalPart(Struct, tag="refusal"):
    refusal: str


class ImageUrl(Struct):
    url: str


class ImagePart(Struct, tag="image_url"):
    image_url: ImageUrl


class FileData(Struct):
    file_data: str | None = None
    filename: str | None = None


class FilePart(Struct, tag="file"):
    file: FileData


class CalledFunction(Struct):
    name: str
    arguments: str = "{}"


class ChatToolCall(Struct):
    id: str
    function: CalledFunction


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[TextPart | RefusalPart | ImagePart | FilePart] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None
    function_call: dict[str, Any] | None = None


class ChatTool(Struct):
    type: str = "function"
    function: Function | None = None


class NamedSchema(Struct):
    schema: dict[str, Any] | None = None


class ResponseFormat(Format):
    json_schema: NamedSchema | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Request):
    messages: list[ChatMessage]
    tools: list[ChatTool] | None = None
    response_format: ResponseFormat | None = None
    stream_options: StreamOptions | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=32)] | None = None
    max_tokens: Limit | None = None
    max_completion_tokens: Limit | None = None


def read_ask(call: Call, request: ChatRequest, tuning: Tuning, with_history: bool) -> Ask:
    """Read what a request asks for.

    System messages become the instructions. Without `with_history`, nothing before the last reply is read.
    """
    said = [each for each in request.messages if each.role not in ("system", "developer")]
    if not with_history:
        said = said[max((index for index, each in enumerate(said, 1) if each.role == "assistant"), default=0) :]
    try:
        system = [_message(each).text for each in request.messages if each.role in ("system", "developer")]
        messages = parts.joined(map(_message, said))
    except UsageError as error:
        raise invalid(str(error), "messages") from None
    functions = [tool.function for tool in request.tools or () if tool.function and tool.type == "function"]
    if len(functions) < len(request.tools or ()):
        raise unsupported("tools", "holds something that is not a function")
    wanted = request.response_format
    if wanted and wanted.json_schema:
        wanted = replace(wanted, schema=wanted.json_schema.schema)
    output = wanted.output("response_format") if wanted else None
    stop = tuple(filter(None, [request.stop] if isinstance(request.stop, str) else request.stop or ()))
    if stop and output:  # a cut would break the JSON
        stop, tuning = (), replace(tuning, dropped=(*tuning.dropped, "stop"))
    return Ask(
        model=request.model or AGENT,
        instructions=instructions_of(system, call),
        messages=messages,
        tools=read_tools(functions),
        output=output,
        tuning=tuning,
        param="messages",
        stop=stop,
    )


def _message(given: ChatMessage) -> Message:
    if given.role == "function" or given.function_call:
        raise UsageError("`function_call` and the role `function` are not supported; use `tool_calls` and `tool`")
    content = list(map(_part, given.content)) if isinstance(given.content, list) else [given.content or ""]
    if given.role == "user":
        return parts.message("user", content)
    if given.role == "tool":
        return replace(parts.message("tool", content), tool_call_id=given.tool_call_id)
    calls = tuple(ToolCall(each.id, each.function.name, each.function.arguments) for each in given.tool_calls or ())
    return replace(parts.message("assistant", content), tool_calls=calls)


def _part(part: TextPart | RefusalPart | ImagePart | FilePart) -> parts.Part:
    match part:
        case TextPart():
            return part.text
        case RefusalPart():
            return part.refusal
        case ImagePart():
            return parts.image(part.image_url.url)
        case FilePart():
            return parts.file(part.file.file_data, part.file.filename)
