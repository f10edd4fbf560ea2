"""The session's side of a rebuild: showing the compressor its state, and applying the `Rebuild` that comes back."""

from functools import partial

import anyio
from msgspec.structs import replace

from ..messages import Inspect, Rebuild, Restore, View
from ..ports.store import SHOW_PATIENCE_SECONDS, Change, Head, TurnRecord
from ..values import drift
from ..values.context import Backlog, Context, Frame, Trigger
from ..values.errors import SupersededError, TurnConflictError
from ..values.events import Rebuilt, Reply
from ..values.position import Position, answered_ticket
from ..values.receipts import Usage
from ..values.snapshot import Snapshot
from .ownership import Ownership
from .reports import Exclusive
from .state import State

DURING_TURN = "a session cannot be rewound while a turn is running; wait for it, or cancel() it"


async def inspect(ownership: Ownership, message: Inspect) -> View:
    """Show the committed state. It waits for a turn only to claim or move the session, so a summary need not."""
    state = ownership.mailbox.state
    if message.check or not (state and state.lease.durable):
        state = await ownership.still_owned()
    if state is None or (state.lease.durable and not message.may_store):
        state = await ownership.mailbox.tell(Exclusive(partial(_own, ownership, message))).wait()
    return state.view()


async def _own(ownership: Ownership, message: Inspect) -> State:
    if message.between_turns:  # a turn may have begun in another process, and not show yet
        await anyio.sleep(SHOW_PATIENCE_SECONDS)
    if message.between_turns and not await ownership.claim(unless_running=True):
        await ownership.standing()  # raises if the reason is that there is no such session
        raise TurnConflictError(DURING_TURN)
    return await ownership.own(message.may_store)


async def rebuild(ownership: Ownership, message: Rebuild) -> Rebuilt | None:
    """Start a new generation. This is the one place where a snapshot is replaced. None if the plan is out of date."""
    state, restore, now = ownership.mailbox.state, message.restore, ownership.peers.clock.now()
    if not state or (state.lease, state.context.frame.generation) != (message.lease, message.base_generation):
        return None
    if restore and restore.base_end != state.context.end:
        return None
    if restore:
        frame, archived = _restored_frame(state.context, message, restore, now), 0
        tail, change = restore.tail, _rewinding(state, restore, frame)
    else:  # turns since the plan are after the cut, so they are kept
        frame, archived = _next_frame(state.context, message, now), state.count_before(message.cut)
        if frame.prefix_since == frame.generation:
            frame = replace(frame, backlog=_backlog(state, message.trigger, message.snapshot))
        tail, change = state.context.stored[archived:], Change(head=state.head)
    try:
        change = replace(change, rebuild=(frame, message.snapshot))
        await ownership.commit(state, change, Context.of(message.snapshot, frame, tail))
    except SupersededError:
        return None
    seconds = ownership.peers.clock.now() - message.began
    return Rebuilt(frame.generation, frame.trigger, frame.changed, archived, seconds)


def _next_frame(context: Context, rebuild: Rebuild, now: float) -> Frame:
    old, snapshot = context.frame, rebuild.snapshot
    frame = replace(old, generation=old.generation + 1, at=now, trigger=rebuild.trigger, changed=())
    same_prefix = (snapshot.digest, rebuild.cut, rebuild.lead) == (old.digest, old.cut, old.lead)
    if rebuild.withheld:
        frame = replace(frame, withheld=old.withheld + rebuild.withheld, prefix_since=frame.generation)
        if same_prefix and all(item.kind == "content" and item.past >= context.end for item in rebuild.withheld):
            return frame  # only the end changes, so what comes before it is still read from the cache
    elif same_prefix and not context.told and old.forgotten != old.generation:
        return frame  # nothing changed, so the kept messages stay as they were sent and the provider's cache stays warm
    return replace(
        frame,
        digest=snapshot.digest,
        changed=drift.changed_sources(context.snapshot.sources, snapshot.sources),
        cut=rebuild.cut,
        lead=rebuild.lead,
        inherited=context.end,
        prefix_since=frame.generation,
        rewound=tuple(span for span in old.rewound if span[0] >= rebuild.cut),
    )


def _backlog(state: State, trigger: Trigger, snapshot: Snapshot) -> Backlog:
    """A prefix that was never sent hands on its own backlog, so that several rebuilds in a row are explained as one."""
    old, last = state.context.frame, state.head.last
    earlier = old.backlog if old.backlog and last and last.generation < old.prefix_since else Backlog()
    frozen, known = state.context.snapshot, dict(earlier.versions)
    sent = {name: frozen.version(name) for name in drift.changed_sources(frozen.sources, snapshot.sources)} | known
    names = [name for name in frozen.sources | known | snapshot.sources if name in sent]
    changed = [name for name in names if sent[name] != snapshot.version(name)]
    triggers = tuple(dict.fromkeys((*earlier.triggers, trigger)))
    return Backlog(triggers, tuple((name, sent[name]) for name in changed))


def _restored_frame(context: Context, rebuild: Rebuild, restore: Restore, now: float) -> Frame:
    old, generation = context.frame, context.frame.generation + 1
    return replace(
        restore.frame,
        generation=generation,
        at=now,
        trigger=rebuild.trigger,
        changed=drift.changed_sources(context.snapshot.sources, rebuild.snapshot.sources),
        prefix_since=old.prefix_since if restore.frame.generation == old.generation else generation,
    )


def _rewinding(state: State, restore: Restore, frame: Frame) -> Change:
    """Take the dropped turns out of the counts, and refuse for good the calls of theirs that still wait."""
    dropped = Head().then(restore.dropped)
    last = restore.last and replace(restore.last, generation=frame.generation)
    head = Head(state.head.turns - dropped.turns, last, state.head.entries - dropped.entries)
    position = Position(late=tuple(late for late in state.position.late if late[0] < restore.first_dropped))
    nothing = Reply("", "interrupted", Usage(), [], [], [])
    refused = [answered_ticket(call.call_id) for call in state.position.pending if call not in position.pending]
    return Change(
        head=head,
        position=position,
        rewind=restore.first_dropped,
        turns=[TurnRecord(ticket.id, ticket.digest, nothing) for ticket in refused],
        title=None if head.turns else "",
    )
