"""The words in which `notify` tells the model of a change.

They were chosen by a small model's answers, which turn on single words, so try any change with
`python -m benchmarks.answers --tuning`.

Four findings shape them. A diff is ignored, where a sentence before the user's message is followed. A new fact is
forgotten within a few turns unless it is repeated. A repeated correction brings back the fact that it withdraws, so a
reminder quotes only what is true, and comes after the message. A model that is told to answer "I don't know" about a
removed fact says so to unrelated questions too, so the answer given to it fits only a personal one.
"""

import re
from collections.abc import Iterable

from .diff import differing_parts
from .snapshot import USER, is_memory

COMPARED_CHARS = 60_000  # comparing more, line by line, would hold up the event loop
HEADING_CHARS = 60

WITHDRAWN_REMINDER = '(If asked for a withdrawn detail, say "You have not told me.")'

_HEADING = re.compile(r"#{1,6} +(.+)")
_UNKNOWN = 'That detail is now unknown. If asked for it, say "You have not told me."'


def statements(text: str) -> dict[str, None]:
    """Return a text's distinct lines in order. Each starts with its Markdown heading, which may give it its meaning."""
    found: dict[str, None] = {}
    heading = ""
    for line in text.split("\n"):
        if line == "§":
            heading = ""
        elif titled := _HEADING.match(line):
            heading = f"{titled[1][:HEADING_CHARS]}: "
        elif line.strip():
            found[heading + line] = None
    return found


def correction(name: str, old: str, new: str) -> str:
    """Say which lines of a source are withdrawn and which are new."""
    opening = "Correction:" if name == USER else f"Correction to {name}:"
    whole = max(len(old), len(new)) <= COMPARED_CHARS
    if not whole:
        old, new = differing_parts(old, new)
    before, after = (statements(old), statements(new)) if max(len(old), len(new)) <= COMPARED_CHARS else ({}, {})
    gone, added = [line for line in before if line not in after], [line for line in after if line not in before]
    if not gone and not added:  # the order or a heading has changed, or too much to compare
        part = "it" if whole else "the part that changed"
        return f"{opening} {part} now reads:\n{new}" if new else f"{opening} {part} is withdrawn."
    if len(gone) == len(added) == 1:
        return f'{opening} "{gone[0]}" is withdrawn. The truth now: {added[0]}'
    note = ""
    if len(gone) == 1:
        note = f'{opening} "{gone[0]}" is withdrawn.' + ("\n" if added else " ")
    elif gone:
        note = _listed(f"{opening} these lines are withdrawn:", gone) + "\n"
    if added:
        return note + _listed("New fact about the user:" if name == USER else f"New in {name}:", added)
    return note + _UNKNOWN if is_memory(name) else note.rstrip()


def reminder(name: str, lines: Iterable[str]) -> str:
    return f"(Known {'about the user' if name == USER else f'from {name}'}: {'; '.join(lines)})"


def _listed(label: str, lines: list[str]) -> str:
    return f"{label} {lines[0]}" if len(lines) == 1 else "\n- ".join((label, *lines))
