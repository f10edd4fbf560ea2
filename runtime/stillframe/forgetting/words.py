"""Finding words however they are written: in any letter case, Unicode form or spacing, and inside JSON. No I/O."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.text import clean

MIN_LETTERS = 4  # a wide character, as in Chinese, counts as two
MAX_CHARS = 2000
MARKER = "[forgotten]"

_MUTE_MARKER = "[…]"  # for words that the other one would spell again
_ESCAPE = r"""\\++u[dD][89abAB][0-9a-fA-F]{2}\\++u[0-9a-fA-F]{4}|\\++(?:u[0-9a-fA-F]{4}|[nrt"'/])?"""
_ESCAPES = re.compile(_ESCAPE)
_SPACE = re.compile(r"\s+")
# A text is read in pieces, each of which folds on its own. In the first group, every character keeps its place.
_PLAIN_PIECES = re.compile(r"([!-~]+)|\s+|.", re.DOTALL)
_ESCAPED_PIECES = re.compile(rf"([!-\[\]-~]+)|(?:\s|\\++[nrt])+|{_ESCAPE}|.", re.DOTALL)


class Words:
    """The words to forget, checked and ready to search for. `found` counts the places where `erase` has met them."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(text) > MAX_CHARS or clean(text) != text:
            raise UsageError(f"the words to forget must be valid text of at most {MAX_CHARS:,} characters")
        letters = (each for each in text if unicodedata.category(each)[0] in "LMN")
        if sum(2 if unicodedata.east_asian_width(each) == "W" else 1 for each in letters) < MIN_LETTERS:
            raise UsageError(
                f"{text!r} is too short to forget, since it would be cut out of other words too; "
                f"give at least {MIN_LETTERS} letters or digits"
            )
        self._plain, self._unescaped = _fold(text).strip(), _fold_escaped(text).strip()
        self.found = 0

    def occur_in(self, text: str) -> bool:
        return bool(self._spans(text))

    def erase(self, text: str) -> str:
        """Put a marker in each place of the words. JSON stays JSON."""
        if not (spans := self._spans(text)):
            return text
        self.found += len(spans)
        erased = self._marked(text)
        if text.lstrip().startswith(("{", "[")) and _decoded(erased) is None and (value := _decoded(text)) is not None:
            return msgspec.json.encode(self._in_value(value)).decode()  # they were in a number, or cut an escape
        return erased

    def _marked(self, text: str) -> str:
        for marker in (MARKER, _MUTE_MARKER):
            kept, at = [], 0
            for start, end in self._spans(text):
                kept.append(text[at:start])
                at = end
            if not self.occur_in(marked := marker.join((*kept, text[at:]))):
                break
        return marked

    def _in_value(self, value: object) -> object:
        if isinstance(value, dict):
            return {self._marked(key): self._in_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._in_value, value))
        return self._marked(str(value)) if self.occur_in(str(value)) else value

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Find the words' places in a text, in order and without overlaps.

        A backslash may or may not start an escape, so a text that has one is read both ways.
        """
        spans = list(_find(self._plain, text, _PLAIN_PIECES, _fold))
        if "\\" in text:
            spans += _find(self._unescaped, text, _ESCAPED_PIECES, _fold_escaped)
        merged: list[tuple[int, int]] = []
        for start, end in sorted(spans):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return merged


def _find(needle: str, text: str, pieces: re.Pattern[str], fold: Callable[[str], str]) -> Iterator[tuple[int, int]]:
    """The places in `text` that fold to `needle`. Half of a character, such as the e of é, is no match."""
    if needle not in fold(text):
        return
    parts, starts, origins, length = [], [], [], 0
    for piece in pieces.finditer(text):
        parts.append(piece[1].lower() if piece[1] else fold(piece[0]))
        starts.append(length)
        origins.append((piece.start(), bool(piece[1])))
        length += len(parts[-1])
    starts.append(length)
    origins.append((len(text), False))

    def origin(position: int) -> int | None:
        index = bisect_right(starts, position) - 1
        (start, in_step), inside = origins[index], position - starts[index]
        return start + inside if in_step or not inside else None

    for match in re.finditer(f"(?={re.escape(needle)})", "".join(parts)):
        start, end = origin(match.start()), origin(match.start() + len(needle))
        if start is not None and end is not None:
            yield start, end


def _fold(text: str) -> str:
    """Normalise letter case, Unicode form and spacing.

    Turkish has two letters i, and which one a capital stands for cannot be told, so they count as the same.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        text = text.replace("\u0131", "i").replace("\u0307", "")
    return _SPACE.sub(" ", text.lower())


def _fold_escaped(text: str) -> str:
    return _fold(_ESCAPES.sub(_unescape, text))


def _unescape(match: re.Match[str]) -> str:
    """Decode one escape. Any number of backslashes will do, since JSON may be quoted inside JSON."""
    letters = match[0].replace("\\", "")
    if letters.startswith("u"):
        return bytes.fromhex(letters.replace("u", "")).decode("utf-16-be", "replace")
    return " " if letters in ("n", "r", "t") else letters or "\\"


def _decoded(text: str) -> object:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return None
