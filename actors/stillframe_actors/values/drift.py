"""The gap between durable state and a snapshot."""

import difflib
from collections.abc import Callable, Mapping
from itertools import pairwise

from msgspec import Struct

from .events import Notice
from .snapshot import MODEL, TOOLS
from .text import shorten
from .transcript import Injection

NOTE_CHARS = 8000
DIFF_STEPS = 500_000


class Drift(Struct, frozen=True):
    """A source that differs from the session's snapshot."""

    source: str
    diff: str  # unified, from the snapshot to the source as it is now
    told: bool  # the model has been sent this change, though the snapshot still lacks it


def changed_sources(frozen: Mapping[str, str], current: Mapping[str, str]) -> tuple[str, ...]:
    if frozen == current:
        return ()
    return tuple(name for name in {**frozen, **current} if frozen.get(name) != current.get(name))


def describe(frozen: Mapping[str, str], current: Mapping[str, str], told: Mapping[str, str]) -> list[Drift]:
    def drift(name: str) -> Drift:
        old, new = frozen.get(name, ""), current.get(name, "")
        hunks = _hunks(old, new, context=3)
        diff = "\n".join((f"--- {name} (snapshot)", f"+++ {name} (now)", *hunks)) if hunks else ""
        return Drift(name, diff, told.get(name) == new)

    return [drift(name) for name in changed_sources(frozen, current)]


def notes(
    frozen: Mapping[str, str],
    current: Mapping[str, str],
    told: Mapping[str, str],
    unreadable: tuple[str, ...],
    report: Callable[[Notice], None],
) -> list[Injection]:
    """A short diff for each change that the model has not been told. Words cannot change its tools or settings."""
    known = {name: text for name, text in {**frozen, **told}.items() if text}
    return [
        _note(name, known.get(name, ""), current.get(name, ""), report)
        for name in changed_sources(known, current)
        if name not in (TOOLS, MODEL, *unreadable)
    ]


def _note(name: str, old: str, new: str, report: Callable[[Notice], None]) -> Injection:
    diff = "\n".join(line for line in _hunks(old, new, context=0) if not line.startswith("@@"))
    if len(diff) > NOTE_CHARS:
        report(Notice(name, f"the model was told only part of the long change to {name}; a refresh gives it all"))
    heading = f"[{name} has changed. Lines with - are no longer true; lines with + are true now.]"
    return Injection("drift", name, f"{heading}\n{shorten(diff, NOTE_CHARS, 'this change')}", basis=new)


def _hunks(old_text: str, new_text: str, context: int) -> list[str]:
    """difflib's time grows as lines times edits, and it would hold up the event loop for seconds."""
    old, new = _lines(old_text), _lines(new_text)
    edits = len(set(pairwise(old)) ^ set(pairwise(new)))
    if edits * min(len(old), len(new)) <= DIFF_STEPS:
        return list(difflib.unified_diff(old, new, n=context, lineterm=""))[2:]
    common = set(old) & set(new)
    changed = (sign + line for sign, lines in (("-", old), ("+", new)) for line in lines if line not in common)
    return ["@@ too many edits to place; lines that only moved are left out @@", *changed]


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line != "§"] if text else []
