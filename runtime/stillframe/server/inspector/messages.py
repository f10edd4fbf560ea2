"""The routes that show the conversation as it is stored, and say what the model still sees of it."""

from functools import partial
from typing import Literal

from msgspec import Struct

from stillframe_actors.values.context import Frame
from stillframe_actors.values.transcript import (
    AssistantMessage,
    Image,
    Injection,
    StoredMessage,
    ToolCall,
    ToolResults,
    UserMessage,
    images_of,
)
from stillframe_actors.values.withheld import Kind, without

from ...store import inspection
from ..call import Call
from ..operations import Operation
from ..redaction import withhold
from ..sessions import PAGED, SESSION
from .reading import absent, page, path_number, read


class Attachment(Struct, frozen=True):
    """An image or a file, without its data."""

    media_type: str
    size: int  # in bytes
    name: str | None = None  # null for an image. Images come first, in the order in which their route counts them


class Injected(Struct):
    kind: str
    source: str
    text: str
    leads: bool  # it goes before the message's own text
    dropped: bool  # a drift note that a rebuild has made needless


class Outcome(Struct):
    call_id: str
    name: str
    text: str
    is_error: bool


class Entry(Struct, kw_only=True):
    """One stored message."""

    number: int
    role: Literal["user", "assistant", "tool"]
    standing: Literal["sent", "summarised", "rewound"]
    withheld: list[Kind]  # what is left out of requests, because the provider refused it
    kind: str | None = None  # of a user message: turn, correction, or the runtime's own outcome or nudge
    text: str = ""
    interrupted: bool = False
    tool_calls: tuple[ToolCall, ...] = ()
    results: list[Outcome] = []
    injected: list[Injected] = []
    attachments: list[Attachment] = []


class Conversation(Struct):
    messages: list[Entry]
    total: int


async def get_messages(call: Call) -> Conversation:
    """Read a page of every stored message, the latest by default, marked as summarised, rewound or injected."""
    (offset, limit), show = page(call), partial(_entry, owner=call.grant.owner)
    found = await read(call, inspection.messages, offset, limit, show)
    return Conversation(found.items, found.total)


async def get_image(call: Call) -> Image:
    """Read one image of a stored message. Both are counted from 0."""
    number, index = path_number(call, "number"), path_number(call, "index")
    found = await read(call, inspection.messages, number, 1, _images)
    if not found.items or index >= len(found.items[0]):
        raise absent(f"image {index} in message {number}")
    return found.items[0][index]


def attachments(message: StoredMessage) -> list[Attachment]:
    files = message.files if isinstance(message, UserMessage) else ()
    return [
        *(Attachment(image.media_type, len(image.data)) for image in images_of(message)),
        *(Attachment(file.media_type, len(file.data), file.name) for file in files),
    ]


def _images(number: int, message: StoredMessage, rewound: bool, frame: Frame) -> tuple[Image, ...]:
    return images_of(message)


def _entry(number: int, message: StoredMessage, rewound: bool, frame: Frame, owner: bool) -> Entry:
    def injected(items: tuple[Injection, ...]) -> list[Injected]:
        inherited = number < frame.inherited
        return [Injected(i.kind, i.key, i.text, i.leads, inherited and i.kind == "drift") for i in items]

    refused = [item.kind for item in frame.withheld if item.first <= number < item.past]
    entry = Entry(
        number=number,
        role="user",
        standing="rewound" if rewound else "summarised" if number < frame.cut else "sent",
        withheld=[kind for kind in dict.fromkeys(refused) if without(message, kind) != message],
        attachments=attachments(message),
    )
    match message if owner else withhold(message):
        case UserMessage() as said:
            entry.kind, entry.text, entry.injected = said.kind, said.text, injected(said.injected)
        case AssistantMessage() as reply:
            entry.role, entry.text = "assistant", reply.text
            entry.tool_calls, entry.interrupted = reply.tool_calls, reply.interrupted
        case ToolResults(results=results):
            entry.role = "tool"
            entry.results = [Outcome(r.call_id, r.name, r.text, r.is_error) for r in results]
            entry.injected = [item for result in results for item in injected(result.injected)]
    return entry


OPERATIONS = (
    Operation("GET", f"{SESSION}/messages", get_messages, query=PAGED),
    Operation("GET", f"{SESSION}/messages/{{number}}/images/{{index}}", get_image),
)
