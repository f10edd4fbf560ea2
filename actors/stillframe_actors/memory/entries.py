"""The format of USER.md and MEMORY.md, shared with Hermes Agent, and edits to it. No I/O."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import pairwise

from ..ports.profile import DELIMITER
from ..values.errors import MemoryWriteError
from .sentences import Boundary, boundaries

_DELIMITER_LINE = re.compile(r"^(?:[^\S\n]|\ufeff)*§[^\S\n]*$", re.MULTILINE)
# It opens a block in the prompt of Hermes, which reads these files too.
_HERMES_RULE = re.compile(r"^[^\S\n]*═{20,}[^\S\n]*$", re.MULTILINE)
_LEAD_IN = re.compile(r"\A[\s\ufeff]+")
_BULLET = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+")
# These files end without a newline, so `echo "Has a cat" >> USER.md` lands right against the last entry.
_SEAM = re.compile(r"(?<=[^\sA-Z])(?:[A-Z]|- )")
_REACH = 4000  # how far from the quoted text an edit looks for the ends of its sentence, in characters

Entries = tuple[str, ...]


def parse(text: str) -> Entries:
    return _tidy(_DELIMITER_LINE.split(text))


def tidy_text(text: str) -> str:
    """A file's text as the model is given it, and as it is written back."""
    return DELIMITER.join(parse(text))


def size(entries: Entries) -> int:
    return len(DELIMITER.join(entries))


def _tidy(entries: Iterable[str]) -> Entries:
    return tuple(dict.fromkeys(filter(None, map(_trim, entries))))


def _trim(text: str) -> str:
    """Strip spaces and byte order marks, which can also stand further in, where two files were joined."""
    return _LEAD_IN.sub("", text).rstrip()


def check_content(content: str) -> str:
    content = _trim(content.replace("\r\n", "\n").replace("\r", "\n"))
    if not content:
        raise MemoryWriteError("the content is empty")
    if "\0" in content:
        raise MemoryWriteError("the content holds a NUL character")
    if _DELIMITER_LINE.search(content) or _HERMES_RULE.search(content):
        raise MemoryWriteError("the content has a line of only § or ═, which would split it; add one entry at a time")
    return content


def add(entries: Entries, content: str) -> Entries:
    return _tidy((*entries, content))


def replace(entries: Entries, old_text: str, content: str, known: Collection[str]) -> tuple[Entries, str]:
    """Put `content`, which may be empty, in place of what `old_text` names. Also returns the text that went.

    `old_text` names the sentences that it touches, never the rest of an entry, because a hand-written file
    is one long entry. Where it is doubtful how far they reach, the edit is refused unless it quotes them whole.
    `known` holds entries as the caller last saw them, which shows where text has been appended since.
    """
    index = _find(entries, old_text)
    entry = entries[index]
    start, end = (0, len(entry)) if old_text == entry else _named_span(entries, entry, old_text, content, known)
    before, dropped, after = entry[:start], entry[start:end], entry[end:]
    bullet = _BULLET.match(dropped)
    if content:
        content = bullet[0] + content if bullet and not _BULLET.match(content) else content
        stop = dropped[-1] if after.partition("\n")[0].strip() and dropped[-1] in ".。" else ""
        edited = _join(_join(before, content + stop if content[-1].isalnum() else content), after)
    elif not after.partition("\n")[0].strip():
        whole_line = not before or before.endswith("\n")
        edited = before + after.partition("\n")[2] if whole_line else before.rstrip(" ") + after
    else:  # the rest of the line keeps its bullet
        edited = _join(before, (bullet[0] if bullet else "") + after.lstrip())
    return _tidy((*entries[:index], edited, *entries[index + 1 :])), dropped


def _find(entries: Entries, old_text: str) -> int:
    if not old_text:
        raise MemoryWriteError("old_text is needed, to say which entry is meant", entries)
    if old_text in entries:
        return entries.index(old_text)
    matches = [index for index, entry in enumerate(entries) if old_text in entry]
    if not matches:
        raise MemoryWriteError(f"no entry contains {old_text!r}", entries)
    if len(matches) > 1:
        raise _ambiguous(old_text, entries)
    return matches[0]


