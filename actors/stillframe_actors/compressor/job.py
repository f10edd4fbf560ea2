"""One request to the compressor: inspect the session, plan, summarise if need be, assemble, and send a `Rebuild`.

The session goes on meanwhile, and turns down a plan that no longer fits it. The job then plans again.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from msgspec.structs import replace

from ..kernel import Ref
from ..messages import (
    Assemble,
    Compress,
    Inspect,
    Rebuild,
    RecordMemory,
    Review,
    View,
)
from ..peers import Peers
from ..ports.hooks import CompressionStart
from ..ports.profile import Profile
from ..ports.store import SessionKey, Store
from ..reentry import Caller, enter_turn
from ..values import refusals
from ..values.context import Prompt, Trigger
from ..values.errors import CompressionError, ConfigError, ContextOverflowError, NothingToSummariseError, ProviderError
from ..values.events import Notice, Rebuilt
from ..values.exchange import CANCELLED, Completion
from ..values.rebuilds import forced_rebuild
from ..values.settings import Settings
from ..values.snapshot import Snapshot
from ..values.text import estimate_tokens
from ..values.transcript import Injection, StoredMessage, as_history, weigh
from ..values.withheld import Withheld
from .plan import Plan, plan
from .recovery import NEUTRAL, Recovery, Remedy
from .rewind import plan_rewind
from .summary import summarise

T = TypeVar("T")

PLANS = 20  # how often a job plans before it gives up
RECENT_REQUESTS = 32  # among which the last one of a turn is looked for

_CUT_OFF = Notice("compression", "the summary was cut off at the output limit (model.max_tokens)")


class Locks:
    """Jobs for one session take turns, or they would keep outdating each other's plans.

    A refresh does not wait for a summary: the summary still fits afterwards, and is used.
    """

    def __init__(self) -> None:
        self.compress = anyio.Lock(fast_acquire=True)
        self.refresh = anyio.Lock(fast_acquire=True)


class Job:
    def __init__(self, peers: Peers, profile: Profile, session_id: str, locks: Locks) -> None:
        self._peers, self._profile, self._session_id, self._locks = peers, profile, session_id, locks
        self._session: Ref = peers.session((profile, session_id))
        self._key = SessionKey(profile.key, session_id)
        self._began = peers.clock.now()
        self._notices: list[Notice] = []

    async def refresh(self, trigger: Trigger) -> Rebuilt:
        """Rebuild from the sources as they are now, and keep every message."""

        async def attempt(view: View) -> Rebuilt | None:
            frame = view.prompt.context.frame
            return await self._rebuild(view, frame.cut, frame.lead, trigger)

        async with self._locks.refresh:
            with suppress(ConfigError):  # an outdated view may name an agent that is gone
                if rebuilt := await attempt(await self._session.ask(Inspect(check=False))):
                    return rebuilt
            return await self._until_it_fits(attempt)

    async def rewind(self, turns: int) -> Rebuilt:
        """Drop the last turns, and restore the generation that was in force before them."""

        async def attempt(view: View) -> Rebuilt | None:
            if not (planned := await plan_rewind(self._store(view), self._key, view, turns)):
                return None
            (restore, snapshot), generation = planned, view.prompt.context.frame.generation
            cut, lead = restore.frame.cut, restore.frame.lead
            rebuild = Rebuild(view.lease, generation, snapshot, cut, lead, "rewind", self._began, restore)
            return await self._send(rebuild)

        async with self._locks.refresh:
            return await self._until_it_fits(attempt, between_turns=True)

    async def recover(self, error: ProviderError, unsent: tuple[StoredMessage, ...]) -> Rebuilt | str:
        """Rebuild without what the provider objects to, or return advice if that cannot help."""

        async def attempt(view: View) -> Rebuilt | str | None:
            recovery = await self._recovery(view, unsent)
            remedy = await recovery.after_error(error, await self._last_request_failed(view))
            return remedy if isinstance(remedy, str) else await self._apply(view, remedy, str(error))

        async with self._locks.refresh:
            return await self._until_it_fits(attempt)

    async def withhold(self, turn: Withheld) -> Rebuilt:
        """Rebuild without a refused turn. After two in a row the cause may be earlier, so history is searched too."""

        async def attempt(view: View) -> Rebuilt | None:
            context = view.prompt.context
            change = "the turn left the context, though not history()"
            remedy = Remedy(context.snapshot, context.frame.lead, (turn,), change)
            rebuilt = await self._apply(view, remedy, "the reply was a refusal")
            if not rebuilt or all(earlier.past != turn.first for earlier in context.frame.withheld):
                return rebuilt
            view = await self._session.ask(Inspect())
            found = await (await self._recovery(view, ())).after_refusals()
            return (found and await self._apply(view, found, "the model refuses whatever it is asked")) or rebuilt

        async with self._locks.refresh:
            return await self._until_it_fits(attempt)

    async def _until_it_fits(self, attempt: Callable[[View], Awaitable[T | None]], between_turns: bool = False) -> T:
        """Repeat an attempt, each time on a fresh view, until it gives something other than None."""
        for _ in range(PLANS):
            if (outcome := await attempt(await self._session.ask(Inspect(between_turns=between_turns)))) is not None:
                return outcome
        raise CompressionError("the session kept changing while it was being rebuilt")

    def _store(self, view: View) -> Store:
        return self._peers.stores.choose(view.lease.durable)

    async def _recovery(self, view: View, unsent: tuple[StoredMessage, ...]) -> Recovery:
        peers, profile = self._peers, self._profile
        settings = await self._probe_settings(view)

        async def ask(prompt: Prompt) -> Completion:
            return await peers.ask_aside("probe", prompt, view, settings, profile, self._session_id)

        async def assemble(without: tuple[str, ...]) -> Snapshot:
            message = Assemble(view.setup, view.prompt.context.snapshot, without=without)
            return (await peers.assembler(profile).ask(message))[0]

        return Recovery(view, unsent, ask, assemble)

    async def _probe_settings(self, view: View) -> Settings:
        """The live settings. A probe carries the frozen prompt, so it is held to the same rules as a turn."""
        settings = (await self._profile.settings()).for_agent(view.setup.agent)
        if forced_rebuild(view.prompt.context, settings):
            raise CompressionError("the settings changed while the session was being rebuilt")
        return settings

    async def _last_request_failed(self, view: View) -> bool:
        """Whether the turn before this one ended in a provider's error, in any process."""
        page = await self._store(view).requests(self._key, -RECENT_REQUESTS, RECENT_REQUESTS)
        errors = [each.receipt.error for each in (page.items if page else ()) if each.receipt.purpose == "turn"]
        return bool(errors) and errors[-1] not in (None, CANCELLED)

    async def _apply(self, view: View, remedy: Remedy, why: str) -> Rebuilt | None:
        frame = view.prompt.context.frame
        rebuild = Rebuild(view.lease, frame.generation, remedy.snapshot, frame.cut, remedy.lead, "refused", self._began)
        if not (rebuilt := await self._send(replace(rebuild, withheld=remedy.withheld))):
            return None
        self._notices.append(Notice("model", f"{why}; {remedy.change}"))
        return replace(rebuilt, notices=tuple(self._notices))

    async def compress(self, request: Compress) -> Rebuilt:
        """Summarise what can be, and rebuild.

        A turn recovers from a refused summary at its own next request. `compress()` has none, so it does so here.
        """
        try:
            return await self._compress(request)
        except CompressionError as failure:
            error = failure.__cause__
            if request.trigger != "compress" or not isinstance(error, ProviderError):
                raise
            if isinstance(error, ContextOverflowError) or not refusals.is_recoverable(error):
                raise
            try:
                if isinstance(await self.recover(error, (NEUTRAL,)), str):
                    raise failure
            except ContextOverflowError:
                request = replace(request, pressure=1)
            except ProviderError:
                raise failure from error
        return await self._compress(request)

    async def _compress(self, request: Compress) -> Rebuilt:
        async with self._locks.compress:
            settings = await self._profile.settings()
            view = await self._session.ask(Inspect(settings.persist))
            settings = settings.for_agent(view.setup.agent)
            if trigger := forced_rebuild(view.prompt.context, settings):
                await self.refresh(trigger)
                view = await self._session.ask(Inspect())
            summarised_from: object = None
            for _ in range(PLANS):
                frame = view.prompt.context.frame
                basis = view.lease.row, frame.cut, frame.rewound, frame.forgotten
                if summarised_from != basis:  # else only a refresh came between
                    summarised_from = basis
                    cut, lead = await self._summarise(view, settings, request)
                if rebuilt := await self._rebuild(view, cut, lead, request.trigger):
                    return rebuilt
                view = await self._session.ask(Inspect())
        raise CompressionError("the session kept changing while it was being compressed")

    async def _summarise(self, view: View, settings: Settings, request: Compress) -> tuple[int, tuple[Injection, ...]]:
        frame, automatic = view.prompt.context.frame, request.trigger != "compress"
        planned = plan(view, settings, request)
        if not planned.worthwhile:
            if automatic:
                raise NothingToSummariseError("the context is large, but too little of it can be summarised yet")
            return frame.cut, frame.lead
        await self._announce(view, planned, settings, request)
        review = await self._session.post(Review(view))
        lead = (await self._ask_for_summary(view, planned, settings, bool(request.pressure)), *planned.carried)
        before = sum(estimate_tokens(item.text) for item in frame.lead) + sum(map(weigh, planned.leaving))
        if automatic and sum(estimate_tokens(item.text) for item in lead) >= before:
            raise CompressionError("the summary was no shorter than what it would replace")
        if not automatic:  # no reply is waiting, so what the review saves can go into this very snapshot
            with anyio.move_on_after(settings.compression.timeout):
                await review.wait()
        self._notices += planned.notices
        return planned.cut, lead

    async def _announce(self, view: View, planned: Plan, settings: Settings, request: Compress) -> None:
        caller = Caller(self._profile, self._session_id)
        enter_turn(caller, ())
        for hook in self._peers.hooks["before_compression"]:
            start = CompressionStart(
                session_id=view.setup.host_id(self._session_id),
                profile=self._profile.name,
                trigger=request.trigger,
                messages=list(as_history(planned.leaving)),
            )
            if isinstance(failure := await hook.call(start, object, settings.agent.hook_timeout), Notice):
                self._notices.append(failure)
        caller.waiting = False

    async def _ask_for_summary(self, view: View, planned: Plan, settings: Settings, overflowed: bool) -> Injection:
        peers, profile = self._peers, self._profile

        async def ask(prompt: Prompt) -> Completion:
            try:
                with anyio.fail_after(settings.compression.timeout):
                    answer = await peers.ask_aside("summary", prompt, view, settings, profile, self._session_id)
            except ProviderError as error:
                if overflowed and refusals.is_invalid(error):  # however the provider words it
                    raise ContextOverflowError(str(error), status=error.status) from error
                raise
            if answer.stop == "length" and _CUT_OFF not in self._notices:
                self._notices.append(_CUT_OFF)
            return answer

        try:
            return await summarise(ask, view, planned.leaving, settings.window, planned.room)
        except ProviderError as error:
            raise CompressionError(f"the summary request failed: {error}") from error
        except TimeoutError:
            raise CompressionError(f"the summary timed out after {settings.compression.timeout:g} s") from None

    async def _rebuild(self, view: View, cut: int, lead: tuple[Injection, ...], trigger: Trigger) -> Rebuilt | None:
        """Assemble a snapshot and send it. This comes last, so that it has every write made while the summary ran."""
        context, assembler = view.prompt.context, self._peers.assembler(self._profile)
        snapshot, sources = await assembler.ask(message := Assemble(view.setup, context.snapshot, sent=False))
        old, new = context.snapshot.model, snapshot.model
        if old.without and trigger != "refresh" and (old.name, old.endpoint) == (new.name, new.endpoint):
            snapshot, sources = await assembler.ask(replace(message, without=old.without))
        rebuild = Rebuild(view.lease, context.frame.generation, snapshot, cut, lead, trigger, self._began)
        recorded = await assembler.post(RecordMemory(sources))  # beside the commit, rather than before it
        rebuilt = await self._send(rebuild)
        await recorded.wait()
        return rebuilt and replace(rebuilt, notices=(*self._notices, *sources.notices))

    async def _send(self, rebuild: Rebuild) -> Rebuilt | None:
        if rebuilt := await self._session.ask(rebuild):
            self._peers.observe(self._key, rebuilt)
        return rebuilt
