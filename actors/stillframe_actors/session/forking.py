"""Forking: a new session that starts from a copy of this one's conversation, and so from its cached prefix."""

from bisect import bisect_left

from msgspec.structs import replace

from ..messages import Fork
from ..ports.store import Bookmark, Dump, Head, Origin, SessionKey, Transient
from ..values.branching import frame_at, last_request, split_turns, still_withholding
from ..values.context import Frame
from ..values.errors import UsageError
from ..values.position import ACTIVE, Position
from ..values.transcript import StoredMessage
from .lifecycle import store_new
from .ownership import Ownership

_NOT_COPIED = (
    "This call was not run here: the conversation was forked while it waited. "
    "It may have run in the original, so check its effects before you repeat it."
)


async def fork(ownership: Ownership, message: Fork) -> None:
    """Copy what is committed. This claims nothing, so it works beside a turn in any process."""
    stores, target = ownership.peers.stores, SessionKey(ownership.key.profile, message.session_id)
    epoch = await ownership.profile.look()
    for store in stores.all:
        if dump := await store.dump(ownership.key):
            break
    else:
        raise ownership.not_found()
    copy = _copy(dump, message.drop_turns, message.bookmark, ownership.peers.clock.now())
    if message.transient:
        copy = replace(copy, setup=replace(copy.setup, transient=Transient()))
    else:
        copy = replace(copy, parent=ownership.key.id)
    durable = store is stores.durable and not message.transient and (await ownership.profile.settings()).persist
    taken = await stores.read(lambda store: store.setup(target))
    if taken or not await store_new(ownership, target, copy, durable, epoch):
        raise UsageError(f"a session named {target.id!r} exists already; a fork needs a new ID")


def _copy(dump: Dump, drop_turns: int, bookmark: Bookmark | None, now: float) -> Dump:
    """The kept messages, numbered anew, with each frame that a later rewind of them could need."""
    conversation, position = dump.kept(), dump.position
    if bookmark:
        conversation, position = [each for each in conversation if each[0] < bookmark.end], bookmark.position
    if running := position.stage in ACTIVE:
        conversation = [(number, message) for number, message in conversation if number < position.first]
    kept, _ = split_turns(conversation, drop_turns, "drop_turns")
    numbers, messages = [number for number, _ in kept], [message for _, message in kept]
    whole = not running and not drop_turns
    # The client that holds a bookmark still has the calls to its own tools, and may answer them in the copy.
    position = position.refuse_waiting(_NOT_COPIED, keep_clients=bool(bookmark)) if whole else Position()
    closing: tuple[StoredMessage, ...] = ()
    if position.waiting:
        position = replace(position, first=bisect_left(numbers, position.first), tickets=(), spent=0)
    else:
        closing, position = position.set_aside()

    latest = (
        dump.frames[-1] if whole and not bookmark else next(f for f in reversed(dump.frames) if frame_at(f, numbers))
    )
    needed = [latest]
    for frame in reversed(dump.frames[: latest.generation]):
        if frame.inherited < needed[-1].inherited and frame_at(frame, numbers):
            needed.append(frame)
    if dump.frames[-1].withheld != latest.withheld:
        needed.insert(0, still_withholding(latest, dump.frames[-1], numbers[-1] + 1 if kept else 0))
    frames = [_renumbered(frame, generation, numbers) for generation, frame in enumerate(reversed(needed))]
    snapshots = {frame.digest: dump.snapshots[frame.digest] for frame in frames}
    history = (*messages, *closing)
    copy = Dump(now, now, dump.setup, Head().then(history), frames, snapshots, list(history), position=position)

    requests = ((request.receipt, request.sent.end) for request in reversed(dump.requests))
    last = last_request(requests, numbers, latest, dump.head.last, copy.context().weight)
    head = replace(copy.head, last=last and replace(last, generation=len(frames) - 1))
    title, forked_at = (dump.title, numbers[-1] + 1) if kept else ("", 0)
    return replace(copy, head=head, title=title, forked_at=forked_at, origin=Origin(dump.created, numbers))


def _renumbered(frame: Frame, generation: int, numbers: list[int]) -> Frame:
    cut, inherited = bisect_left(numbers, frame.cut), bisect_left(numbers, frame.inherited)
    withheld = tuple(
        replace(item, first=bisect_left(numbers, item.first), past=bisect_left(numbers, item.past))
        for item in frame.withheld
    )
    frame = replace(frame, cut=cut, inherited=inherited, rewound=(), withheld=withheld)
    forgotten = generation if frame.forgotten == frame.generation else None
    return replace(frame, generation=generation, prefix_since=generation, forgotten=forgotten)
