"""Replaying recorded sessions under other settings. It is arithmetic: no request is sent and no tool runs.

Every request keeps its time, its messages and its output. The drift policy decides which snapshot it carries and which
notes, and a model of the provider's cache decides what it reads. A first pass replays the sessions as they ran, and
notes where the provider read more or less than the model. A later pass applies that difference to a request that meets
the cache in the same way, so evictions and rounding carry over. So does a bill that departs from the model's prices.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from stillframe_actors.values.drift import REMINDER_CHARS
from stillframe_actors.values.rates import Price
from stillframe_actors.values.receipts import MissCause, Receipt, Usage
from stillframe_actors.values.settings import Settings
from stillframe_actors.values.snapshot import MODEL, POLICY, SKILLS, SOUL, TOOLS, ModelSpec, is_memory
from stillframe_actors.values.versions import Version

from .pricing import PingQueue, Tariff
from .recording import Recording, Sources, Step
from .results import Run
from .scenario import Choice
from .tally import Tally

# For notes that were never written: the words around a change, and a changed line.
HEADING_TOKENS, LINE_TOKENS = 15, 10

CLAUDE_WRITES = {"5m": 1.25, "1h": 2}  # what a written token costs, against an uncached one


class _Point(NamedTuple):
    """A prefix that the cache may hold."""

    key: int
    tokens: int


class _Meeting(NamedTuple):
    """How a request met the cache."""

    depth: int  # the place of the longest prefix that was held, among those looked for
    cause: MissCause | None


@dataclass
class _Context:
    """What a session's prompt holds beside its messages, under the policy that is being played."""

    sources: Sources
    built: float
    told: Sources = field(default_factory=dict)
    notes: int = 0
    reasoning: int = 0


@dataclass
class _Session:
    contexts: dict[int, _Context] = field(default_factory=dict)  # by era
    latest: list[_Point] = field(default_factory=list)  # the prefixes of its latest turn request
    renewed: float = 0  # when that request or a ping last started


class Replayer:
    def __init__(self, recording: Recording, recorded: Choice, priced: Mapping[str, Settings]) -> None:
        """`priced` has, by model name, the settings that give it a `model.price`."""
        self._steps, self._priced = recording.steps, priced
        self._tariffs: dict[tuple[ModelSpec, int], Tariff] = {}
        self.differences: dict[int, tuple[_Meeting, int]] = {}  # by step: the tokens read beyond the model's figure
        self.as_recorded = _Pass(self, recorded, as_recorded=True).run(self._steps)

    def run(self, choice: Choice) -> Run:
        return _Pass(self, choice, as_recorded=False).run(self._steps)

    def tariff(self, model: ModelSpec, at: float) -> Tariff:
        """The model's prices on the day of that time."""
        if (key := (model, _day(at))) not in self._tariffs:
            self._tariffs[key] = Tariff(model, at, self._price(model))
        return self._tariffs[key]

    def _price(self, model: ModelSpec) -> Price | None:
        """Find a model's configured price. A configured price is for the configured TTL."""
        settings = self._priced.get(model.name)
        if not settings or not (price := settings.model.price):
            return None
        if not model.claude or price.cache_write is None:
            return price
        dearer = CLAUDE_WRITES[model.cache_ttl] / CLAUDE_WRITES[settings.prompt_caching.cache_ttl]
        return replace(price, cache_write=price.cache_write * dearer)

    def markup(self, step: Step) -> float:
        """What a request was billed for each dollar of its model's prices, as under a discount or a gateway's fee."""
        receipt = step.receipt
        expected = self.tariff(step.frozen.model, receipt.at).price(receipt.usage)
        return receipt.cost / expected if expected and receipt.cost is not None else 1


