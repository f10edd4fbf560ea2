"""Reading the notes and reminders that `notify` adds to a conversation, so that the simulator's answers follow them."""

import re

KEPT_LINES = 200

# A line that is withdrawn comes with False, and a line that is new with True.
Corrections = tuple[tuple[str, bool], ...]

_OPENING = r"(?:Correction(?: to [^\n]{1,200}?)?:|New fact about the user:|New in [^\n]{1,200}?:)"
_NOTES = re.compile(rf'(?:(?:<memory source="[^\n]*\n)?{_OPENING}[^\n]*(?:\n[^\n]+)*(?:\n\n|\Z))*')
_REMINDER = r"(?:Known about the user:|Known from [^\n]{1,200}?:|If asked for a withdrawn detail,)"
_REMINDERS = re.compile(rf"\n\n\({_REMINDER} [^\n]*\)$", re.MULTILINE)
_LINE = re.compile(rf'{_OPENING} ?(?:"(.*)" is withdrawn\.(?: The truth now: (.*))?|(.*))')


def without_notes(text: str) -> str:
    """Return the user's own words."""
    return _REMINDERS.sub("", text[len(_notes(text)) :]) or text


def corrected(earlier: Corrections, text: str) -> Corrections:
    """Add what the notes at the start of a message say."""
    found, is_new = list(earlier), False
    for line in _notes(text).splitlines():
        if opening := _LINE.match(line):
            withdrawn, replacement, rest = opening.groups()
            is_new = line.startswith("New")
            said = ((withdrawn, False), (replacement, True), (rest if is_new else "", True))
            found += [(words, true) for words, true in said if words]
        elif line.startswith("- "):
            found.append((line[2:], is_new))
    return tuple(found[-KEPT_LINES:]) if len(found) > len(earlier) else earlier


def apply(corrections: Corrections, lines: list[str]) -> list[str]:
    """Return the system prompt's lines as the notes leave them."""
    latest = dict(corrections)
    return [line for line in (*lines, *latest) if latest.get(line, True)]


def _notes(text: str) -> str:
    found = _NOTES.match(text)
    return found[0] if found else ""
