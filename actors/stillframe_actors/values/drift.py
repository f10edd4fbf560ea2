"""The gap between durable state and a snapshot, and what `notify` tells the model of it."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from . import diff, wording
from .events import Notice
from .snapshot import MODEL, TOOLS, USER, is_memory
from .text import shorten
from .transcript import Injection

NOTE_CHARS = 8000
REMINDER_CHARS = 400
REMINDED_SOURCE_CHARS = 20_000  # a source is compared again at each turn that has a reminder
REMINDER = "reminder"  # the key of its injection, which is no source's name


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
    """Return a diff for each source that has changed. A large source takes long enough to need a thread."""

    def drift(name: str) -> Drift:
        old, new = frozen.get(name, ""), current.get(name, "")
        hunks = diff.hunks(old, new)
        text = "\n".join((f"--- {name} (snapshot)", f"+++ {name} (now)", *hunks)) if hunks else ""
        return Drift(name, text, told.get(name) == new)

    return [drift(name) for name in changed_sources(frozen, current)]


def notes(
    frozen: Mapping[str, str],
    current: Mapping[str, str],
    told: Mapping[str, str],
    unreadable: tuple[str, ...],
    report: Callable[[Notice], None],
) -> list[Injection]:
    """Return a note for each change that the model has not been told, and a reminder of the facts that it has.

    Words cannot change the model's tools or settings, so those get no note.
    """
    known = {name: text for name, text in {**frozen, **told}.items() if text}
    found = [
        _note(name, known.get(name, ""), current.get(name, ""), report)
        for name in changed_sources(known, current)
        if name not in (TOOLS, MODEL, *unreadable)
    ]
    reminder = _reminder(frozen, current, {name: text for name, text in told.items() if name not in unreadable})
    return [*found, Injection("drift", REMINDER, reminder)] if reminder else found


def _note(name: str, old: str, new: str, report: Callable[[Notice], None]) -> Injection:
    text = wording.correction(name, old, new)
    if len(text) > NOTE_CHARS:
        report(Notice(name, f"the model was told only part of the long change to {name}; a refresh gives it all"))
    return Injection("drift", name, shorten(text, NOTE_CHARS, "this change"), basis=new, leads=True)


def _reminder(frozen: Mapping[str, str], current: Mapping[str, str], told: Mapping[str, str]) -> str:
    """Repeat the lines of memory that the model was told, that still hold and that the snapshot lacks.

    If they do not all fit, USER.md goes first, and so do a file's last lines, which are usually its newest.
    A file with fewer lines than its snapshot has lost a fact with nothing in its place, which gets a reminder too.
    """
    files = {}
    for name in sorted(filter(is_memory, told), key=lambda name: name != USER):
        texts = (frozen.get(name, ""), told[name], current.get(name, ""))
        if max(map(len, texts)) <= REMINDED_SOURCE_CHARS:
            files[name] = [wording.statements(text) for text in texts]
    shrunk = any(len(in_snapshot) > max(map(len, later)) for in_snapshot, *later in files.values())
    ending = [wording.WITHDRAWN_REMINDER] if shrunk else []
    parts, room = [], REMINDER_CHARS - sum(len(part) + 2 for part in ending)
    for name, (in_snapshot, was_told, holds) in files.items():
        lines: list[str] = []
        for line in reversed(holds):
            if line in was_told and line not in in_snapshot and len(wording.reminder(name, [line, *lines])) <= room:
                lines.insert(0, line)
        if lines:
            parts.append(wording.reminder(name, lines))
            room -= len(parts[-1]) + 2
    return "\n\n".join((*parts, *ending))
