"""One turn: from a user's message, or the host's answer to a waiting call, to a committed reply.

The steps are in loop.py. This module opens the turn, commits each step, and closes the turn however it ends.
Nothing enters history until the model has produced something: the user's message lands in the same commit as that
first output. Tool calls and decisions commit before they run.
"""

from collections.abc import Callable
from contextlib import suppress

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from ..kernel import Promise
from ..kernel.event_loop import cancel_scope
from ..messages import Decision, Send, View
from ..ports.store import Bookmark, Change, TurnRecord
from ..reentry import Caller, enter_turn
from ..values.errors import StillframeError
from ..values.events import Event, Notice, Reply, StopReason, TurnFinished
from ..values.exchange import Completion
from ..values.files import check_readable
from ..values.output import CORRECTIONS, correction
from ..values.position import ACTIVE, INTERRUPTED, Position, answered_ticket
from ..values.rebuilds import next_model
from ..values.receipts import total_usage
from ..values.transcript import AssistantMessage, StoredMessage, UserMessage, title_of
from .asking import Asker, Backoff
from .calls import ToolCalls, tool_context
from .corrections import NOTHING, Corrections, Taken
from .delegation import Delegation
from .emitter import Emitter
from .injections import prepare_message
from .joining import label_of, reply_or_own
from .loop import Rest, TurnLoop
from .output import misfit, with_output
from .ownership import Ownership
from .repeats import Repeats
from .reports import Began, Lost, TurnEnded
from .review import reviews_allowed
from .state import State

_WAITS_IN_RAM = Notice(
    "sessions",
    "this session is not stored, so a restart loses its waiting calls; set sessions.persist: true to keep those of "
    "new sessions",
)


