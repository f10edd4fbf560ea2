"""Watching a turn: from its feed if it runs in this process, and otherwise from what it commits to the store."""

import anyio
from msgspec import Struct
from msgspec.structs import replace

from ..feed import Feed
from ..kernel import Promise
from ..messages import Watch
from ..ports.store import Lease, Standing
from ..values.errors import ClosedError, StillframeError, TurnConflictError, UsageError
from ..values.events import Reply, StopReason, ToolFinished, ToolStarted, TurnFinished
from ..values.position import ACTIVE, Position, says_waiting
from ..values.receipts import total_usage
from ..values.transcript import AssistantMessage, StoredMessage, ToolCall, ToolResult, ToolResults, starts_turn
from .joining import POLL_SECONDS
from .output import stored_reply
from .ownership import Ownership

RECEIPTS = 200  # how far back those of a turn in another process are looked for


class LocalTurn(Struct, frozen=True):
    """A turn that this process runs or has run, and so has the feed of."""

    feed: Feed
    turn_ids: list[str]
    lease: Lease  # that it began under


class Watchers:
    """The running turn and the last one, and the watchers that wait for a turn to begin here."""

    __slots__ = ("_last", "_running", "_waiting")

    def __init__(self) -> None:
        self._running: LocalTurn | None = None
        self._last: LocalTurn | None = None  # kept only if a reader has an ID to ask for it by
        self._waiting: list[Watch] = []

    def ended_turn(self, watch: Watch) -> LocalTurn | None:
        """The last turn, if the watcher names it or broke off in the middle of it."""
        if not (last := self._last):
            return None
        if watch.turn_id:
            return last if watch.turn_id in last.turn_ids else None
        return last if watch.after and last.feed.goes_on_after(watch.after) else None

    def add(self, watch: Watch) -> bool:
        """Connect a watcher to the running turn. Return False if it wants another, or none is running here."""
        if self._running and (not watch.turn_id or watch.turn_id in self._running.turn_ids):
            watch.feed.move(self._running.feed)
            return True
        self._waiting = [*(other for other in self._waiting if not other.feed.ended), watch]
        return False

    def begin(self, turn: LocalTurn) -> None:
        if self._last and set(self._last.turn_ids) & set(turn.turn_ids):  # a paused turn goes on, with a new feed
            self._last = None
        self._running = turn
        waiting, self._waiting = self._waiting, []
        for watch in waiting:
            if not watch.feed.ended and not watch.feed.items:  # else it has left, or follows another process's turn
                self.add(watch)

    def end(self) -> None:
        """Keep the running turn as the last. A turn that failed has no reply to give again."""
        if (turn := self._running) and turn.feed.ended and (turn.turn_ids or turn.feed.named):
            self._last = replace(turn, feed=turn.feed.compacted())
        self._running = None

    def drop(self, feed: Feed) -> None:
        """Stop keeping the last turn, if this is still its feed."""
        if self._last and self._last.feed is feed:
            self._last = None

    def forget(self) -> None:
        self._running = self._last = None


async def is_current(ownership: Ownership, turn: LocalTurn, watch: Watch) -> bool:
    """Whether an ended turn's feed may be told again. Another process may have resumed, rewound or erased the turn.

    The store can tell a turn that has an ID. For any other this feed is all there is, so only an erasure withdraws it.
    """
    if (state := await ownership.still_owned()) and state.lease == turn.lease:
        return True
    return not watch.turn_id and await ownership.store(turn.lease).intact(turn.lease)


async def follow(ownership: Ownership, watch: Watch, expected: bool, entered: Promise[None]) -> None:
    """Read the store until the watcher's turn has ended there, or the watcher has left or been moved to a local turn.

    `entered` is answered after the first look. `expected` says that a turn with that ID waits in this process.
    """
    error: StillframeError = ClosedError("the session stopped before the turn had ended")
    try:
        standing = await ownership.standing(watch.turn_id)
        if not watch.feed.ended and not expected:
            _check(watch.turn_id, standing)
        entered.resolve(None)
        await _Follower(ownership, watch).run(standing)
    except StillframeError as failure:
        error = failure
    finally:
        entered.fail(error)
        watch.feed.end(error)


def _check(turn_id: str | None, standing: Standing) -> None:
    if standing.rewound:
        raise TurnConflictError(f"turn_id {turn_id!r} belongs to a turn that was rewound")
    if turn_id and not standing.record and not standing.is_running(turn_id):
        raise UsageError(f"no turn with turn_id {turn_id!r} is running or stored")


