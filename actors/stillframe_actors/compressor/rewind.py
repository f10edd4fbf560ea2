"""Planning a rewind: which messages go, and which generation's context comes back. It reads only what it needs."""

from msgspec.structs import replace

from ..messages import Restore, View
from ..ports.store import SessionKey, Store
from ..values.branching import Numbered, frame_at, last_request, split_turns, still_withholding
from ..values.context import Context, gaps
from ..values.receipts import Receipt
from ..values.snapshot import Snapshot
from ..values.transcript import starts_turn

PAGE = 64


async def plan_rewind(store: Store, key: SessionKey, view: View, turns: int) -> tuple[Restore, Snapshot] | None:
    """Return what to restore, with its snapshot, or None if the session was deleted meanwhile."""
    lease, context = view.lease, view.prompt.context
    before, dropped = split_turns(await _last_turns(store, view, turns), turns, "turns")
    first_dropped, kept = dropped[0][0], [number for number, _ in before]
    frame, snapshot = context.frame, context.snapshot
    while not frame_at(frame, kept):
        if not (earlier := await store.frame(lease, frame.generation - 1)):
            return None
        frame, snapshot = earlier
    numbered = await store.messages(lease, frame.cut, first_dropped)
    frame = replace(frame, rewound=gaps((number for number, _ in numbered), frame.cut, context.end))
    frame = still_withholding(frame, context.frame, first_dropped)
    tail = tuple(message for _, message in numbered)
    requests = await _requests_back_to(store, key, kept[-1]) if kept else []
    last = last_request(requests, kept, frame, view.last, Context.of(snapshot, frame, tail).weight)
    return Restore(frame, tail, first_dropped, tuple(message for _, message in dropped), context.end, last), snapshot


async def _last_turns(store: Store, view: View, turns: int) -> Numbered:
    """At least these turns and the message before them, or else the whole conversation."""
    found: Numbered = []
    past, starts = view.prompt.context.end, 0
    while starts <= turns and (page := await store.messages(view.lease, 0, past, PAGE)):
        found[:0], past = page, page[0][0]
        starts += sum(starts_turn(message) for _, message in page)
    return found


async def _requests_back_to(store: Store, key: SessionKey, number: int) -> list[tuple[Receipt, int | None]]:
    """The session's requests, latest first, until one of a turn that ended at this message or before it."""
    found: list[tuple[Receipt, int | None]] = []
    while page := await store.requests(key, -len(found) - PAGE, PAGE):
        older = [(request.receipt, request.sent.end) for request in page.items[: page.total - len(found)]]
        found += reversed(older)
        if len(found) >= page.total or any(r.purpose == "turn" and (end or 0) <= number for r, end in older):
            break
    return found
