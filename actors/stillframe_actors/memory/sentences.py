"""Where the sentences of a text end, in any script. No I/O.

Punctuation alone cannot always tell: "St." may end an address or begin a name, and Thai separates both sentences and
phrases with a space. Such a place is a doubtful boundary, which an edit neither trusts nor passes over.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

_GAP = re.compile(r"(?<!\w)(\w*+)(\W++)")  # a word, and all that stands between it and the next
_LINE_BREAK = re.compile(r"[^\S\n]*+[\n\r\v\f\x85\u2028\u2029]")
_SPACE = re.compile(r"\s+")
_LIST_NUMBER = re.compile(r"\s*\d+")
_LEADING_TITLE = re.compile(r"\W*(?:\w+ )?(?:Dr|Mr|Mrs|Ms|Prof)")
_ABBREVIATIONS = frozenset({"Mrs", "Prof"})  # those of one or two letters are known by their length
_SEPARATOR = re.compile(r"\t|\s\s|\s[-–—/*+]+\s|—|\|")

# These match the names that Unicode gives to characters.
_STOP = re.compile(r"FULL STOP|(?:QUESTION|EXCLAMATION) MARK|INTERROBANG|DANDA|SHAD$|SIGN KHAN|SIGN SECTION")
_WITHIN_SENTENCE = re.compile(r"COMMA|(?<!SEMI)COLON|INVERTED|KATAKANA MIDDLE DOT|TSHEG|GERESH|GERSHAYIM")
_UNSPACED_SCRIPT = re.compile(r"THAI|LAO|KHMER|MYANMAR|CJK|HIRAGANA|KATAKANA")


class Boundary(NamedTuple):
    """One sentence ends at `start`, and the next begins at `end`."""

    start: int
    end: int
    sure: bool


def boundaries(text: str) -> Iterator[Boundary]:
    """Yield each place where a sentence or a line ends, or may end, in order."""
    begun = 0
    for match in _GAP.finditer(text):
        word, gap, at = match[1], match[2], match.start(2)
        if gap == " " and word.isascii():
            continue
        so_far = text[max(begun, at - 80) : at]
        if lines := [Boundary(at + line.start(), at + line.end(), True) for line in _LINE_BREAK.finditer(gap)]:
            yield from lines
            begun = lines[-1].end
        elif match.end() < len(text) and (found := _in_gap(so_far, word, gap, text[match.end()])):
            yield Boundary(at + found.start, at + found.end, found.sure)
            begun = at + found.end


def _in_gap(sentence: str, word: str, gap: str, following: str) -> Boundary | None:
    """Find the boundary in the punctuation and spaces after `word`, which is the last word of `sentence` so far."""
    kinds = [_kind(character) for character in gap]
    if "stop" in kinds:
        stop = kinds.index("stop")
        space = _SPACE.search(gap, stop)
        if not gap[stop].isascii():
            end = next((n for n in range(stop, len(gap)) if unicodedata.category(gap[n]) in ("Ps", "Pi")), len(gap))
            return Boundary(*(space.span() if space else (end, end)), True)
        if space and not (gap.startswith(".") and _goes_on(sentence)):
            shortened = gap.startswith("..") or (gap.startswith(". ") and _may_be_abbreviation(word))
            return Boundary(*space.span(), not shortened and not following.islower())
        if not space and following.isalpha() and not following.islower() and not (len(word) == 1 and word.isupper()):
            return Boundary(len(gap), len(gap), False)  # "Oslo.Has", but neither "main.py", "3.11" nor "U.S"
    if not sentence.strip():  # a bullet, or indentation
        return None
    if "pause" in kinds and not (gap == ";" and following.islower()):  # as in "charset=x;level=1"
        return Boundary(*_next_space(gap, kinds.index("pause")), False)
    if separator := _SEPARATOR.search(gap):
        return Boundary(*_next_space(gap, separator.end() - 1), False)
    if (space := _SPACE.search(gap)) and _unspaced(word[-1:]) and _unspaced(following):
        return Boundary(*space.span(), False)
    return None


def _next_space(gap: str, at: int) -> tuple[int, int]:
    space = _SPACE.search(gap, at)
    return space.span() if space else (len(gap), len(gap))


@lru_cache(maxsize=1024)
def _kind(character: str) -> Literal["stop", "pause", "other"]:
    """Classify a punctuation mark.

    A stop ends sentences. A pause, such as a semicolon, a bullet or an emoji, sometimes stands between two facts.
    """
    name, category = unicodedata.name(character, ""), unicodedata.category(character)
    if _WITHIN_SENTENCE.search(name) or character in "°©®™":
        return "other"
    if category == "Po" and _STOP.search(name):
        return "stop"
    return "pause" if character == ";" or (category in ("Po", "So") and not character.isascii()) else "other"


def _goes_on(sentence: str) -> bool:
    """Whether a full stop here follows a list's number, or a title that comes too early to end the sentence."""
    return bool(_LIST_NUMBER.fullmatch(sentence) or _LEADING_TITLE.fullmatch(sentence))


def _may_be_abbreviation(word: str) -> bool:
    if len(word) == 1:
        return word.isdigit() or word.lower() != word.upper()
    return word in _ABBREVIATIONS or (len(word) == 2 and word[1].islower())


def _unspaced(character: str) -> bool:
    return not character.isascii() and bool(_UNSPACED_SCRIPT.match(unicodedata.name(character, "")))