class _Follower:
    """Tells one watcher a turn from what it has committed, a whole message at a time."""

    def __init__(self, ownership: Ownership, watch: Watch) -> None:
        self._ownership, self._turn_id, self._feed = ownership, watch.turn_id, watch.feed
        self._told: list[tuple[int, StoredMessage]] = []
        self._next: int | None = None  # the number of the first message not yet told, once that is known
        self._seen_running = False
        self._open: dict[str, ToolCall | None] = {}  # the calls whose result is not told, each until its start is

    async def run(self, standing: Standing) -> None:
        if self._turn_id is None:
            running = standing.running and standing.position.stage in ACTIVE
            self._next = standing.position.first if running else standing.end
        while not self._feed.ended:
            if reply := await self._look(standing):
                self._feed.put(TurnFinished(reply))
                self._feed.end()
            else:
                await anyio.sleep(POLL_SECONDS)
                standing = await self._ownership.standing(self._turn_id)

    async def _look(self, standing: Standing) -> Reply | None:
        """Tell what has been committed since the last look. Returns the reply if the turn is over."""
        state, record = self._ownership.mailbox.state, standing.record
        if standing.running and state and state.lease == standing.lease and not record:
            return None  # it is about to begin here
        if self._turn_id and not record:
            if self._seen_running and not standing.is_running(self._turn_id):
                raise UsageError(f"the turn with turn_id {self._turn_id!r} ended without a reply")
            self._seen_running = standing.is_running(self._turn_id)
            return None
        if self._next is None and record:
            self._next = standing.end if record.first is None else record.first
        followed = await self._tell(standing)
        if record:
            over = followed or not (standing.unfinished and standing.running)
            return stored_reply(record, self._ownership.peers) if over else None
        going_on = standing.running and standing.position.stage in ACTIVE
        return await self._reply(standing, followed) if self._told and (followed or not going_on) else None

    async def _tell(self, standing: Standing) -> bool:
        """Put the turn's new messages in the feed. True if another turn has begun after it."""
        assert self._next is not None
        store = self._ownership.store(standing.lease)
        while self._next < standing.end and not self._feed.ended:
            past = min(self._next + 64, standing.end)
            for number, message in await store.messages(standing.lease, self._next, past):
                if self._feed.ended or (self._told and starts_turn(message)):
                    return True
                if self._told or starts_turn(message) or not await self._only_closes(standing, number):
                    self._told.append((number, message))
                    self._tell_message(message)
            self._next = past
        self._tell_open_calls(standing.position)
        return False

    def _tell_message(self, message: StoredMessage) -> None:
        if isinstance(message, AssistantMessage):
            self._open = {call.id: call for call in message.tool_calls}
            if message.text:
                self._feed.put(message.text)
        elif isinstance(message, ToolResults):
            for result in message.results:
                if not says_waiting(result):
                    self._tell_call(result.call_id, result)

    def _tell_open_calls(self, position: Position) -> None:
        """Tell of the calls that have been decided. One that waits has not started, unless it is to a delegate."""
        for call in position.calls if position.stage != "approving" else ():
            if call.child or not call.needs:
                self._tell_call(call.answers, call.result)

    def _tell_call(self, call_id: str, result: ToolResult | None) -> None:
        """Tell that a call has started, and its result if it has one. Neither is told twice."""
        if call := self._open.get(call_id):
            self._open[call_id] = None
            self._feed.put(ToolStarted(call.id, call.name, call.arguments))
        if result and call_id in self._open:
            del self._open[call_id]
            self._feed.put(ToolFinished(call_id, result.name, result.text, result.is_error))

    async def _only_closes(self, standing: Standing, number: int) -> bool:
        """Whether this first message merely ends an earlier turn, in the same commit that opens the next."""
        after = await self._ownership.store(standing.lease).messages(standing.lease, number + 1, number + 3)
        return any(starts_turn(message) for _, message in after)

    async def _reply(self, standing: Standing, followed: bool) -> Reply:
        """The reply of a turn that stored none, as far as its messages and receipts tell it."""
        first, last, position = self._told[0][0], self._told[-1][0], standing.position
        said = [message for _, message in self._told if isinstance(message, AssistantMessage)]
        stop: StopReason = "interrupted"
        if said and said[-1] is self._told[-1][1] and not said[-1].tool_calls:
            stop = "interrupted" if said[-1].interrupted else "finished"
        elif followed or position.stage == "paused":
            stop = "paused"
        page = await self._ownership.store(standing.lease).requests(self._ownership.key, -RECEIPTS, None)
        logged = page.items if page else []
        receipts = [r.receipt for r in logged if r.receipt.purpose == "turn" and first < (r.sent.end or 0) <= last]
        return Reply(said[-1].text if said else "", stop, total_usage(receipts), [], receipts, [], position.pending)
