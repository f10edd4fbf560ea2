"""What the three dialects are read into and written from."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Protocol

import orjson
from msgspec import Raw, Struct

LABEL = "[simulator]"
PAUSE = b""  # between events: the model may take time here
NULL = Raw(b"null")
MEDIA_TOKENS = 1024
TOOLS, SYSTEM, MESSAGES = range(3)  # the tiers of Claude's cache

_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class RefusalError(Exception):
    """An error response. The code is OpenAI's; Anthropic's type follows from the status."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(f"{LABEL} {message}")
        self.status, self.code = status, code


class Part(Struct, gc=False):
    """One piece of a prompt."""

    role: str  # tools, system, user, assistant or operator (Claude's later system messages); results are the user's
    kind: Literal["tool", "setting", "text", "media", "thinking", "call", "result"]
    text: str
    ref: str = ""  # a tool's name, a call's ID, or the signature of thinking
    unordered: str = ""  # the text with its keys sorted, where it is JSON
    marker: str | None = None  # the TTL of a `cache_control`
    explicit: bool = False  # it has a `prompt_cache_breakpoint`
    invalidates: frozenset[int] = frozenset()  # tiers of Claude's cache that differ once the prompt holds this


class Request(Struct, kw_only=True):
    """A request in any dialect. Its history stays undecoded, since most of it has been read before."""

    model: str
    tools: Raw
    system: Raw = NULL
    messages: list[Raw]
    stream: bool
    max_tokens: int | None
    settings: tuple[str, ...] = ()  # parameters that are part of the cache's key
    forced_tool: str | None = None  # empty if any tool will do
    no_tools: bool = False
    thinking: bool = False
    drop_stale_thinking: bool = False
    refused: bool = False  # the reply is to end as a refusal
    limited_by_window: bool = False  # `max_tokens` is what the context window has left
    marker: str | None = None  # the TTL of a top-level `cache_control`
    implicit: bool = True
    ttl: str = "30m"  # of OpenAI's breakpoints
    retention: str | None = None  # on its earlier models
    cache_key: str | None = None
    stream_usage: bool = True
    schema: dict[str, Any] | None = None  # of structured output
    store: bool = False
    previous: str | None = None  # the ID of a stored response that this continues


class Bill(Struct, gc=False):
    """The tokens that a request is billed for."""

    input: int  # the whole prompt
    read: int = 0
    written: int = 0
    written_long: int = 0  # the part of `written` with the longer TTL
    output: int = 0
    thinking: int = 0  # part of `output`


class Reply(Struct):
    id: str
    model: str
    created: int
    thinking: str
    signature: str
    text: str
    calls: list[tuple[str, str, str]]  # ID, name and arguments
    truncated: bool
    bill: Bill
    refused: bool = False
    limited_by_window: bool = False


class Dialect(Protocol):
    """Reads requests and writes replies. Reading raises RefusalError, or msgspec's errors for a wrong shape."""

    name: str
    overloaded: int  # the status
    adjacent_results: bool  # a call's result must come in the very next message
    orphan: str  # these three are error messages, to be formatted
    unanswered: str
    overflow: str

    def read(self, body: bytes, headers: Mapping[str, str]) -> Request: ...

    def head(self, request: Request) -> Iterable[Part]:
        """What precedes the messages."""

    def parts(self, message: Raw) -> Iterable[Part]: ...

    def whole(self, reply: Reply) -> object: ...

    def events(self, reply: Reply, request: Request, pieces: int) -> Iterator[bytes]:
        """The stream, with a PAUSE after each piece of output."""

    def error(self, refusal: RefusalError) -> object: ...


def tool(name: str, definition: dict[str, Any], marker: str | None = None) -> Part:
    if not _TOOL_NAME.fullmatch(name):
        raise RefusalError(f"tools: the name {name!r} does not match the pattern '^{_TOOL_NAME.pattern}$'")
    definition = without_markers(definition)
    return Part("tools", "tool", as_json(definition), name, as_json(definition, sort=True), marker)


def media(content: dict[str, Any]) -> str:
    """Text that stands in for an image or a file: distinct for each, and of one size."""
    return hashlib.sha256(as_json(without_markers(content), sort=True).encode()).hexdigest() * (MEDIA_TOKENS // 16)


def check_pdf(data: str, where: str) -> None:
    """Refuse what is not a PDF in base64. Only its start is looked at."""
    try:
        start = base64.b64decode(data[:1368], validate=True)
    except ValueError:
        start = b""
    if b"%PDF-" not in start:
        raise RefusalError(f"{where}: the file is not a valid PDF in base64")


def without_markers(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key not in ("cache_control", "prompt_cache_breakpoint")}


def as_json(value: object, sort: bool = False) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort else None).decode()


def split(text: str, pieces: int) -> list[str]:
    size = -(-len(text) // pieces) or 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def event(kind: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), orjson.dumps({"type": kind, **fields}))


class CacheControl(Struct):
    """Anthropic's marker, which gateways also take in Chat Completions."""

    type: Literal["ephemeral"]
    ttl: Literal["5m", "1h"] = "5m"


def ttl_of(control: CacheControl | None) -> str | None:
    return control.ttl if control else None
