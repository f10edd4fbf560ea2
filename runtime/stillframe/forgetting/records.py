"""A session without given words, and still valid to send. No I/O, but a long session needs a thread."""

from copy import copy
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from stillframe_actors.ports.store import Dump, TurnRecord
from stillframe_actors.values.events import Reply
from stillframe_actors.values.position import OpenCall, Position, answered_ticket
from stillframe_actors.values.receipts import Usage
from stillframe_actors.values.snapshot import MODEL, POLICY, TOOLS, Snapshot
from stillframe_actors.values.transcript import PDF, AssistantMessage, File, Image, StoredMessage, title_of

from .words import MARKER, Words

T = TypeVar("T")

# The fields that hold what someone wrote. Any other string is a name, an ID or a tag, on which the structure depends.
_TEXTS = frozenset(
    [
        "text",
        "arguments",
        "basis",
        "instructions",
        "title",
        "message",
        "error",
        "reason",
        "stable",
        "context",
        "volatile",
    ]
)
_OWN_SOURCES = (TOOLS, MODEL, POLICY)

_CANCELLED = "This call was not run: words in it were forgotten at the user's request."


def without(words: Words, dump: Dump) -> Dump | None:
    """The session with the words erased, or None if it has none of them.

    It loses all of its opaque reasoning, which may hold the words unreadably and was signed for the text as it was.
    Messages keep their numbers; those that close a cancelled turn come at the end.
    """
    before = words.found
    erased = _erase(words, dump)
    if words.found == before:
        return None
    digests = {old: snapshot.digest for old, snapshot in erased.snapshots.items()}
    frames = [replace(frame, digest=digests[frame.digest]) for frame in erased.frames]
    frames[-1] = replace(frames[-1], forgotten=frames[-1].generation)
    erased = replace(
        erased,
        frames=frames,
        snapshots={snapshot.digest: snapshot for snapshot in erased.snapshots.values()},
        requests=[
            replace(each, receipt=replace(receipt, snapshot=digests.get(receipt.snapshot, receipt.snapshot)))
            for each in erased.requests
            for receipt in [each.receipt]
        ],
    )
    if dump.title == title_of(message for _, message in dump.kept()):  # then it may end in half of the words
        erased = replace(erased, title=title_of(message for _, message in erased.kept()))
    return _cancel_affected(words, dump, erased)


def _erase(words: Words, value: T, is_text: bool = False) -> T:
    found: Any = value
    match value:
        case str() if is_text:
            found = words.erase(value)
        case tuple() | list():
            found = type(value)(_erase(words, item, is_text) for item in value)
        case dict():
            found = {key: _erase(words, item) for key, item in value.items()}
        case File():
            found = _file(words, value)
        case Snapshot():
            found = _snapshot(words, value)
        case AssistantMessage() if value.opaque:
            words.found += sum(words.occur_in(item.data) for item in value.opaque)
            found = _erase(words, replace(value, opaque=()))
        case Struct() if not isinstance(value, Image):
            found = replace(
                value, **{name: _erase(words, item, name in _TEXTS) for name, item in asdict(value).items()}
            )
    erased: T = found
    return erased


def _file(words: Words, file: File) -> File:
    """Erase the words from a file. Nothing can be cut out of a PDF, so one that visibly holds the words goes whole."""
    name = words.erase(file.name)
    if file.media_type != PDF:
        return File(words.erase(file.data.decode()).encode(), file.media_type, name)
    if not words.occur_in(file.data.decode(errors="replace")):
        return File(file.data, PDF, name)
    words.found += 1
    return File(MARKER.encode() * (not words.occur_in(MARKER)), "text/plain", name)


def _snapshot(words: Words, old: Snapshot) -> Snapshot:
    sources = {name: text if name in _OWN_SOURCES else words.erase(text) for name, text in old.sources.items()}
    tiers = {name: words.erase(getattr(old, name)) for name in ("stable", "context", "volatile")}
    return old if (new := replace(old, sources=sources, **tiers)) == old else new


def _cancel_affected(words: Words, old: Dump, new: Dump) -> Dump:
    """Refuse the waiting calls that held the words, and all of a paused turn that did: they would now mean less."""
    position, whole_turn = new.position, False
    if position.stage == "paused":
        in_turn = copy(words)
        _erase(in_turn, (old.messages[position.first :], old.position.calls))
        whole_turn = in_turn.found > words.found
    late = tuple(after for before, after in zip(old.position.late, position.late, strict=True) if before == after)
    closing: tuple[StoredMessage, ...] = ()
    if whole_turn:
        closing, position = position.refuse_waiting(_CANCELLED).interrupt(_CANCELLED)
    position = replace(position, late=late)
    refused = [call for call in new.position.waiting if call not in position.waiting]
    if not refused:
        return new
    turns = _turns_after(new, position, refused, whole_turn)
    return replace(new, head=new.head.then(closing), messages=[*new.messages, *closing], position=position, turns=turns)


def _turns_after(dump: Dump, position: Position, refused: list[OpenCall], whole_turn: bool) -> list[TurnRecord]:
    """Update the stored replies: they no longer list the refused calls, and a decision on one finds it answered."""
    waiting = {call.call_id for call in position.pending}
    gone = {call.call_id for call in dump.position.pending} - waiting
    ended = {ticket.id for ticket in dump.position.tickets} if whole_turn else set()
    turns = {}
    for turn in dump.turns:
        reply = replace(turn.reply, pending=[call for call in turn.reply.pending if call.call_id not in gone])
        reply = replace(reply, stop_reason="interrupted") if turn.turn_id in ended else reply
        turns[turn.turn_id] = replace(turn, reply=reply)
    for ticket in map(answered_ticket, {*gone, *(call.call.id for call in refused)}):
        turns[ticket.id] = TurnRecord(ticket.id, ticket.digest, Reply("", "interrupted", Usage(), [], [], []))
    return list(turns.values())