class _Pass:
    def __init__(self, replayer: Replayer, choice: Choice, as_recorded: bool) -> None:
        self._replayer, self._choice, self._as_recorded = replayer, choice, as_recorded
        self._cache: dict[int, tuple[float, int]] = {}  # when each prefix expires, and its tokens
        self._sessions: dict[int, _Session] = {}
        self._pings: PingQueue[tuple[_Session, Tariff, float, Receipt]] = PingQueue()

    def run(self, steps: list[Step]) -> Run:
        """Replay every session. Pings end where the recording does."""
        tally = Tally(self._choice, sum(step.opens_turn and step.answered for step in steps))
        tally.start, tally.seconds = steps[0].receipt.at, steps[-1].receipt.at - steps[0].receipt.at
        for number, step in enumerate(steps):
            for at, idle in self._pings.before(step.receipt.at):
                tally.request(self._ping(at, *idle))
            if step.receipt.purpose == "keep_alive" and not self._as_recorded:
                continue
            receipt = self._request(number, step) if step.replayable else step.receipt
            tally.request(receipt)
            if step.opens_turn and step.answered:
                tally.count_turn(receipt)
        return tally.result()

    def _ping(self, at: float, session: _Session, tariff: Tariff, markup: float, last: Receipt) -> Receipt:
        tokens, session.renewed = session.latest[-1].tokens, at
        self._store(session.latest, at, tariff)
        usage = tariff.usage(tokens, tokens)
        return replace(
            last, purpose="keep_alive", at=at, usage=usage, cost=_cost(tariff, markup, usage), miss_cause=None
        )

    def _request(self, number: int, step: Step) -> Receipt:
        recorded, model = step.receipt, step.frozen.model
        if model.claude and not self._as_recorded:
            model = replace(model, cache_ttl=self._choice.cache_ttl)
        tariff, markup = self._replayer.tariff(model, recorded.at), self._replayer.markup(step)
        session = self._sessions.setdefault(step.session, _Session())
        context = self._context(step, session, tariff)
        points = _points(step, context)
        tokens, reusable = points[-1].tokens, _reusable(session, points)
        read, meeting = self._read(step, session, points, tariff)
        self._store(points, recorded.at, tariff)

        if self._as_recorded:
            self._replayer.differences[number] = meeting, (recorded.usage.cache_read_tokens or 0) - read
        cause, (as_it_was, difference) = meeting.cause, self._replayer.differences[number]
        if meeting == as_it_was:
            read, cause = min(max(read + difference, 0), tokens), recorded.miss_cause
        output, cached = recorded.usage.output_tokens or 0, _is_cached(recorded, tariff)
        usage = tariff.usage(tokens, read, output) if cached else replace(recorded.usage, input_tokens=tokens)
        stale = tuple(_changed(context.sources, step.current))
        receipt = replace(
            recorded,
            usage=usage,
            cost=_cost(tariff, markup, usage),
            reusable_tokens=reusable,
            miss_cause=cause if cached else recorded.miss_cause,
        )
        if not self._as_recorded:
            told = tuple(name for name in stale if context.told.get(name) == step.current.get(name, Version()))
            receipt = replace(receipt, stale=stale, told=told)

        if recorded.purpose == "turn":
            session.latest = points
            context.reasoning += step.new_reasoning
            pinged = cached and not self._as_recorded and not step.delegated
            pings = tariff.pings(self._choice.keep_alive, tokens) if pinged else 0
            self._pings.plan(step.session, (session, tariff, markup, receipt), recorded.at, pings, tariff.lifetime)
        elif recorded.purpose == "summary":
            self._pings.cancel(step.session)
        if recorded.purpose in ("turn", "keep_alive"):
            session.renewed = recorded.at
        return receipt

    def _context(self, step: Step, session: _Session, tariff: Tariff) -> _Context:
        """Apply the drift policy, as the session does when a turn opens."""
        if self._as_recorded:
            return _Context(step.frozen.sources, step.frame.at, {}, step.notes, step.reasoning)
        context = session.contexts.setdefault(step.era, _Context(step.frozen.sources, step.frame.at))
        policy, at = self._choice.on_drift, step.receipt.at
        if not step.opens_turn:
            return context
        if policy == "notify":
            changed = _changed(context.sources | context.told, step.current)
            untold = [name for name in changed if name not in (TOOLS, MODEL)]
            context.notes += step.new_notes or round(_estimate_notes(context, step.current, untold) * step.scale)
            context.told |= {name: step.current.get(name, Version()) for name in untold}
        due = policy == "rebuild" or (policy == "rebuild_when_cold" and at - session.renewed > tariff.lifetime)
        if due and _changed(context.sources, step.current):
            context = session.contexts[step.era] = _Context(step.current, at)
        return context

    def _read(self, step: Step, session: _Session, points: list[_Point], tariff: Tariff) -> tuple[int, _Meeting]:
        """Find the longest prefix that the cache holds, and say why it is not the session's last prompt."""
        *tiers, whole = points
        wanted = [*(hash((tiers[-1].key, key)) for key in step.conversations), *(tier.key for tier in reversed(tiers))]
        held = (place for place, key in enumerate(wanted) if self._cache.get(key, (0, 0))[0] >= step.receipt.at)
        depth = next(held, len(wanted))
        read = min(self._cache[wanted[depth]][1], whole.tokens) if depth < len(wanted) else 0
        if read:
            self._store([_Point(wanted[depth], read)], step.receipt.at, tariff)
        reusable = _reusable(session, points)
        cause: MissCause | None = None
        if not read and (reusable or whole.tokens) < tariff.minimum:
            cause = "below_minimum"
        elif depth >= len(step.conversations):
            cause = "ttl_expired" if reusable else "rebuild" if session.latest else "first_request"
        return read, _Meeting(depth, cause)

    def _store(self, points: list[_Point], at: float, tariff: Tariff) -> None:
        for key, tokens in points:
            if tokens >= tariff.minimum:
                expiry, known = self._cache.get(key, (0, tokens))
                self._cache[key] = max(expiry, at + tariff.lifetime), known


