"""A turn's requests to the model: keeping the context fit to send, and keeping what each request left behind.

Before a request, the sources are compared with the snapshot, and the compressor is asked for any rebuild that is due.
After it, the receipts wait here until the turn's next commit takes them.
"""

from dataclasses import dataclass
from typing import cast

import anyio
from msgspec.structs import replace

from ..fallbacks import with_overrides
from ..feed import Feed
from ..kernel import Promise, Request
from ..messages import Compare, Compress, Parent, Recover, Refresh, Sources, Withhold
from ..meter import Payer
from ..peers import sent_by
from ..ports.store import Change, LoggedRequest
from ..values import drift, refusals
from ..values.caching import LastRequest, cache_seconds
from ..values.context import Prompt, Trigger
from ..values.errors import CompressionError, ContextOverflowError, NothingToSummariseError, ProviderError
from ..values.events import Emit, Notice, Rebuilt, RequestFinished
from ..values.exchange import CANCELLED, Attempt, Completion, receipt_of
from ..values.rebuilds import forced_rebuild
from ..values.receipts import Receipt
from ..values.settings import COMPRESS_AT_BYTES
from ..values.snapshot import tools_digest
from ..values.transcript import Injection, StoredMessage, UserMessage, attached_bytes, weigh
from ..values.versions import versions
from ..values.withheld import Withheld
from .exchange import TurnExchange
from .ownership import Ownership
from .reports import Answered, Asking, Lost, Resume, Yielded
from .state import State

OVERFLOW_ATTEMPTS = 3
RECOVERIES = 3  # for one request

_SHORTEN = "shorten the conversation with compress() or rewind(), or send a smaller message"


@dataclass(slots=True)
class Backoff:
    """Keeps a failing summary from being tried again at every turn."""

    failures: int = 0
    until: float = 0

    def fail(self, now: float) -> None:
        self.until = now + min(30 * 2**self.failures, 900)
        self.failures = min(self.failures + 1, 10)


