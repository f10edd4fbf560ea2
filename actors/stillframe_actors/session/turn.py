"""One turn: from the user's message to a committed reply.

Nothing enters history until the model has produced something; the user's message lands in the same commit
as that first output. Tool calls commit before they run. However a turn ends, it leaves history valid to send.
"""

from contextlib import suppress
from dataclasses import dataclass

import anyio
import msgspec
from msgspec.structs import replace

from ..kernel import Promise
from ..messages import Compare, Compress, Refresh, Send, Sources, View
from ..peers import forced_rebuild
from ..ports.store import Head, LoggedRequest, Sent, TurnRecord
from ..reentry import Caller, enter_turn
from ..values import drift
from ..values.caching import LastRequest, cache_seconds
from ..values.context import Trigger
from ..values.errors import (
    CompressionError,
    ContextOverflowError,
    NothingToSummariseError,
    StillframeError,
    TurnConflictError,
)
from ..values.events import Event, Notice, Reply, RequestFinished, StopReason, TurnFinished
from ..values.exchange import Completion, Exchange
from ..values.receipts import Receipt, total_usage
from ..values.text import digest
from ..values.transcript import AssistantMessage, Injection, StoredMessage, UserMessage, weigh
from .calls import ToolCalls, tool_context, with_unique_ids
from .injections import prepare_message
from .ownership import Owned, Ownership
from .review import reviews_allowed

OVERFLOW_ATTEMPTS = 3


@dataclass(slots=True)
class Backoff:
    """Keeps a failing summary from being tried again at every turn."""

    failures: int = 0
    until: float = 0

    def fail(self, now: float) -> None:
        self.until = now + min(30 * 2**self.failures, 900)
        self.failures = min(self.failures + 1, 10)


