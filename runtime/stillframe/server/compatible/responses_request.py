"""Reading a request in the Responses dialect."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.transcript import Message, ToolCall

from ..client_tools import Function
from ..problems import invalid
from . import parts
from .fields import Format, Limit, Request, unsupported


class InputText(Struct, tag="input_text"):
    text: str


class OutputText(Struct, tag="output_text"):
    text: str


class Refusal(Struct, tag="refusal"):
    refusal: str


class InputImage(Struct, tag="input_image"):
    image_url: str | None = None


class InputFile(Struct, tag="input_file"):
    file_data: str | None = None
    filename: str | None = None


Part = InputText | OutputText | Refusal | InputImage | InputFile


class MessageItem(Struct, tag="message"):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]
    id: str | None = None


class CallItem(Struct, tag="function_call"):
    call_id: str
    name: str
    arguments: str
    id: str | None = None


class ResultItem(Struct, tag="function_call_output"):
    call_id: str
    output: str | list[Part]


class Reference(Struct, tag="item_reference"):
    id: str


class Reasoning(Struct, tag="reasoning"):
    """A reasoning item from another server, in a history that was begun there. No model here could read it."""


Said = MessageItem | CallItem | ResultItem


class ResponsesTool(Function):
    name: str = ""  # a hosted tool has none, and is refused for its type
    type: str = "function"


class TextOptions(Struct):
    format: Format | None = None
    verbosity: str | None = None


class ResponsesRequest(Request):
    input: str | list[dict[str, Any]]
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    tools: list[ResponsesTool] | None = None
    text: TextOptions | None = None
    max_output_tokens: Limit | None = None

    def functions(self) -> Sequence[Function]:
        if other := next((tool.type for tool in self.tools or () if tool.type != "function"), None):
            raise unsupported("tools", f"holds a {other[:100]!r}, which is not a function")
        return self.tools or ()

    def items(self) -> list[Said | Reference]:
        if isinstance(self.input, str):
            return [MessageItem("user", self.input)]
        typed = [
            {**item, "type": item.get("type") or ("message" if "role" in item else "item_reference")}
            for item in self.input
        ]
        try:
            items = msgspec.convert(typed, list[Said | Reference | Reasoning])
        except msgspec.ValidationError as error:
            raise invalid(f"the input is invalid: {error}", "input") from None
        return [item for item in items if not isinstance(item, Reasoning)]


def is_system(item: Said) -> bool:
    return isinstance(item, MessageItem) and item.role in ("system", "developer")


def as_message(item: Said) -> Message:
    """Convert an input item. A system message comes out as the assistant's, since both hold only text."""
    try:
        match item:
            case MessageItem():
                return parts.message("user" if item.role == "user" else "assistant", _parts(item.content))
            case CallItem():
                return Message("assistant", "", tool_calls=(ToolCall(item.call_id, item.name, item.arguments),))
            case ResultItem():
                return replace(parts.message("tool", _parts(item.output)), tool_call_id=item.call_id)
    except UsageError as error:
        raise invalid(str(error), "input") from None


def _parts(content: str | list[Part]) -> list[parts.Part]:
    return [content] if isinstance(content, str) else list(map(_part, content))


def _part(part: Part) -> parts.Part:
    match part:
        case InputText() | OutputText():
            return part.text
        case Refusal():
            return part.refusal
        case InputImage():
            return parts.image(part.image_url)
        case InputFile():
            return parts.file(part.file_data, part.filename)