class Asker:
    """Makes one turn's requests, and holds what they leave until the turn commits it."""

    sources: Sources

    def __init__(self, ownership: Ownership, feed: Feed, streamed: bool, emit: Emit, backoff: Backoff) -> None:
        self._ownership, self._peers, self._backoff = ownership, ownership.peers, backoff
        self._feed, self._streamed, self._emit = feed, streamed, emit
        self.began: State | None = None  # the state that the turn found
        self.stale: tuple[str, ...] = ()
        self.receipts: list[Receipt] = []
        self.unsent: tuple[StoredMessage, ...] = ()  # ends with the user's message, until that is committed
        self.last: LastRequest | None = None
        self._early: tuple[State, object, Promise[Sources]] | None = None
        self._exchange: TurnExchange | None = None  # of the request whose output is not yet committed
        self._unlogged: list[LoggedRequest] = []

    @property
    def owns(self) -> bool:
        state = self._ownership.mailbox.state
        return bool(state and self.began and state.claim == self.began.claim)

    @property
    def state(self) -> State:
        """The session's state now. In mid-turn a reload would mix two histories, so one is an error."""
        state = self._ownership.mailbox.state
        if not (state and self.began and state.claim == self.began.claim):
            raise self._ownership.superseded()
        return state

    async def confirm(self) -> None:
        """Raise SupersededError if another runtime has taken the session."""
        lease = self.state.lease
        if not await self._ownership.store(lease).holds(lease):
            self._ownership.mailbox.tell(Lost(lease))
            raise self._ownership.superseded()

    async def compare_early(self) -> None:
        """Start comparing the sources while the epoch is checked. Each waits for a thread, so they overlap."""
        if (known := self._ownership.mailbox.state) and (known.lease.durable or not self._peers.stores.durable):
            self._early = known, self._ownership.profile.revision, await self._start_comparing(known, look=False)

    async def begin(self, state: State) -> None:
        """Take in the sources as they are, for a turn that now owns the session."""
        self.began, early, self._early = state, self._early, None
        profile = self._ownership.profile
        if early and early[0] is state and early[1] == profile.revision and not profile.behind:
            await self._take_sources(early[2])
        else:
            await self._take_sources(await self._start_comparing(state))

    async def compare(self) -> None:
        """Take in the sources again, in mid-turn."""
        await self._take_sources(await self._start_comparing(self.state))
        for notice in self.sources.notices:
            self._emit(notice)

    async def _take_sources(self, comparison: Promise[Sources]) -> None:
        self.sources = await comparison.wait()
        self.stale = drift.changed_sources(self.state.context.snapshot.sources, self.sources.texts)

    async def _start_comparing(self, state: State, look: bool = True) -> Promise[Sources]:
        compare = Compare(state.setup, state.context.snapshot, look=look)
        return await self._peers.assembler(self._ownership.profile).post(compare)

    async def leave_disk_if_asked(self, parent: Parent | None) -> None:
        state = self.state
        persist = parent.durable if parent else self.sources.settings.persist and not state.setup.transient
        if state.lease.durable and not persist:
            await self._ownership.leave_disk(state)
        elif persist and self._peers.stores.durable and not state.lease.durable:
            self._emit(Notice("sessions", "storing was off for this session, so it stays in RAM; start a new one"))

    async def add_unsent(self, *messages: StoredMessage) -> None:
        """Take the messages that open the turn, and apply the drift policy."""
        self.unsent, policy = messages, self.sources.settings.context.on_drift
        if self.stale and (policy == "rebuild" or (policy == "rebuild_when_cold" and self._cache_is_cold())):
            await self._compress_at_threshold()  # if that is due anyway, one rebuild serves both
            if self.stale:
                await self._refresh("drift" if policy == "rebuild" else "cold")

    def _cache_is_cold(self) -> bool:
        last = self._last_use(self.state)
        return last is None or self._peers.clock.now() - last.at > cache_seconds(self.state.context.snapshot.model)

    def _last_use(self, state: State) -> LastRequest | None:
        """The last request, timed by the latest ping that repeated it."""
        last, renewed = state.head.last, self._ownership.mailbox.renewed
        return replace(last, at=renewed) if last and renewed > last.at else last

    async def ask(self) -> Completion:
        """Ask the model, after any rebuild that is due, and with a smaller context if it overflows."""
        settings = self.sources.settings
        if not settings.loaded.model_problem and (trigger := forced_rebuild(self.state.context, settings)):
            await self._refresh(trigger)
        if self.state.context.snapshot.client_tools != tools_digest(self.state.setup.tools):
            await self._refresh("client_tools")
        await self._compress_at_threshold()
        pressure = recoveries = 0
        while True:
            try:
                return await self._request()
            except ProviderError as error:
                if self._streamed and self.partial_text():  # another request would show it twice
                    raise
                if (overflow := await self._recover(error, recoveries)) is None:
                    recoveries += 1
                    continue
            await self._make_room(overflow, pressure := pressure + 1)

    async def _recover(self, error: ProviderError, recoveries: int) -> ContextOverflowError | None:
        """Rebuild without what the provider refused, or find that the request is too large, or else raise `error`."""
        if isinstance(error, ContextOverflowError):
            latest = (self.unsent or self.state.context.messages)[-1]
            if self.state.setup.transient or not (error.status == 413 or attached_bytes(latest)):
                return error  # else the latest message may be too many bytes by itself, which no summary would mend
        if recoveries >= RECOVERIES or not refusals.is_recoverable(error):
            raise error
        try:
            advice = await self._rebuild(Recover(self._ownership.profile, self._ownership.key.id, error, self.unsent))
        except ContextOverflowError as overflow:
            return overflow
        except (ProviderError, CompressionError) as failure:
            advice = f"the search for the cause failed too, so send it again: {failure}"
        if advice is None:
            return None
        error.args = (f"{error} ({advice})",) if advice else error.args
        raise error

    async def _make_room(self, overflow: ContextOverflowError, pressure: int) -> None:
        if self._fills_window():
            raise ContextOverflowError(f"{overflow} (send a smaller message)", status=overflow.status)
        if not self.sources.settings.compression.enabled or pressure > OVERFLOW_ATTEMPTS:
            raise ContextOverflowError(f"{overflow} ({_SHORTEN})", status=overflow.status)
        try:
            await self._rebuild(Compress(self._ownership.profile, self._ownership.key.id, "overflow", pressure))
        except CompressionError as failure:
            raise ContextOverflowError(f"{overflow} ({failure}; {_SHORTEN})", status=overflow.status) from failure

    async def withhold(self, first: int, past: int) -> None:
        """Take a committed turn that ended in a refusal out of the context."""
        if self.state.setup.transient:
            return
        try:
            turn = Withheld("content", first, past)
            await self._rebuild(Withhold(self._ownership.profile, self._ownership.key.id, turn))
        except (ProviderError, CompressionError) as failure:
            self._emit(Notice("model", f"{failure}; if later turns are refused too, call rewind()"))

    async def _compress_at_threshold(self) -> None:
        settings, now = self.sources.settings, self._peers.clock.now()
        tokens = self.state.tokens(sum(map(weigh, self.unsent)))
        attached = self.state.context.attached
        heavy = attached and attached + sum(map(attached_bytes, self.unsent)) >= COMPRESS_AT_BYTES
        if (
            not settings.compression.enabled
            or not (heavy or tokens >= settings.compress_at)
            or now < self._backoff.until
        ):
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
            await self.confirm()

    def _fills_window(self) -> bool:
        """Whether the new message alone is too large. No summary would help, so it must not cost the history."""
        return sum(map(weigh, self.unsent)) > self.sources.settings.window

    async def _refresh(self, trigger: Trigger) -> None:
        await self._rebuild(Refresh(self._ownership.profile, self._ownership.key.id, trigger))

    async def _rebuild(self, message: Request[Rebuilt] | Recover) -> str | None:
        """Yield to the compressor's `Rebuild`, as no request or call is open. If it sends none, return its advice."""
        mailbox = self._ownership.mailbox
        mailbox.tell(Yielded())
        try:
            rebuilt: Rebuilt | str = await self._peers.compressor.ask(cast("Request[Rebuilt | str]", message))
        finally:
            with anyio.CancelScope(shield=True):
                await mailbox.tell(Resume()).wait()
        if isinstance(rebuilt, str):
            return rebuilt
        await self.confirm()
        for notice in rebuilt.notices:
            self._emit(notice)
        self._emit(rebuilt)
        await self.compare()
        return None

    async def _request(self) -> Completion:
        state, settings, current = self.state, self.sources.settings, self.sources.texts
        context, told = state.context, state.context.told
        settings = with_overrides(settings, state.setup.sampling)
        if self.unsent and settings.context.on_drift == "notify":
            notes = drift.notes(context.snapshot.sources, current, told, self.sources.unreadable, self._emit)
            self.unsent = (*self.unsent[:-1], _with_notes(self.unsent[-1], notes))
            told = {**told, **{note.key: note.basis for note in notes}}
        prompt = context.prompt(*context.as_sent(self.unsent))
        exchange = self._exchange = TurnExchange(self._feed, self._streamed)
        last = self._last_use(state)
        if settings.prompt_caching.keep_alive != "off":
            self._ownership.mailbox.tell(Asking())
        payer = Payer(self._ownership.profile, self._ownership.key.id, state.lease, state.setup)
        try:
            completion = await self._peers.complete("turn", prompt, settings, payer, exchange, last)
        finally:
            known = tuple(name for name in self.stale if told.get(name) == current.get(name, ""))
            receipts = [
                receipt_of(each, "turn", prompt, context, last, self.stale, known) for each in exchange.attempts
            ]
            for receipt, attempt in zip(receipts, exchange.attempts, strict=True):
                self._record(receipt, attempt, prompt)
            if exchange.attempts and exchange.attempts[-1].error == CANCELLED and not exchange.attempts[-1].fallback:
                self.last = _after_cancel(exchange.attempts[-1], state)
            for failure in await self._peers.meter.count(payer, receipts, settings):
                self._emit(failure)
        for notice in completion.notices:
            self._emit(notice)
        attempt, usage = exchange.attempts[-1], exchange.attempts[-1].usage
        if attempt.fallback:  # the first model's next request extends the last one that it answered
            return completion
        weight = context.weight + sum(map(weigh, (*prompt.extra, completion.message)))
        self.last = LastRequest(attempt.at, context.frame.generation, usage.input_tokens, usage.output_tokens, weight)
        if completion.pings and not state.setup.root:  # nobody comes back to a delegate's session
            self._ownership.mailbox.tell(Answered(prompt, self.last, completion.pings))
        return completion

    def _record(self, receipt: Receipt, attempt: Attempt, prompt: Prompt) -> None:
        self.receipts.append(receipt)
        sent = sent_by(attempt, prompt)
        if self.stale:
            sent = replace(sent, stale=versions(self.stale, self.sources.texts))
        self._unlogged.append(LoggedRequest(receipt, sent))
        self._emit(event := RequestFinished(receipt))
        self._peers.observe(self._ownership.key, event)

    def partial_text(self) -> str:
        """What the model had written of a reply that is not committed."""
        return self._exchange.attempts[-1].text if self._exchange and self._exchange.attempts else ""

    def unlogged(self) -> list[LoggedRequest]:
        """The receipts for the next commit. That puts the unsent messages in history, so they need no second copy."""
        return [
            replace(request, sent=replace(sent, end=sent.end + len(sent.extra), extra=()))
            if (sent := request.sent).extra and sent.extra == self.unsent and sent.end is not None
            else request
            for request in self._unlogged
        ]

    def committed(self) -> None:
        self.unsent, self._exchange, self._unlogged = (), None, []

    async def log(self) -> None:
        """Store the receipts of a turn that leaves nothing in history, and note the cache entry that it may have."""
        if self.owns and self.last:
            change = Change(head=replace(self.state.head, last=self.last), requests=self._unlogged, ends_turn=True)
            if await self._ownership.try_commit(self.state, change):
                return
        if state := self.state if self.owns else self.began:
            await self._ownership.store(state.lease).log(state.lease, self._unlogged)


def _after_cancel(attempt: Attempt, state: State) -> LastRequest:
    """Describe a cancelled request. Its prefix is in the provider's cache all the same, though its size is unknown."""
    last, frame = state.head.last, state.context.frame
    if last and last.generation >= frame.prefix_since:
        return replace(last, at=attempt.at)
    return LastRequest(attempt.at, frame.generation, None, None, state.context.weight)


def _with_notes(message: StoredMessage, notes: list[Injection]) -> UserMessage:
    assert isinstance(message, UserMessage)
    return replace(message, injected=(*(item for item in message.injected if item.kind != "drift"), *notes))
