"""A request's body, read by the simulator's parsers into pieces that can be compared with another request's."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec
import orjson
from msgspec import Raw, Struct

from stillframe_actors.values.errors import UsageError

from ..simulator.cache import Cache, lifetime_of
from ..simulator.chat import Chat
from ..simulator.lru import Recent
from ..simulator.messages import BINDING_BETA, VERSIONS, Messages
from ..simulator.options import BYTES_PER_TOKEN, SimulatorOptions
from ..simulator.prefix import Reader, cache_scope, encode
from ..simulator.responses import Responses
from ..simulator.rules import Rules, rules_for
from ..simulator.wire import LABEL, Bill, Dialect, Part, RefusalError, as_json

MEMO_BYTES = 8 * 2**20
CACHE_BLOCKS = 250_000

_PIECE_BYTES = 400  # what a piece takes besides its text
_HEADERS = {"anthropic-version": VERSIONS[0], "anthropic-beta": BINDING_BETA}  # under which every body is accepted
_CLAUDE_SETTINGS = ("model", "speed", "tool_choice", "thinking", "output_config")
_OPENAI_SETTINGS = (
    *("model", "parallel_tool_calls", "response_format", "text"),
    *("reasoning_effort", "reasoning", "verbosity", "prompt_cache_key"),
)


class StoredHistoryError(UsageError):
    """The request is valid, but its history is with the provider, so there is no prompt to compare."""


class Piece(Struct, frozen=True, gc=False):
    """A tool, a block of the system prompt, or a message."""

    role: str
    name: str  # of a tool
    text: str
    digest: int  # of what the model is given, so cache markers do not count
    tokens: int
    source: bytes  # its JSON

    @property
    def size(self) -> int:
        """About how many bytes of RAM it takes."""
        return _PIECE_BYTES + len(self.text) + len(self.source)


class Prompt(Struct, frozen=True, kw_only=True, dict=True):
    model: str
    dialect: str
    rules: Rules
    scope: tuple[str, ...]  # the model and settings, as far as they are part of the cache's key
    settings: dict[str, Any]  # the fields of the body that `scope` may come from
    tools: list[Piece]
    system: list[Piece]  # with the system messages that open the history
    messages: list[Piece]
    paths: list[str]  # where each of `pieces` is in the body
    tokens: int  # an estimate, as all counts here are
    marked: int | None  # tokens up to the last cache marker; None if this cache needs no markers
    lifetime: float | None
    invalidated: frozenset[int]  # the tiers of Claude's cache that images and citations have changed

    @cached_property
    def pieces(self) -> list[Piece]:
        return [*self.tools, *self.system, *self.messages]

    @cached_property
    def head(self) -> int:
        """A digest of all that comes before the history."""
        return hash((self.scope, *digests([*self.tools, *self.system])))

    @cached_property
    def histories(self) -> list[int]:
        """A digest of the history up to each message."""
        return list(accumulate(digests(self.messages), lambda before, digest: hash((before, digest))))

    def extends(self, other: "Prompt") -> bool:
        """Whether this is the other prompt, with any number of messages added."""
        return self.head == other.head and self.histories[: len(other.histories)] == other.histories


class _Tolerant:
    """Makes a dialect take what only the real provider can check, such as its signatures and newer kinds of block."""

    def parts(self, message: Raw) -> Iterator[Part]:
        try:
            parts = list(super().parts(message))  # type: ignore[misc]
        except RefusalError:
            item = msgspec.json.decode(message)
            parts = [Part(str(item.get("role", "assistant")), "text", as_json(item))]
        for part in parts:
            yield Part(part.role, "thinking", part.text) if part.kind == "thinking" else part


class _Chat(_Tolerant, Chat):
    pass


class _Messages(_Tolerant, Messages):
    pass


class _Responses(_Tolerant, Responses):
    pass


_DIALECTS: dict[str, Dialect] = {"/chat/completions": _Chat(), "/responses": _Responses(), "/v1/messages": _Messages()}


def dialect_at(path: str) -> Dialect | None:
    """The dialect of a path or URL, wherever a gateway mounts it. None if no prompt is sent there."""
    route = path.partition("?")[0].rstrip("/")
    route = "/v1/messages" if route == "/messages" else route
    return next((dialect for end, dialect in _DIALECTS.items() if route.endswith(end)), None)


def digests(pieces: Iterable[Piece]) -> list[int]:
    return [piece.digest for piece in pieces]


def tokens_of(pieces: Iterable[Piece]) -> int:
    return sum(piece.tokens for piece in pieces)


class Predictor:
    """Reads requests, and plays them against a simulated cache of its own."""

    def __init__(self, options: SimulatorOptions) -> None:
        self._options, self._reader = options, Reader(MEMO_BYTES)
        self._cache = Cache(min(options.capacity_blocks, CACHE_BLOCKS))
        self._messages: Recent[Piece] = Recent(MEMO_BYTES)

    def play(self, dialect: Dialect, body: bytes, now: float) -> tuple[Prompt, Bill]:
        """The prompt, and what the cache should read and write of it. A body that cannot be read is a UsageError."""
        try:
            return self._play(dialect, body, now)
        except (RefusalError, msgspec.DecodeError, UnicodeError, RecursionError, orjson.JSONEncodeError) as error:
            raise UsageError(f"the body is not a valid request: {str(error).removeprefix(LABEL).strip()}") from None

    def _play(self, dialect: Dialect, body: bytes, now: float) -> tuple[Prompt, Bill]:
        fields = msgspec.json.decode(body, type=dict[str, Raw])
        for name in ("previous_response_id", "conversation"):
            if dialect.name == "responses" and _decoded(fields, name):
                raise StoredHistoryError(f"its history is with the provider, under {name}")
        request = dialect.read(body, _HEADERS)
        rules = rules_for(request.model, dialect.name, self._options)
        prefix, _ = self._reader.read(dialect, request, rules)
        if not prefix.tokens:
            raise RefusalError("the prompt is empty")
        bill, write = self._cache.read(prefix, request, rules, now)
        write()

        head, claude = list(dialect.head(request)), dialect.name == "anthropic_messages"
        tools = _tools(head, _decoded(fields, "tools") or [])
        system = _system(head, "system" if claude else "instructions", msgspec.json.decode(request.system))
        field = "input" if dialect.name == "responses" else "messages"
        messages = [self._message(dialect, message) for message in request.messages]
        opening = next((n for n, message in enumerate(messages) if message.role != "system"), len(messages))
        marked = None
        if rules.cache == "anthropic" and not request.marker:
            marked = prefix.markers[-1].reach[-1].tokens if prefix.markers else 0
        elif rules.cache == "openai" and not request.implicit:
            marked = prefix.explicit[-1].tokens if prefix.explicit else 0
        prompt = Prompt(
            model=request.model,
            dialect=dialect.name,
            rules=rules,
            scope=(cache_scope(request, rules), *(part.text for part in head if part.kind == "setting")),
            settings={name: _decoded(fields, name) for name in (_CLAUDE_SETTINGS if claude else _OPENAI_SETTINGS)},
            tools=list(tools.values()),
            system=[*system.values(), *messages[:opening]],
            messages=messages[opening:],
            paths=[*tools, *system, *(f"{field}[{n}]" for n in range(len(messages)))],
            tokens=prefix.tokens,
            marked=marked,
            lifetime=lifetime_of(prefix, request, rules),
            invalidated=prefix.invalidated,
        )
        return prompt, bill

    def _message(self, dialect: Dialect, message: Raw) -> Piece:
        key = dialect.name, bytes(message)
        if not (piece := self._messages.get(key)):
            piece = _piece(list(dialect.parts(message)), key[1])
            self._messages.put(key, piece, piece.size)
        return piece


def _decoded(fields: dict[str, Raw], name: str) -> Any:
    return msgspec.json.decode(fields[name]) if name in fields else None


def _tools(head: list[Part], definitions: list[dict[str, Any]]) -> dict[str, Piece]:
    """The tools by path, in the order in which the model is given them."""
    parts = [part for part in head if part.kind == "tool"]
    places = {definition.get("name"): n for n, definition in enumerate(definitions)}
    numbers = [places[part.ref] for part in parts if part.ref in places]
    if len(set(numbers)) != len(parts):  # only Claude moves tools, and each of its tools has a name of its own
        numbers = list(range(len(parts)))
    return {f"tools[{n}]": _piece([part], orjson.dumps(definitions[n])) for n, part in zip(numbers, parts, strict=True)}


def _system(head: list[Part], field: str, given: Any) -> dict[str, Piece]:
    parts = [part for part in head if part.kind not in ("tool", "setting")]
    blocks = {f"{field}[{n}]": block for n, block in enumerate(given)} if isinstance(given, list) else {field: given}
    return {path: _piece([part], orjson.dumps(blocks[path])) for path, part in zip(blocks, parts, strict=False)}


def _piece(parts: list[Part], source: bytes) -> Piece:
    data, first = b"".join(map(encode, parts)), parts[0] if parts else Part("assistant", "text", "")
    text = "".join(part.text for part in parts)
    return Piece(first.role, first.ref, text, hash(data), len(data) // BYTES_PER_TOKEN, source)
