"""The format of USER.md and MEMORY.md, shared with Hermes Agent, and edits to it. No I/O."""

import re
from collections.abc import Collection, Iterable

from ..errors import MemoryWriteError
from ..profile import DELIMITER

_DELIMITER_LINE = re.compile(r"^[^\S\n]*§[^\S\n]*$", re.MULTILINE)
_HERMES_RULE = re.compile(
    r"^\s*═{20,}\s*$", re.MULTILINE
)  # opens a block in the prompt of Hermes, which reads these too
_BULLET = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+")

Entries = tuple[str, ...]


def parse(text: str) -> Entries:
    return _tidy(_DELIMITER_LINE.split(text))


def size(entries: Entries) -> int:
    return len(DELIMITER.join(entries))


def _tidy(entries: Iterable[str]) -> Entries:
    return tuple(dict.fromkeys(filter(None, map(str.strip, entries))))


def check_content(content: str) -> str:
    content = content.replace("\r\n", "\n").replace("\r", "\n").strip().removeprefix("\ufeff")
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

    `old_text` names the lines that it touches, never the rest of an entry, because a hand-written file is one
    long entry. `known` holds entries as the caller last saw them.
    """
    index = _find(entries, old_text)
    entry = entries[index]
    found = entry.index(old_text)
    start = entry.rfind("\n", 0, found) + 1
    end = _end_of_named_text(entry, start, found + len(old_text), known)
    before, dropped, after = entry[:start], entry[start:end], entry[end:]
    if content and (bullet := _BULLET.match(dropped)) and not _BULLET.match(content):
        content = bullet[0] + content
    rest = after[1:] if after.startswith("\n") else after.lstrip()
    edited = before + (f"{content}\n" if content else "") + rest
    return _tidy((*entries[:index], edited, *entries[index + 1 :])), dropped


def _find(entries: Entries, old_text: str) -> int:
    if not old_text:
        raise MemoryWriteError("old_text is needed, to say which entry is meant", entries)
    if old_text in entries:
        return entries.index(old_text)
    matches = [index for index, entry in enumerate(entries) if old_text in entry]
    if not matches:
        raise MemoryWriteError(f"no entry contains {old_text!r}", entries)
    lines = sum(old_text in line for line in entries[matches[0]].split("\n"))
    if len(matches) > 1 or lines > 1:
        raise MemoryWriteError(f"{old_text!r} occurs more than once; quote more of the one that you mean", entries)
    return matches[0]


def _end_of_named_text(entry: str, start: int, matched_to: int, known: Collection[str]) -> int:
    """The end of the line, unless the line goes on with text that the caller cannot have meant.

    These files end without a newline, so `echo fact >> USER.md` lands on the last entry's own line.
    """
    line_end = (entry + "\n").index("\n", matched_to)
    known_ends = [len(old) for old in known if len(old) >= matched_to and entry.startswith(old)]
    if known_ends:
        line_end = min(line_end, max(known_ends))
    named, rest = entry[start:matched_to], entry[matched_to:line_end]
    new_sentence = rest[:1].isupper() or rest.startswith("- ") or named.endswith((".", "!", "?", "。"))
    return matched_to if new_sentence else line_end
