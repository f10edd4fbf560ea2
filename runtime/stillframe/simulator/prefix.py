"""A prompt, read from left to right into all that the cache and the checks need to know of it.

The state after a message depends only on what came before, so `Reader` remembers it. A request then costs a scan
of its bytes, plus work for the messages that are new.
"""

import copy
from collections.abc import Iterable
from hashlib import sha256

from msgspec import Struct

from . import notes, signatures
from .lru import Recent
from .options import BYTES_PER_TOKEN
from .rules import Rules, takes_system_messages
from .wire import MESSAGES, SYSTEM, TOOLS, Dialect, Part, RefusalError, Request

LOOK_BACK = 20
MEMO_BYTES = 48 * 2**20

_STATE_BYTES = 700
_REMEMBERED = 8  # markers move, so the next request may differ from this one a few messages before its end
_PROBED = 24
_TIERS = {"tools": TOOLS, "system": SYSTEM}

_Blocks = tuple["_Blocks | None", tuple[int, ...]]  # linked, so that a longer prompt shares a shorter one's


class Point(Struct, frozen=True, gc=False):
    """A place at which a prefix can be cached."""

    key: bytes
    tokens: int
    position: int = 0
    tier: int = TOOLS


class Marker(Struct, frozen=True, gc=False):
    ttl: str
    reach: tuple[Point, ...]  # where it looks for an entry; it writes one at the last


class Prefix(Struct):
    key: bytes  # of everything so far, markers aside
    binding: bytes = b""  # likewise, but without thinking, settings and the order of keys
    tokens: int = 0
    role: str = ""
    kind: str = ""
    system: str = ""
    tools: tuple[str, ...] = ()
    open_calls: tuple[str, ...] = ()
    tool_rounds: int = 0
    signature: str = ""  # of the latest thinking
    output_schema: str = ""  # what the user's latest text asks for, between <output_schema> tags
    corrections: notes.Corrections = ()

    points: tuple[Point, ...] = ()  # those within look-back
    markers: tuple[Marker, ...] = ()  # Anthropic's
    invalidated: frozenset[int] = frozenset()  # the tiers that images and citations have changed
    explicit: tuple[Point, ...] = ()  # OpenAI's breakpoints, of three sorts
    opening: Point | None = None
    implicit: Point | None = None

    blocks: _Blocks | None = None
    last_block: int = 0
    remainder: bytes = b""  # too little to fill a block

    def block_keys(self) -> list[int]:
        """List the keys of the prompt's full blocks, last first."""
        keys: list[int] = []
        link = self.blocks
        while link:
            link, own = link
            keys += own
        return keys


class Scan:
    """Extends prefixes under one request's rules."""

    def __init__(self, dialect: Dialect, request: Request, rules: Rules) -> None:
        self._dialect, self._request, self._rules = dialect, request, rules

    def extend(self, before: Prefix, message: Iterable[Part]) -> Prefix:
        prefix = copy.copy(before)
        for part in message:
            if part.kind == "setting":
                prefix.key = sha256(prefix.key + part.text.encode()).digest()
            elif part.kind != "thinking" or self._admit_thinking(prefix, part):
                self._check_role_order(prefix, part)
                self._match_calls(prefix, part)
                self._append(prefix, part)
        if self._rules.cache == "openai" and prefix.tokens > before.tokens:
            _end_message(prefix)
        return prefix

    def _admit_thinking(self, prefix: Prefix, part: Part) -> bool:
        if part.ref:
            binding = prefix.binding if self._rules.binds_thinking else None
            try:
                signatures.check(part.ref, part.text, binding, prefix.signature)
            except RefusalError:
                if self._request.drop_stale_thinking and signatures.is_genuine(part.ref, part.text):
                    return False
                raise
            prefix.signature = part.ref
        return True

    def _check_role_order(self, prefix: Prefix, part: Part) -> None:
        if part.role == "operator" and not takes_system_messages(self._request.model):
            raise RefusalError(f"messages: {self._request.model} takes no role 'system'; use the `system` parameter")
        early = part.role == "operator" and prefix.role not in ("user", "operator")
        if early or (prefix.role, part.role) == ("operator", "user"):
            raise RefusalError("messages: role 'system' must follow a user turn, and be last or precede an assistant's")

    def _match_calls(self, prefix: Prefix, part: Part) -> None:
        if part.kind == "result":
            if part.ref not in prefix.open_calls:
                raise RefusalError(self._dialect.orphan.format(part.ref))
            prefix.open_calls = tuple(call for call in prefix.open_calls if call != part.ref)
            return
        if prefix.open_calls and self._dialect.adjacent_results and not part.role == prefix.role == "assistant":
            raise RefusalError(self._dialect.unanswered.format(", ".join(prefix.open_calls)))
        if part.kind == "call":
            if part.ref in prefix.open_calls:
                raise RefusalError(f"tool call ids must be unique: {part.ref}")
            prefix.tool_rounds += not prefix.open_calls
            prefix.open_calls += (part.ref,)
        elif part.role == "user" and not _shows_tool_images(prefix, part):
            prefix.tool_rounds = 0
            _, tag, rest = part.text.rpartition("<output_schema>")
            prefix.output_schema = rest.rpartition("</output_schema>")[0] if tag else ""

    def _append(self, prefix: Prefix, part: Part) -> None:
        data = encode(part)
        prefix.key = sha256(prefix.key + data).digest()
        prefix.tokens += len(data) // BYTES_PER_TOKEN
        if part.kind != "thinking":
            unordered = (_label(part) + part.unordered).encode() if part.unordered else data
            prefix.binding = sha256(prefix.binding + unordered).digest()
        if part.kind == "tool":
            prefix.tools += (part.ref,)
        elif part.role == "system" and prefix.role in ("", "tools", "system"):
            prefix.system += f"\n{part.text}" if prefix.system else part.text
        elif part.kind == "text" and part.role in ("user", "operator"):
            prefix.corrections = notes.corrected(prefix.corrections, part.text)
        if self._rules.cache == "anthropic":
            _add_position(prefix, part)
        elif self._rules.cache == "blocks":
            _fill_blocks(prefix, data, self._rules.block_tokens * BYTES_PER_TOKEN)
        elif part.explicit:  # the first two, and the latest eighty
            prefix.explicit = (*prefix.explicit[:2], *prefix.explicit[2:][-79:], Point(prefix.key, prefix.tokens))
        if part.marker:
            prefix.markers = with_marker(prefix.markers, Marker(part.marker, prefix.points))
        prefix.role, prefix.kind = part.role, part.kind


