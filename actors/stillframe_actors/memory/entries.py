"""The format of USER.md and MEMORY.md, shared with Hermes Agent, and edits to it. No I/O."""

import re
from collections.abc import Collection, Iterable

from ..ports.profile import DELIMITER
from ..values.errors import MemoryWriteError

_DELIMITER_LINE = re.compile(r"^(?:[^\S\n]|\ufeff)*§[^\S\n]*$", re.MULTILINE)
# It opens a block in the prompt of Hermes, which reads these files too.
_HERMES_RULE = re.compile(r"^[^\S\n]*═{20,}[^\S\n]*$", re.MULTILINE)
_LEAD_IN = re.compile(r"\A[\s\ufeff]+")
_BULLET = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+")
# A line break, or the gap between two sentences. A title such as "Dr." or a list's "1." does not end one.
_BOUNDARY = re.compile(r"\n|(?<=[^\W_][^\W_][^\W_][.!?])(?<!Mrs\.)(?<!Prof\.) +(?=[^\sa-z])|(?<=[。！？])(?=.)")
_SEAM = re.compile(r"(?<=[^\sA-Z])(?:[A-Z]|- )")

Entries = tuple[str, ...]


def parse(text: str) -> Entries:
    return _tidy(_DELIMITER_LINE.split(text))


def size(entries: Entries) -> int:
    return len(DELIMITER.join(entries))


def _tidy(entries: Iterable[str]) -> Entries:
    return tuple(dict.fromkeys(filter(None, map(_trim, entries))))


def _trim(text: str) -> str:
    """A byte order mark can also stand further in, where two files were joined."""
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
    is one long entry. `known` holds entries as the caller last saw them.
    """
    index = _find(entries, old_text)
    entry = entries[index]
    found = entry.index(old_text)
    start = max(
        (boundary.end() for boundary in _BOUNDARY.finditer(entry, 0, found + 1) if boundary.end() <= found), default=0
    )
    end = _end_of_named_text(entry, found + len(old_text), known)
    if content.startswith(entry[:start].strip()):  # the new text restates the rest of the entry
        start = 0
    if content.endswith(entry[end:].strip()):
        end = len(entry)
    before, dropped, after = entry[:start], entry[start:end], entry[end:]
    bullet = _BULLET.match(dropped)
    if content and bullet and not _BULLET.match(content):
        content = bullet[0] + content
    if not content and bullet and after.partition("\n")[0].strip():  # the rest of the line keeps its bullet
        after = bullet[0] + after.lstrip()
    elif not content:
        whole_line = not before or before.endswith("\n")
        after = after.lstrip(" ").removeprefix("\n" if whole_line else "")
    elif after and not _BOUNDARY.match(entry, end):
        after = "\n" + after.lstrip()
    return _tidy((*entries[:index], before + content + after, *entries[index + 1 :])), dropped


def _find(entries: Entries, old_text: str) -> int:
    if not old_text:
        raise MemoryWriteError("old_text is needed, to say which entry is meant", entries)
    if old_text in entries:
        return entries.index(old_text)
    matches = [index for index, entry in enumerate(entries) if old_text in entry]
    if not matches:
        raise MemoryWriteError(f"no entry contains {old_text!r}", entries)
    entry = entries[matches[0]]
    first, last = entry.index(old_text), entry.rindex(old_text)
    between = _BOUNDARY.search(entry, first + 1)  # twice in one sentence still names just that sentence
    if len(matches) > 1 or (between and between.end() <= last):
        raise MemoryWriteError(f"{old_text!r} occurs more than once; quote more of the one that you mean", entries)
    return matches[0]


def _end_of_named_text(entry: str, matched_to: int, known: Collection[str]) -> int:
    """The end of the sentence, or of the entry as it was before something was appended to it.

    These files end without a newline, so `echo fact >> USER.md` lands right against the last entry.
    """
    boundary = _BOUNDARY.search(entry, matched_to)
    end = boundary.start() if boundary else len(entry)
    if known_ends := [len(old) for old in known if len(old) >= matched_to and entry.startswith(old)]:
        return min(end, max(known_ends))
    return matched_to if _SEAM.match(entry, matched_to) else end