def _cost(tariff: Tariff, markup: float, usage: Usage) -> float | None:
    return None if (cost := tariff.price(usage)) is None else cost * markup


def _points(step: Step, context: _Context) -> list[_Point]:
    """The ends of the three tiers and of the whole prompt, with this context in place of the recorded one."""
    frozen = step.frozen
    members: tuple[list[object], ...] = ([frozen.model.name, frozen.model.endpoint], [], [_day(context.built)])
    growth = [0, 0, 0]
    for name in sorted({*frozen.sources, *context.sources} - {MODEL}):
        if (version := context.sources.get(name, Version())).digest:
            members[_tier(name)].append((name, version.digest))
        growth[_tier(name)] += _growth(frozen.sources, context.sources, name)
    points, key, tokens = [], 0, 0
    for tier, size, grown in zip(members, frozen.tiers, growth, strict=True):
        key, tokens = hash((key, *tier)), tokens + round((size + grown) * step.scale)
        points.append(_Point(key, tokens))
    added = round(sum(growth) * step.scale) + context.notes - step.notes + context.reasoning - step.reasoning
    whole = max((step.receipt.usage.input_tokens or 0) + added, 1)
    return [*points, _Point(hash((key, step.conversations[0])), whole)]


def _estimate_notes(context: _Context, current: Sources, untold: list[str]) -> int:
    """The tokens that `notify` would add to a message: a note of each new change, and a reminder of earlier ones."""
    known = context.sources | context.told
    notes = sum(HEADING_TOKENS + max(abs(_growth(known, current, name)), 2 * LINE_TOKENS) for name in untold)
    reminded = [name for name in context.told if is_memory(name) and name not in untold]
    reminder = sum(HEADING_TOKENS + max(_growth(context.sources, current, name), LINE_TOKENS) for name in reminded)
    return notes + min(reminder, REMINDER_CHARS // 4)


def _reusable(session: _Session, points: list[_Point]) -> int | None:
    """The size of the session's last prompt, if it had the same snapshot."""
    return session.latest[-1].tokens if session.latest and session.latest[-2].key == points[-2].key else None


def _is_cached(receipt: Receipt, tariff: Tariff) -> bool:
    """Whether the provider had a cache for this request. A gateway may drop the markers that Claude needs."""
    usage = receipt.usage
    unmarked = tariff.model.claude and not usage.cache_read_tokens and not usage.cache_write_tokens
    return usage.cache_read_tokens is not None and not unmarked


def _tier(source: str) -> int:
    if source in (TOOLS, SOUL, POLICY, SKILLS):
        return 0
    return 2 if is_memory(source) else 1


def _changed(old: Sources, new: Sources) -> list[str]:
    return [name for name in old | new if old.get(name, Version()).digest != new.get(name, Version()).digest]


def _growth(old: Sources, new: Sources, name: str) -> int:
    return new.get(name, Version()).tokens - old.get(name, Version()).tokens


def _day(at: float) -> int:
    return int(at // 86_400)