def _shows_tool_images(prefix: Prefix, part: Part) -> bool:
    """Whether a user's part only carries a tool's images, as it has to in Chat Completions."""
    if prefix.role != "user" or not prefix.tool_rounds:
        return False
    return part.kind == "media" or part.text.startswith("[Images from the tool call ")


def encode(part: Part) -> bytes:
    """The bytes that a part adds to a prompt, padded to whole tokens."""
    data = (_label(part) + part.text).encode()
    return data + b"\0" * (-len(data) % BYTES_PER_TOKEN)


def _label(part: Part) -> str:
    return f"<{part.role} {part.ref}>" if part.kind in ("call", "result") else f"<{part.role}>"


def with_marker(markers: tuple[Marker, ...], marker: Marker) -> tuple[Marker, ...]:
    if len(markers) == 4:
        raise RefusalError("A maximum of 4 blocks with cache_control may be provided. Found 5.")
    if marker.ttl == "1h" and markers and markers[-1].ttl == "5m":
        raise RefusalError("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")
    return (*markers, marker)


def _add_position(prefix: Prefix, part: Part) -> None:
    parallel = part.kind == prefix.kind and part.kind in ("call", "result")
    last = prefix.points[-1] if prefix.points else Point(b"", 0)
    position, tier = last.position + (not parallel), max(last.tier, _TIERS.get(part.role, MESSAGES))
    within_reach = [point for point in prefix.points if point.position > position - LOOK_BACK]
    prefix.points = (*within_reach, Point(prefix.key, prefix.tokens, position, tier))
    if part.invalidates:
        prefix.invalidated |= part.invalidates


def _end_message(prefix: Prefix) -> None:
    point = Point(prefix.key, prefix.tokens)
    if prefix.role == "system" and prefix.implicit is prefix.opening:
        prefix.opening = prefix.implicit = point
    elif prefix.role == "user":
        prefix.implicit = point
    prefix.points = (*prefix.points[-LOOK_BACK:], point)


def _fill_blocks(prefix: Prefix, data: bytes, size: int) -> None:
    data, key, keys = prefix.remainder + data, prefix.last_block, []
    for end in range(size, len(data) + 1, size):
        keys.append(key := hash((key, data[end - size : end])))
    prefix.last_block, prefix.remainder = key, data[len(keys) * size :]
    if keys:
        prefix.blocks = (prefix.blocks, tuple(reversed(keys)))


class Reader:
    """Reads prompts, and remembers the state after their latest messages."""

    def __init__(self, memo_bytes: int = MEMO_BYTES) -> None:
        self._known: Recent[Prefix] = Recent(memo_bytes)

    def read(self, dialect: Dialect, request: Request, rules: Rules) -> tuple[Prefix, list[Part]]:
        """Read the whole prompt, and the parts of its last message, system messages aside."""
        scan, messages, scope = Scan(dialect, request, rules), request.messages, cache_scope(request, rules)
        head = (dialect.name, scope, request.settings, request.drop_stale_thinking)
        hashes = (hash((head, bytes(request.tools), bytes(request.system))), *map(hash, map(bytes, messages)))
        done, prefix = self._longest_known(hashes)
        if prefix is None:
            root = Prefix(sha256(scope.encode()).digest(), last_block=hash(scope))
            prefix = scan.extend(root, dialect.head(request))
            self._known.put(hash(hashes[:1]), prefix, _STATE_BYTES + prefix.tokens * BYTES_PER_TOKEN)
        parts: list[Part] = []
        paid_for = prefix.tokens
        for count in range(done + 1, len(messages) + 1):
            parts = list(dialect.parts(messages[count - 1]))
            prefix = scan.extend(prefix, parts)
            if count == 1 or count > len(messages) - _REMEMBERED:
                weight, paid_for = _STATE_BYTES + (prefix.tokens - paid_for) * BYTES_PER_TOKEN, prefix.tokens
                self._known.put(hash(hashes[: count + 1]), prefix, weight)
        if prefix.open_calls:
            raise RefusalError(dialect.unanswered.format(", ".join(prefix.open_calls)))
        if prefix.role == "operator":
            earlier = (list(dialect.parts(message)) for message in reversed(messages))
            parts = next((found for found in earlier if found[0].role != "operator"), parts)
        return prefix, parts

    def _longest_known(self, hashes: tuple[int, ...]) -> tuple[int, Prefix | None]:
        """Find the longest prefix that has been read before. The last message is always read again, for its text."""
        most = len(hashes) - 2
        for count in (*range(most, max(most - _PROBED, 1), -1), min(most, 1), 0):
            if prefix := self._known.get(hash(hashes[: count + 1])):
                return count, prefix
        return 0, None


def cache_scope(request: Request, rules: Rules) -> str:
    """Name the cache that a request uses. Requests share entries only if this is the same."""
    if not rules.hosted_by_openai:
        return request.model
    return repr((request.model, request.settings, request.cache_key if rules.cache == "openai" else None))