class Turn:
    _owned: Owned
    _sources: Sources

    def __init__(self, ownership: Ownership, send: Send, backoff: Backoff, news: list[Event]) -> None:
        self._ownership, self._peers, self._send, self._backoff = ownership, ownership.peers, send, backoff
        self._unsent: UserMessage | None = None  # the user's message, until it is committed
        self._exchange: Exchange | None = None  # the request whose output is not yet committed
        self._calls: ToolCalls | None = None  # the tool calls whose results are not yet committed
        self._unlogged: list[LoggedRequest] = []
        self._receipts: list[Receipt] = []
        self._notices: list[Notice] = []
        self._stale: tuple[str, ...] = ()
        self._last: LastRequest | None = None
        self._text = ""
        self._stop: StopReason = "interrupted"
        self._open = False  # some of the turn is committed, but not its closing message
        self._closed = False
        for event in news:
            self._emit(event)

    async def run(self, scope: anyio.CancelScope) -> Reply:
        """Cancelling `scope` gives an interrupted reply."""
        caller = Caller(self._ownership.profile, self._ownership.key.id)
        enter_turn(caller, self._send.callers)
        reply = None
        try:
            with scope:
                async with self._ownership.gate:
                    comparison = await self._own()
                    if not (reply := await self._recall()):
                        await self._converse_or_salvage(comparison)
        finally:
            caller.waiting = False
        finished = TurnFinished(reply or self._reply())
        self._emit(finished)
        if not reply:
            self._peers.observe(self._ownership.key, finished)
        return finished.reply

    def due_for_review(self) -> View | None:
        if not self._closed or not reviews_allowed(self._sources.settings, self._owned.setup):
            return None
        return None if self._owned.head.turns % self._sources.settings.memory.nudge_interval else self._owned.view()

    async def _own(self) -> Promise[Sources]:
        """Check the epoch and start comparing the sources. Each waits for a thread, so they overlap if they can."""
        known = self._ownership.owned
        early = known and await self._start_comparing(known)
        self._owned = await self._ownership.own()
        return early if early and self._owned is known else await self._start_comparing(self._owned)

    async def _recall(self) -> Reply | None:
        """The reply to an earlier turn with the same ID. A retry waits in line, so that turn has ended."""
        turn_id, lease = self._send.turn_id, self._owned.lease
        record = await self._ownership.store(lease).turn(lease, turn_id) if turn_id else None
        if record and record.digest != self._digest():
            raise TurnConflictError(f"turn_id {turn_id!r} was already used for another message")
        return record.reply if record else None

    async def _converse_or_salvage(self, comparison: Promise[Sources]) -> None:
        try:
            await self._compare(comparison)
            await self._converse()
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                await self._salvage()
            if isinstance(error, Exception) and not isinstance(error, StillframeError):
                self._ownership.owned = None  # a crash: trust only the store from here
            raise

    async def _converse(self) -> None:
        await self._begin()
        limit = self._sources.settings.agent.max_turns
        for _ in range(limit):
            completion = await self._ask_model()
            message = with_unique_ids(completion.message, self._owned.context.call_ids)
            if not message.tool_calls:
                await self._finish(message, completion.stop)
                return
            await self._commit(message)
            self._calls = ToolCalls(self._ownership, self._owned, self._sources, message.tool_calls, self._emit)
            await self._calls.run(self._send.deps)
            await self._commit(self._calls.results())
            await self._compare()
        self._emit(Notice("model", f"the turn was stopped after {limit} model requests (agent.max_turns)"))
        await self._finish(AssistantMessage("", interrupted=True), "max_iterations")

    async def _begin(self) -> None:
        """Prepare the user's message, and apply the drift policy."""
        settings = self._sources.settings
        persist = settings.persist and not self._owned.setup.transient
        if self._owned.lease.durable and not persist:
            self._owned = await self._ownership.leave_disk(self._owned)
        elif persist and self._peers.stores.durable and not self._owned.lease.durable:
            self._emit(Notice("sessions", "storing was off for this session, so it stays in RAM; start a new one"))
        context = tool_context(self._ownership, self._owned, self._send.deps)
        self._unsent = await prepare_message(self._ownership, self._send.message, context, self._sources, self._emit)
        if self._unsent is not self._send.message or self._peers.hooks["pre_llm_call"]:
            await self._ownership.confirm(self._owned)  # that may have taken a while
        policy = settings.context.on_drift
        if self._stale and (policy == "rebuild" or (policy == "rebuild_when_cold" and self._cache_is_cold())):
            await self._compress_at_threshold()  # if that is due anyway, one rebuild serves both
            if self._stale:
                await self._refresh("drift" if policy == "rebuild" else "cold")

    def _cache_is_cold(self) -> bool:
        last = self._owned.head.last
        return last is None or self._peers.clock.now() - last.at > cache_seconds(self._owned.context.snapshot.model)

    async def _start_comparing(self, owned: Owned) -> Promise[Sources]:
        return await self._peers.assembler(self._ownership.profile).post(Compare(owned.setup, owned.context.snapshot))

    async def _compare(self, started: Promise[Sources] | None = None) -> None:
        self._sources = await (started or await self._start_comparing(self._owned)).wait()
        self._stale = drift.changed_sources(self._owned.context.snapshot.sources, self._sources.texts)
        for notice in self._sources.notices:
            self._emit(notice)

    async def _ask_model(self) -> Completion:
        settings = self._sources.settings
        if not settings.loaded.model_problem and (trigger := forced_rebuild(self._owned.context, settings)):
            await self._refresh(trigger)
        await self._compress_at_threshold()
        for pressure in range(1, OVERFLOW_ATTEMPTS + 1):
            try:
                return await self._request()
            except ContextOverflowError as overflow:
                if not settings.compression.enabled or self._fills_window():
                    raise
                try:
                    await self._rebuild(Compress(self._ownership.profile, self._ownership.key.id, "overflow", pressure))
                except CompressionError as failure:
                    raise ContextOverflowError(f"{overflow} ({failure})", status=overflow.status) from failure
        return await self._request()

    async def _compress_at_threshold(self) -> None:
        settings, now = self._sources.settings, self._peers.clock.now()
        tokens = self._owned.tokens(weigh(self._unsent) if self._unsent else 0)
        if not settings.compression.enabled or tokens < settings.compress_at or now < self._backoff.until:
            return
        if self._fills_window():
            return
        try:
            await self._rebuild(Compress(self._ownership.profile, self._ownership.key.id, "threshold"))
            self._backoff.failures = 0
        except CompressionError as failure:
            if not isinstance(failure, NothingToSummariseError):
                self._backoff.fail(self._peers.clock.now())
            self._emit(Notice("compression", str(failure)))
            await self._ownership.confirm(self._owned)

    def _fills_window(self) -> bool:
        """No summary could make room for such a message, so it must not cost the session its history."""
        return self._unsent is not None and weigh(self._unsent) > self._sources.settings.window

    async def _refresh(self, trigger: Trigger) -> None:
        await self._rebuild(Refresh(self._ownership.profile, self._ownership.key.id, trigger))

    async def _rebuild(self, message: Refresh | Compress) -> None:
        """No request or tool call is open here, so the gate can open for the compressor's `Rebuild`."""
        self._ownership.gate.release()
        try:
            rebuilt = await self._peers.compressor.ask(message)
        finally:
            with anyio.CancelScope(shield=True):
                await self._ownership.gate.acquire()
        await self._ownership.confirm(self._owned)
        for notice in rebuilt.notices:
            self._emit(notice)
        self._emit(rebuilt)
        await self._compare()

    async def _request(self) -> Completion:
        context, settings, current = self._owned.context, self._sources.settings, self._sources.texts
        told = context.told
        if self._unsent and settings.context.on_drift == "notify":
            notes = drift.notes(context.snapshot.sources, current, told, self._sources.unreadable, self._emit)
            self._unsent = _with_notes(self._unsent, notes)
            told = told | {note.key: note.basis for note in notes}
        prompt = context.prompt(self._unsent) if self._unsent else context.prompt()
        exchange = self._exchange = Exchange("turn", self._send.emit)
        try:
            completion = await self._peers.complete(prompt, settings, self._ownership.profile, exchange)
        finally:
            known = tuple(name for name in self._stale if told.get(name) == current.get(name, ""))
            for receipt in exchange.receipts(context, self._owned.head.last, self._stale, known):
                self._receipts.append(receipt)
                self._unlogged.append(LoggedRequest(receipt, Sent(prompt.end, prompt.extra)))
                self._emit(event := RequestFinished(receipt))
                self._peers.observe(self._ownership.key, event)
        attempt = exchange.attempts[-1]
        weight = context.weight + sum(map(weigh, (*prompt.extra, completion.message)))
        usage = attempt.usage
        self._last = LastRequest(attempt.at, context.frame.generation, usage.input_tokens, usage.output_tokens, weight)
        return completion

    async def _finish(self, message: AssistantMessage, stop: StopReason) -> None:
        if stop == "length":
            self._emit(Notice("model", "the reply was cut off at the output limit (model.max_tokens)"))
        elif stop == "finished" and not message.text.strip():
            self._emit(Notice("model", "the model returned an empty reply"))
        self._stop = stop
        await self._commit(message, closing=True)

    async def _salvage(self) -> None:
        """After a failure or a cancel: keep the partial text, answer open calls, and close the turn."""
        partial = "".join(self._exchange.text) if self._exchange else ""
        if self._ownership.owned is self._owned and (partial or self._open):
            self._stop = "interrupted"
            results = [self._calls.results()] if self._calls else []
            await self._commit(*results, AssistantMessage(partial, interrupted=True), closing=True)
        elif self._unlogged:
            with suppress(StillframeError):  # the error that ended the turn matters more
                await self._ownership.store(self._owned.lease).log(self._owned.lease, self._unlogged)

    async def _commit(self, *messages: StoredMessage, closing: bool = False) -> None:
        head, requests, unsent = self._owned.head, self._unlogged, self._unsent
        if isinstance(messages[-1], AssistantMessage):
            self._text = messages[-1].text
        if unsent:
            messages = (unsent, *messages)
            requests = [_point_to_history(request, unsent) for request in requests]
        head = Head(head.turns + bool(unsent), self._last or head.last)
        turn_id = self._send.turn_id
        record = TurnRecord(turn_id, self._digest(), self._reply()) if turn_id else None
        await self._ownership.commit(self._owned, messages, head=head, requests=requests, turn=record)
        self._unsent = self._exchange = self._calls = None
        self._unlogged = []
        self._open, self._closed = not closing, closing

    def _reply(self) -> Reply:
        receipts = list(self._receipts)
        return Reply(self._text, self._stop, total_usage(receipts), list(self._stale), receipts, list(self._notices))

    def _digest(self) -> str:
        return digest(msgspec.json.encode(self._send.message))

    def _emit(self, event: Event) -> None:
        if isinstance(event, Notice):
            if event in self._notices:
                return
            self._notices.append(event)
        if self._send.emit:
            self._send.emit(event)


def _with_notes(message: UserMessage, notes: list[Injection]) -> UserMessage:
    return replace(message, injected=(*(item for item in message.injected if item.kind != "drift"), *notes))


def _point_to_history(request: LoggedRequest, message: UserMessage) -> LoggedRequest:
    """Once the user's message is in history, the request's record need not hold a second copy."""
    sent = request.sent
    return (
        LoggedRequest(request.receipt, Sent(sent.end + 1))
        if sent.end is not None and sent.extra == (message,)
        else request
    )
