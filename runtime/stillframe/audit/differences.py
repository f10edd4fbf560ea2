"""Where two prompts first differ, and how much they have in common."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ..simulator.wire import as_json, without_markers
from .prompts import Piece, Prompt, digests

NOTHING = "(nothing)"

_LEAD, _EXCERPT = 30, 70  # characters of an excerpt: before the difference, and in all
_SENTENCE = re.compile(r"[^\n.。]+[\n.。]*")
_TIME = re.compile(r"\d{4}[-/]\d\d[-/]\d\d(?:[T ][\d:.]+)?|\d\d?:\d\d(?::\d\d)?(?:\.\d+)?|\b1\d{9}(?:\d{3}|\.\d+)?\b")
_ID = re.compile(r"\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){2,}[0-9a-f]*\b", re.IGNORECASE)

Section = Literal["settings", "tools", "system", "history"]
Kind = Literal["timestamp", "id", "key_order", "other"]


class Difference(Struct, frozen=True):
    section: Section
    where: str  # a path into the later body
    before: str  # an excerpt of each side
    after: str
    kind: Kind = "other"


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How many leading items are equal. It compares slices, which is far quicker than a loop over a long text."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def leading_tokens(old: Piece, new: Piece) -> int:
    """The tokens of `new` that come before its first difference from `old`."""
    return new.tokens * common_length(old.text, new.text) // max(len(new.text), 1)


def common_characters(old: str, new: str) -> int:
    """How much of `new` is in `old`: at its two ends, or as whole sentences anywhere."""
    start = common_length(old, new)
    ends = start + common_length(old[start:][::-1], new[start:][::-1])
    if ends > len(new) * 0.98:
        return ends
    sentences = Counter(_SENTENCE.findall(old)) & Counter(_SENTENCE.findall(new))
    return max(ends, sum(len(sentence) * times for sentence, times in sentences.items()))


def common_tokens(old: list[Piece], new: list[Piece]) -> int:
    """The tokens of `new` that `old` had too, in any order, with the unchanged text of pieces that were edited."""
    was, now = set(digests(old)), set(digests(new))
    gone = "\n".join(piece.text for piece in old if piece.digest not in now)
    fresh = [piece for piece in new if piece.digest not in was]
    text = "\n".join(piece.text for piece in fresh)
    edited = sum(piece.tokens for piece in fresh) * common_characters(gone, text) // max(len(text), 1)
    return edited + sum(piece.tokens for piece in new if piece.digest in was)


def first_difference(old: Prompt, new: Prompt) -> Difference | None:
    """Find where two prompts first differ. The result is None if one only adds messages to the other."""
    if old.scope != new.scope:
        name = next((name for name, value in new.settings.items() if old.settings.get(name) != value), "model")
        return _compare("settings", name, old.settings.get(name), new.settings[name])
    sections: list[tuple[Section, list[Piece], list[Piece]]] = [
        ("tools", old.tools, new.tools),
        ("system", old.system, new.system),
        ("history", old.messages[: len(new.messages)], new.messages[: len(old.messages)]),
    ]
    start = 0
    for section, was, now in sections:
        at = common_length(digests(was), digests(now))
        if at < max(len(was), len(now)):
            path = new.paths[start + at] if at < len(now) else old.paths[start + at]
            return _between(section, path, *(pieces[at] if at < len(pieces) else None for pieces in (was, now)))
        start += len(now)
    return None


def _between(section: Section, path: str, old: Piece | None, new: Piece | None) -> Difference:
    if old and new and (section != "tools" or old.name == new.name) and old.role == new.role:
        return _compare(section, path, msgspec.json.decode(old.source), msgspec.json.decode(new.source))
    before, after = (_excerpt(p.name if section == "tools" else p.text, 0) if p else NOTHING for p in (old, new))
    return Difference(section, path, before, after)


def _compare(section: Section, path: str, old: Any, new: Any) -> Difference:
    """Descend into two JSON values for as long as they have the same shape."""
    if isinstance(old, dict) and isinstance(new, dict):
        old, new = without_markers(old), without_markers(new)
        for key in (*new, *old):
            if _plain(old.get(key)) != _plain(new.get(key)):
                return _compare(section, f"{path}.{key}", old.get(key), new.get(key))
        for key in new:
            if as_json(_plain(old.get(key))) != as_json(_plain(new[key])):
                return _compare(section, f"{path}.{key}", old[key], new[key])
        return Difference(section, path, _excerpt(", ".join(old), 0), _excerpt(", ".join(new), 0), "key_order")
    if isinstance(old, list) and isinstance(new, list):
        for number, (was, now) in enumerate(zip_longest(old, new)):
            if as_json(_plain(was)) != as_json(_plain(now)):
                return _compare(section, f"{path}[{number}]", was, now)
    before, after = _text(old), _text(new)
    at = common_length(before, after)
    return Difference(section, path, _excerpt(before, at), _excerpt(after, at), _kind(before, after, at))


def _plain(value: Any) -> Any:
    """The value without cache markers, and with a lone text block as its text, which is the same to the model."""
    match value:
        case [{"type": "text", "text": str(text)}]:
            return text
        case list():
            return [_plain(item) for item in value]
        case dict():
            return {key: _plain(item) for key, item in without_markers(value).items()}
    return value


def _text(value: Any) -> str:
    match _plain(value):
        case None:
            return NOTHING
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case other:
            return as_json(other)


def _kind(before: str, after: str, at: int) -> Kind:
    """What stands at the place where two texts part."""
    patterns: dict[Kind, re.Pattern[str]] = {"id": _ID, "timestamp": _TIME}
    for kind, pattern in patterns.items():
        for text in (before, after):
            if any(found.start() <= at < found.end() for found in pattern.finditer(text, max(at - 40, 0), at + 40)):
                return kind
    return "other"


def _excerpt(text: str, at: int) -> str:
    start = max(at - _LEAD, 0)
    return "…" * (start > 0) + text[start : start + _EXCERPT] + "…" * (start + _EXCERPT < len(text))
