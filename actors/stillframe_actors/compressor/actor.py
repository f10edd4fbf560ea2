"""The compressor actor. Each request is a child task: inspect, plan, summarise, assemble, `Rebuild`."""

from typing import Any, assert_never
from weakref import WeakValueDictionary

import anyio
from msgspec.structs import replace

from ..kernel import Actor, Promise, Ref
from ..messages import Assemble, Compress, CompressorMessage, Inspect, Rebuild, Refresh, Review, Rewind, View
from ..peers import Peers, forced_rebuild
from ..ports.hooks import CompressionStart
from ..ports.profile import Profile
from ..ports.store import SessionKey
from ..reentry import Caller, enter_turn
from ..values.context import Prompt, Trigger
from ..values.errors import CompressionError, NothingToSummariseError, ProviderError
from ..values.events import Notice, Rebuilt
from ..values.exchange import Completion
from ..values.settings import Settings
from ..values.text import estimate_tokens
from ..values.transcript import Injection, as_history, weigh
from .plan import Plan, plan
from .rewind import plan_rewind
from .summary import summarise

PLANS = 20

_CUT_OFF = Notice("compression", "the summary was cut off at the output limit (model.max_tokens)")


class _Locks:
    """Jobs for one session take turns, or they would keep outdating each other's plans.

    A refresh does not wait for a summary: the summary still fits afterwards, and is used.
    """

    def __init__(self) -> None:
        self.compress = anyio.Lock(fast_acquire=True)
        self.refresh = anyio.Lock(fast_acquire=True)


class CompressorActor(Actor[CompressorMessage]):
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._locks: WeakValueDictionary[tuple[Profile, str], _Locks] = WeakValueDictionary()

    def receive(self, message: CompressorMessage, reply: Promise[Any]) -> None:
        locks = self._locks.setdefault((message.profile, message.session_id), _Locks())
        job = _Job(self._peers, message.profile, message.session_id, locks)
        match message:
            case Refresh():
                self.spawn(reply, job.refresh, message.trigger)
            case Compress():
                self.spawn(reply, job.compress, message)
            case Rewind():
                self.spawn(reply, job.rewind, message.turns)
            case _:
                assert_never(message)


class _Job:
    def __init__(self, peers: Peers, profile: Profile, session_id: str, locks: _Locks) -> None:
        self._peers, self._profile, self._session_id, self._locks = peers, profile, session_id, locks
        self._session: Ref = peers.session((profile, session_id))
        self._began = peers.clock.now()
        self._notices: list[Notice] = []

    async def refresh(self, trigger: Trigger) -> Rebuilt:
        async with self._locks.refresh:
            for _ in range(PLANS):
                view = await self._session.ask(Inspect())
                frame = view.prompt.context.frame
                if rebuilt := await self._rebuild(view, frame.cut, frame.lead, trigger):
                    return rebuilt
        raise CompressionError("the session kept changing while it was being rebuilt")

    async def compress(self, request: Compress) -> Rebuilt:
        async with self._locks.compress:
            settings = await self._profile.settings()
            view = await self._session.ask(Inspect(settings.persist))
            if trigger := forced_rebuild(view.prompt.context, settings):
                await self.refresh(trigger)
                view = await self._session.ask(Inspect())
            summarised_from: object = None
            for _ in range(PLANS):
                frame = view.prompt.context.frame
                if summarised_from != (view.lease.row, frame.cut, frame.rewound):  # else only a refresh came between
                    summarised_from = view.lease.row, frame.cut, frame.rewound
                    cut, lead = await self._summarise(view, settings, request)
                if rebuilt := await self._rebuild(view, cut, lead, request.trigger):
                    return rebuilt
                view = await self._session.ask(Inspect())
        raise CompressionError("the session kept changing while it was being compressed")

    async def rewind(self, turns: int) -> Rebuilt:
        key = SessionKey(self._profile.key, self._session_id)
        async with self._locks.refresh:
            for _ in range(PLANS):
                view = await self._session.ask(Inspect(between_turns=True))
                if planned := await plan_rewind(self._peers.stores.choose(view.lease.durable), key, view, turns):
                    (restore, snapshot), generation = planned, view.prompt.context.frame.generation
                    cut, lead = restore.frame.cut, restore.frame.lead
                    rebuild = Rebuild(view.lease, generation, snapshot, cut, lead, "rewind", self._began, restore)
                    if rebuilt := await self._send(rebuild):
                        return rebuilt
        raise CompressionError("the session kept changing while it was being rewound")

    async def _summarise(self, view: View, settings: Settings, request: Compress) -> tuple[int, tuple[Injection, ...]]:
        frame, automatic = view.prompt.context.frame, request.trigger != "compress"
        planned = plan(view, settings, request)
        if not planned.worthwhile:
            if automatic:
                raise NothingToSummariseError("the context is large, but too little of it can be summarised yet")
            return frame.cut, frame.lead
        await self._announce(planned, settings, request)
        review = await self._session.post(Review(view))
        lead = (await self._ask_for_summary(view, planned, settings), *planned.carried)
        before = sum(estimate_tokens(item.text) for item in frame.lead) + sum(map(weigh, planned.leaving))
        if automatic and sum(estimate_tokens(item.text) for item in lead) >= before:
            raise CompressionError("the summary was no shorter than what it would replace")
        if not automatic:  # no reply is waiting, so what the review saves can go into this very snapshot
            with anyio.move_on_after(settings.compression.timeout):
                await review.wait()
        self._notices += planned.notices
        return planned.cut, lead

    async def _announce(self, planned: Plan, settings: Settings, request: Compress) -> None:
        caller = Caller(self._profile, self._session_id)
        enter_turn(caller, ())
        for hook in self._peers.hooks["before_compression"]:
            start = CompressionStart(
                session_id=self._session_id,
                profile=self._profile.name,
                trigger=request.trigger,
                messages=list(as_history(planned.leaving)),
            )
            if isinstance(failure := await hook.call(start, object, settings.agent.hook_timeout), Notice):
                self._notices.append(failure)
        caller.waiting = False

    async def _ask_for_summary(self, view: View, planned: Plan, settings: Settings) -> Injection:
        async def ask(prompt: Prompt) -> Completion:
            with anyio.fail_after(settings.compression.timeout):
                answer = await self._peers.ask_aside("summary", prompt, view, settings, self._profile, self._session_id)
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
        """Assemble last, so that the snapshot has every write that was made while the summary ran."""
        context = view.prompt.context
        snapshot, sources = await self._peers.assembler(self._profile).ask(Assemble(view.setup, context.snapshot))
        rebuild = Rebuild(view.lease, context.frame.generation, snapshot, cut, lead, trigger, self._began)
        rebuilt = await self._send(rebuild)
        return rebuilt and replace(rebuilt, notices=(*self._notices, *sources.notices))

    async def _send(self, rebuild: Rebuild) -> Rebuilt | None:
        if rebuilt := await self._session.ask(rebuild):
            self._peers.observe(SessionKey(self._profile.key, self._session_id), rebuilt)
        return rebuilt
