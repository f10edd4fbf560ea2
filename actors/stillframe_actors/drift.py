"""The gap between durable state and a snapshot."""

import difflib
from collections.abc import Mapping

from msgspec import Struct

from .snapshot import MODEL, TOOLS
from .text import shorten
from .transcript import Injection

NOTE_CHARS = 8000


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
        lines = difflib.unified_diff(_lines(old), _lines(new), f"{name} (snapshot)", f"{name} (now)", lineterm="")
        return Drift(name, "\n".join(lines), told.get(name) == new)

    return [drift(name) for name in changed_sources(frozen, current)]


def notes(
    frozen: Mapping[str, str], current: Mapping[str, str], told: Mapping[str, str], unreadable: tuple[str, ...]
) -> list[Injection]:
    """A short diff for each change that the model has not been told. Words cannot change its tools or settings."""
    known = {name: text for name, text in {**frozen, **told}.items() if text}
    return [
        _note(name, known.get(name, ""), current.get(name, ""))
        for name in changed_sources(known, current)
        if name not in (TOOLS, MODEL, *unreadable)
    ]


def _note(name: str, old: str, new: str) -> Injection:
    lines = list(difflib.unified_diff(_lines(old), _lines(new), n=0, lineterm=""))[2:]
    diff = shorten("\n".join(line for line in lines if not line.startswith("@@")), NOTE_CHARS, "this change")
    heading = f"[{name} has changed. Lines with - are no longer true; lines with + are true now.]"
    return Injection("drift", name, f"{heading}\n{diff}", basis=new)


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line != "§"] if text else []
