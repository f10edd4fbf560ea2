"""The statements behind the inspector. None claims a session, and only those that return messages read any."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stillframe_actors.ports.store import Head, Lease, LoggedRequest, Page, SessionKey, Setup
from stillframe_actors.values.context import Context, Frame, Prompt, within
from stillframe_actors.values.snapshot import Snapshot
from stillframe_actors.values.transcript import StoredMessage

from . import reads
from .engine import Sql
from .rows import BY_KEY, FRAME, HEAD, MESSAGE, MESSAGES, REQUEST, SETUP, digests

T = TypeVar("T")

MESSAGES_AT_ONCE = 8  # each may hold megabytes of photos
REQUESTS_AT_ONCE = 16

_LATEST = "(SELECT max(generation) FROM frames$slots WHERE session = s.row_id)"


class Timeline(Struct, frozen=True):
    """Some of a session's requests, with the frames around them."""

    first: int  # the index of the first of these requests
    requests: Page[LoggedRequest]
    frames: list[Frame]


class Overview(Struct, frozen=True, kw_only=True):
    """A session without its messages."""

    revision: str  # changes whenever a stored message may look different
    title: str
    parent: str | None
    setup: Setup
    head: Head
    frame: Frame
    snapshot: Snapshot
    end: int  # the number of the next message
    kept: int  # messages that were not rewound
    archived: int  # those of them before the cut
    timeline: Timeline


class Carried(Struct, frozen=True):
    """A request with all that it carried."""

    index: int
    request: LoggedRequest
    prompt: Prompt


def overview(sql: Sql, key: SessionKey, requests: int | None, most: int) -> Overview | None:
    """With that many of the latest requests and their frames. With None, `most` requests and every frame."""
    columns = f"row_id, revision, head, {reads.SETUP_OF}, {reads.TITLE_OF}, {reads.PARENT_OF}, {reads.END_OF}"
    for row, revision, head, setup, title, parent, end, generation in sql(
        f"SELECT {columns}, {_LATEST} FROM sessions s WHERE {BY_KEY}", digests(key)
    ):
        frame, snapshot = _frame(sql, row, generation)
        count = "SELECT count(*) FROM messages$slots WHERE session = ? AND number < ? AND place IS NOT NULL"
        wanted = most if requests is None else requests
        latest = timeline(sql, key, -wanted if wanted else reads.ALL, wanted)
        assert latest
        return Overview(
            revision=f"{row}.{revision}.{generation}",
            title=reads.title_from(title),
            parent=reads.parent_from(parent),
            setup=SETUP.decode(setup),
            head=HEAD.decode(head),
            frame=frame,
            snapshot=snapshot,
            end=end,
            kept=sql(count, (row, end))[0][0],
            archived=sql(count, (row, frame.cut))[0][0],
            timeline=replace(latest, frames=_frames(sql, row, 0, generation)) if requests is None else latest,
        )
    return None


def timeline(sql: Sql, key: SessionKey, offset: int, limit: int) -> Timeline | None:
    """The frames run from that of the request before these. The last page also has those that no request has used."""
    for row, total, latest in sql(f"SELECT row_id, requests, {_LATEST} FROM sessions s WHERE {BY_KEY}", digests(key)):
        first, past = reads.span(offset, limit, total)
        found = _requests(sql, row, first - 1, past)
        generations = [request.receipt.generation for request in found]
        oldest, newest = min(generations) if first else 0, latest if past == total else max(generations, default=0)
        return Timeline(first, Page(found[bool(first) :], total), _frames(sql, row, oldest, newest))
    return None


def messages(
    sql: Sql, key: SessionKey, offset: int, limit: int, show: Callable[[int, StoredMessage, bool, Frame], T]
) -> Page[T] | None:
    """A page by message number. `show` gets each message, whether it was rewound, and the current frame."""
    for row, end, generation in sql(
        f"SELECT row_id, {reads.END_OF}, {_LATEST} FROM sessions s WHERE {BY_KEY}", digests(key)
    ):
        [frame] = _frames(sql, row, generation, generation)
        return Page([show(*each, frame) for each in _messages(sql, row, *reads.span(offset, limit, end))], end)
    return None


def carried(sql: Sql, key: SessionKey, index: int, with_previous: bool) -> list[Carried] | None:
    """That request, and then the one whose prompt it was expected to extend. Empty if it has no such request."""
    for row, total in sql(f"SELECT row_id, requests FROM sessions WHERE {BY_KEY}", digests(key)):
        if not 0 <= index < total:
            return []
        found = [_carried(sql, row, index)]
        previous = _previous(sql, row, index, found[0].request) if with_previous else None
        return found if previous is None else [*found, _carried(sql, row, previous)]
    return None


def _carried(sql: Sql, row: int, index: int) -> Carried:
    [(apart, body)] = sql("SELECT unsent, body FROM requests WHERE session = ? AND number = ?", (row, index))
    request = REQUEST.decode(body)
    for (extra,) in sql("SELECT body FROM unsent WHERE session = ? AND digest = ?", (row, apart)) if apart else ():
        request = replace(request, sent=replace(request.sent, extra=MESSAGES.decode(extra)))
    frame, snapshot = _frame(sql, row, request.receipt.generation)
    stored = _messages(sql, row, frame.cut, request.sent.end or 0)
    context = Context.of(snapshot, frame, (message for n, message, _ in stored if not within(frame.rewound, n)))
    return Carried(index, request, request.sent.prompt(context))


def _previous(sql: Sql, row: int, index: int, request: LoggedRequest) -> int | None:
    """The latest earlier request of a turn that was answered. A fallback has a cache of its own."""
    if request.sent.end is None:
        return None
    for past in range(index, 0, -REQUESTS_AT_ONCE):
        first = max(past - REQUESTS_AT_ONCE, 0)
        for number, earlier in reversed(list(enumerate(_requests(sql, row, first, past), first))):
            receipt = earlier.receipt
            if receipt.purpose != "turn" or receipt.error or earlier.sent.model != request.sent.model:
                continue
            if request.receipt.purpose == "turn" or (earlier.sent.end or 0) <= request.sent.end:
                return number  # a side branch is logged when it ends, which can be several turns after it began
    return None


def _requests(sql: Sql, row: int, first: int, past: int) -> list[LoggedRequest]:
    select = "SELECT body FROM requests WHERE session = ? AND number >= ? AND number < ? ORDER BY number"
    return [REQUEST.decode(body) for (body,) in sql(select, (row, first, past))]


def _messages(sql: Sql, row: int, first: int, past: int) -> Iterator[tuple[int, StoredMessage, bool]]:
    select = "SELECT number, place, body FROM messages WHERE session = ? AND number >= ? AND number < ? ORDER BY number"
    for start in range(first, past, MESSAGES_AT_ONCE):
        for number, place, body in sql(select, (row, start, min(start + MESSAGES_AT_ONCE, past))):
            yield number, MESSAGE.decode(body), place is None


def _frames(sql: Sql, row: int, oldest: int, newest: int) -> list[Frame]:
    select = "SELECT body FROM frames WHERE session = ? AND generation >= ? AND generation <= ? ORDER BY generation"
    return [FRAME.decode(body) for (body,) in sql(select, (row, oldest, newest))]


def _frame(sql: Sql, row: int, generation: int) -> tuple[Frame, Snapshot]:
    found = reads.frame(sql, Lease(row, 0, False), generation)
    assert found, "a generation's frame lasts as long as its session"
    return found