class Turn(TurnLoop):
    """The turn loop on a session's own history. The mailbox runs it as a child task."""

    _label: str  # by which other processes know this turn while it runs

    def __init__(
        self,
        ownership: Ownership,
        send: Send,
        answer: Promise[Reply],
        backoff: Backoff,
        take_news: Callable[[], list[Event]],
    ) -> None:
        self._ownership, self._send, self._take_news = ownership, send, take_news
        self.answer, self.feed, self.corrections = answer, send.feed, Corrections()
        self.feed.end_with(answer)
        self._emit = Emitter(self.feed, send.parent.emit if send.parent else None)
        self._asker = Asker(ownership, self.feed, send.streamed, self._emit, backoff)
        self._scope = cancel_scope()
        self._ended: anyio.Event | None = None  # made only if someone has to wait
        self._text = ""
        self._stop: StopReason = "interrupted"
        self._requests = 0  # since the user last spoke
        self._repeats: Repeats | None = None  # likewise
        self._output = send.output
        self._kept = False  # some of the turn is committed

    @property
    def turn_ids(self) -> list[str]:
        """The `turn_id` that it was sent with, or that of the paused turn which it takes up."""
        tickets = self.position.tickets or filter(None, [self._send.ticket])
        return [ticket.id for ticket in tickets if ticket.is_turn_id]

    @property
    def interrupted(self) -> bool:
        return self._scope.cancel_called

    def interrupt(self) -> anyio.Event:
        """Make the turn end with an interrupted reply, even if it has not started. The event is set when it has."""
        self._scope.cancel()
        self._ended = self._ended or anyio.Event()
        return self._ended

    async def run(self) -> Reply:
        ownership, review = self._ownership, None
        caller = Caller(ownership.profile, ownership.key.id)
        enter_turn(caller, self._send.callers)
        try:
            with self._scope:
                if stored := await self._take():
                    return self._finish(stored)
                review = self._due_for_review()
            reply = self._reply(self.position)
            if not self._send.parent:  # a delegate's work is a part of its parent's turn
                ownership.peers.observe(ownership.key, TurnFinished(reply))
            return self._finish(with_output(reply, self._output))
        except anyio.get_cancelled_exc_class():
            if self.answer.abandoned:  # its sender has left, but watchers and corrections still want an ending
                self.answer.resolve(self._finish(self._reply(self.position)))
            raise
        finally:
            caller.waiting = False
            ownership.peers.meter.turns.end(ownership.key)
            for state in filter(None, (self._asker.began, ownership.mailbox.state)):
                ownership.store(state.lease).show_idle(state.lease)
            ownership.mailbox.tell(TurnEnded(review))
            if self._ended:
                self._ended.set()

    async def _take(self) -> Reply | None:
        """Take the turn, or return the stored reply if it has been taken already."""
        ownership, asker, ticket = self._ownership, self._asker, self._send.ticket
        await anyio.lowlevel.checkpoint_if_cancelled()
        if ticket is None:
            await asker.compare_early()
            state, failed = await ownership.own(), None
            self._label = str(state.context.end)
            ownership.store(state.lease).show_soon(state.lease, self._label)
        elif isinstance(found := await reply_or_own(ownership, self._send, ticket), Reply):
            return found
        else:
            (state, failed), self._label = found, label_of(ticket)
        self.position = state.position
        try:
            await asker.begin(state)
            await self._open(failed)
            await self.converse()
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                await self._salvage(error)
            if isinstance(error, Exception) and not isinstance(error, StillframeError):
                ownership.mailbox.tell(Lost(state.lease))  # a crash: trust only the store from here
            raise
        return None

    async def _open(self, failed: TurnRecord | None) -> None:
        """Go to the turn's first position: that of a new message, of a decision, or of an attempt that failed."""
        given, state = self._send.input, self._asker.state
        tickets = tuple(filter(None, [self._send.ticket, self._send.bookmark]))
        before: tuple[StoredMessage, ...] = ()
        if failed:
            self.position, self._kept = self.position.to("asking"), True
            self._asker.receipts += failed.reply.receipts
        elif isinstance(given, Decision):
            tickets += (answered_ticket(given.call_id),)
            before, self.position = self.position.take_up(given.call_id, tickets, state.context.end)
        else:
            before, idle = self.position.set_aside()
            asked = self._output.asked if self._output else None
            self.position = idle.to("asking", first=state.context.end + len(before), tickets=tickets, output=asked)
        limit = self._asker.sources.settings.budget.turn_usd
        self._ownership.peers.meter.turns.begin(self._ownership.key, limit, self.position.spent, self._send.callers)
        if self.position.output and not self._output:
            self._output = self._ownership.peers.outputs(self.position.output)
        self._ownership.mailbox.tell(Began(state.lease))
        for event in (*self._take_news(), *self._asker.sources.notices):
            self._emit(event)
        await self._asker.leave_disk_if_asked(self._send.parent)
        if failed:
            return
        if isinstance(given, Decision):
            await self.save(replace(self.position, calls=self.tools().decide(self.position.calls, given)), *before)
        else:
            await self._prepare(before, given)
        if self._send.following:
            await self.rest("asking", *self._send.following)

    async def _prepare(self, before: tuple[StoredMessage, ...], message: UserMessage) -> None:
        ownership, asker = self._ownership, self._asker
        context = tool_context(ownership, asker.state.setup, self._send.deps)
        prepared = await prepare_message(ownership, message, context, asker.sources, self._emit)
        if prepared is not message or ownership.peers.hooks["pre_llm_call"]:
            await asker.confirm()  # that may have taken a while
        await asker.add_unsent(*before, prepared)
        if message.files:
            check_readable(message, next_model(asker.state.context, asker.sources.settings))

    async def request(self) -> Completion | None:
        limit = self._asker.sources.settings.agent.max_turns
        stuck_on = self._repeats and self._repeats.stuck_on
        if stuck_on or self._requests >= limit:
            why = f"after {limit} model requests (agent.max_turns)"
            if stuck_on:
                why = f"because the model kept repeating a call to {stuck_on!r} that fails"
            self._emit(Notice("model", f"the turn was stopped {why}"))
            self._stop = "max_iterations"
            await self.save(self.position.to("idle"), AssistantMessage("", interrupted=True))
            return None
        self._requests += 1
        return await self._asker.ask()

    async def called(self) -> None:
        self._repeats = self._repeats or Repeats()
        self.position = replace(self.position, calls=self._repeats.count(self.position.calls))
        await super().called()

    async def answered(self, completion: Completion) -> None:
        if self._output and self.position.misfits < CORRECTIONS and (cause := misfit(self._output, completion)):
            self.position = replace(self.position, misfits=self.position.misfits + 1)
            await self.rest("asking", completion.message, correction(self._output.asked, cause))
            return
        if completion.stop == "length":
            self._emit(Notice("model", "the reply was cut off at the output limit (model.max_tokens)"))
        elif completion.stop == "finished" and not completion.message.text.strip():
            self._emit(Notice("model", "the model returned an empty reply"))
        first, past = self.position.first, self._asker.state.context.end + len(self._asker.unsent) + 1
        await self.rest("idle", completion.message, stop=completion.stop)
        if completion.stop == "refusal":
            await self._asker.withhold(first, past)

    async def rest(self, stage: Rest, *messages: StoredMessage, stop: StopReason = "paused") -> None:
        """Commit a complete step. If corrections wait, they follow it, and the turn goes on whatever `stage` is."""
        while True:
            taken = self.corrections.offer(self._label)
            position, added = self.at_rest("asking" if taken.messages else stage, messages)
            if taken.tickets:
                position = replace(position, tickets=position.tickets + taken.tickets)
            if position.stage == "paused":
                position = self._with_spend(position)
                self._warn_if_in_ram(position)
            self._stop = "interrupted" if position.stage == "asking" else stop
            state = self._asker.state
            change = self._change(state, position, (*added, *taken.messages), taken)
            if await self._ownership.try_commit(state, replace(change, unless_corrected=True)):
                break
            # Another process has queued a correction, unless it has taken the session.
            self.corrections.stored = await self._ownership.store(state.lease).corrections(state.lease)
            if len(self.corrections.stored) <= len(taken.stored):
                self._ownership.mailbox.tell(Lost(state.lease))
                raise self._ownership.superseded()
        self._committed(position)
        if taken is not NOTHING:
            self.corrections.committed(taken, self.answer)
            if taken.messages:
                self._requests, self._repeats = 0, None
        if position.stage == "asking":
            await self._asker.compare()

    async def save(self, position: Position, *messages: StoredMessage) -> None:
        state = self._asker.state
        await self._ownership.commit(state, self._change(state, position, messages))
        self._committed(position)

    def _change(
        self, state: State, position: Position, messages: tuple[StoredMessage, ...], taken: Taken = NOTHING
    ) -> Change:
        """Gather all that the store lacks: unsent messages, receipts, the position, and each ticket's reply."""
        self._text = next((m.text for m in reversed(messages) if isinstance(m, AssistantMessage)), self._text)
        messages = (*self._asker.unsent, *messages)
        tickets, first = position.tickets or self.position.tickets, self.position.first
        reply = replace(self._reply(position), kept=True) if tickets else None
        asked = self._output.asked if self._output else None
        mark = Bookmark(state.context.end + len(messages), position)
        return Change(
            head=state.head.then(messages, self._asker.last),
            messages=messages,
            requests=self._asker.unlogged(),
            position=None if position == state.position else position,
            turns=[
                TurnRecord(ticket.id, ticket.digest, reply, first, asked, mark if ticket.is_bookmark else None)
                for ticket in tickets
                if reply
            ],
            title=None if state.head.turns else title_of(messages),
            taken=taken.stored,
            ends_turn=position.stage not in ACTIVE,
        )

    def _with_spend(self, position: Position) -> Position:
        """Note what the turn has spent, so that its budget holds when any process takes it up again."""
        return replace(position, spent=self._ownership.peers.meter.turns.spent(self._ownership.key))

    def _warn_if_in_ram(self, position: Position) -> None:
        """A runtime with a database is expected to keep a waiting call, which it cannot in a session left in RAM."""
        in_ram = self._ownership.peers.stores.durable and not self._asker.state.lease.durable
        if in_ram and any(not call.client for call in position.waiting):
            self._emit(_WAITS_IN_RAM)

    def _committed(self, position: Position) -> None:
        self.position, self._kept = position, True
        self._asker.committed()

    async def _salvage(self, error: BaseException) -> None:
        """After a failure or a cancel: keep the partial text, answer open calls, and leave history valid to send."""
        asker, position, ticket = self._asker, self.position, self._send.ticket
        partial, self._stop = asker.partial_text(), "interrupted"
        if not asker.owns or not (partial or self._kept):
            self.position = asker.began.position if asker.began else position
            with suppress(StillframeError):  # the error that ended the turn matters more
                await asker.log()
        elif position.stage not in ACTIVE:
            return
        elif position.stage == "asking" and isinstance(error, StillframeError) and ticket and not partial:
            await self.save(self._with_spend(position.to("failed")))  # tools may have run, so a retry goes on from here
        else:
            messages, idle = position.interrupt(INTERRUPTED, partial)
            await self.save(idle, *messages)

    def tools(self) -> ToolCalls:
        ownership, state, sources, send = self._ownership, self._asker.state, self._asker.sources, self._send
        role, emit = sources.settings.loaded.role, self._emit
        delegation = Delegation(ownership, state, send, emit, self._asker.receipts.append) if role else None
        return ToolCalls(
            ownership, state.lease, state.setup, state.context, sources, send.deps, emit, self.position, delegation
        )

    def call_ids(self) -> set[str]:
        return self._asker.state.context.call_ids

    def _due_for_review(self) -> View | None:
        if self.position.stage != "idle" or self.interrupted or not self._asker.owns:
            return None
        state, settings = self._asker.state, self._asker.sources.settings
        due = reviews_allowed(settings, state.setup) and not state.head.turns % settings.memory.nudge_interval
        return state.view() if due else None

    def _reply(self, position: Position) -> Reply:
        receipts, stale, notices = list(self._asker.receipts), list(self._asker.stale), list(self._emit.notices)
        usage = total_usage(receipts)
        return Reply(self._text, self._stop, usage, stale, receipts, notices, position.pending, self._kept)

    def _finish(self, reply: Reply) -> Reply:
        self.feed.put(TurnFinished(reply))
        self.feed.end()
        return reply