def _ambiguous(old_text: str, entries: Entries) -> MemoryWriteError:
    return MemoryWriteError(f"{old_text!r} occurs more than once; quote more of the one that you mean", entries)


def _named_span(entries: Entries, entry: str, old_text: str, content: str, known: Collection[str]) -> tuple[int, int]:
    """Find the part of `entry` that an edit replaces."""
    first = entry.index(old_text)
    last = first + len(old_text)
    edges = _edges(entry, first, last, known)
    touched = [n for n, (left, right) in enumerate(pairwise(edges)) if left.end < last and right.start > first]
    for side in (0, -1):  # a quote that takes in a neighbour's full stop or bullet does not name that neighbour
        start, end = edges[touched[side]].end, edges[touched[side] + 1].start
        quoted = entry[max(start, first) : min(end, last)]
        if len(touched) > 1 and len(quoted) < end - start and _is_punctuation(quoted):
            touched.pop(side)
    left, right = edges[touched[0]], edges[touched[-1] + 1]
    start, end = left.end, right.start
    if entry.rindex(old_text) >= end:  # twice in one sentence still names just that sentence
        raise _ambiguous(old_text, entries)
    quoted_whole = _is_punctuation(entry[start:first] + entry[last:end])

    # The new text may restate what stands around the sentence, which then must not be kept a second time.
    sure = [edge for edge in edges if edge.sure]
    for wider in (0, *(edge.end for edge in sure if edge.end < start)):
        if _opens_with(content, entry[wider:start].strip()) and (wider == 0 or not left.sure):
            left = Boundary(wider, wider, True)
            break
    for wider in (len(entry), *(edge.start for edge in reversed(sure) if edge.start > end)):
        if _closes_with(content, entry[end:wider].strip()) and (wider == len(entry) or not right.sure):
            right = Boundary(wider, wider, True)
            break
    if not (quoted_whole or (left.sure and right.sure)):
        shown = entry[max(start - 200, 0) : end + 200]
        raise MemoryWriteError(
            f"it is not clear how much of {shown!r} is meant by {old_text!r}, so nothing was changed; "
            f"quote all of the text that should go, such as {entry[start:end]!r}",
            entries,
        )
    return left.end, right.start


def _edges(entry: str, first: int, last: int, known: Collection[str]) -> list[Boundary]:
    """List the boundaries around the quote from `first` to `last`, with one at each end of the text looked at."""
    low, high = max(first - _REACH, 0), min(last + _REACH, len(entry))
    found = [Boundary(low + start, low + end, sure) for start, end, sure in boundaries(entry[low:high])]
    seams = {first: False} if entry[first - 1 : first].islower() and _SEAM.match(entry, first) else {}
    if known_ends := [len(old) for old in known if entry.startswith(old)]:
        seams[max(known_ends)] = True
    if _SEAM.match(entry, last) and max(known_ends, default=0) < last:
        seams[last] = True
    for at, sure in seams.items():
        if low < at < high and not any(edge.start <= at <= edge.end for edge in found):
            found.append(Boundary(at, at, sure))
    return [Boundary(low, low, low == 0), *sorted(found), Boundary(high, high, high == len(entry))]


def _is_punctuation(text: str) -> bool:
    return all(character.isspace() or unicodedata.category(character)[0] == "P" for character in text.strip(" |"))


def _opens_with(content: str, sentences: str) -> bool:
    return content.startswith(sentences) and _divides(content, len(sentences))


def _closes_with(content: str, sentences: str) -> bool:
    return content.endswith(sentences) and _divides(content, len(content) - len(sentences))


def _divides(text: str, at: int) -> bool:
    """Whether one sentence of `text` ends, or may end, at this position."""
    low = max(at - _REACH, 0)
    around = boundaries(text[low : at + _REACH])
    return at in (0, len(text)) or any(edge.start <= at - low <= edge.end for edge in around)


def _join(left: str, right: str) -> str:
    """Join two texts, with a line break where they would otherwise read as one sentence and later go as one."""
    return left + right if _divides(left + right, len(left)) else f"{left.rstrip()}\n{right.lstrip()}"
