"""Passing one request to the next of `model.fallbacks` when a model is unavailable.

A fallback is sent the session's own prompt under its own model settings. The session's snapshot stays as it is, so
nothing is rebuilt, and the next request to the first model extends the last one that it answered.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from .kernel import Ref
from .messages import Complete
from .ports.clock import Clock
from .ports.transport import Endpoint
from .values import refusals
from .values.caching import LastRequest, diagnose
from .values.context import Lineage, Prompt
from .values.errors import ProviderError
from .values.events import Notice
from .values.exchange import Attempt, Completion, Fallback
from .values.sampling import Sampling
from .values.settings import Settings
from .values.snapshot import ModelSpec

DOWN_SECONDS = 30
LONGEST_DOWN_SECONDS = 900  # whatever wait the provider asks for
REMEMBERED_OUTAGES = 10_000

_PURPOSES = ("turn", "summary", "review")  # any other request is about one particular model


@dataclass(slots=True)
class _Branch:
    """What is kept of one session's requests to one fallback."""

    lineage: Lineage = field(default_factory=Lineage)  # each model has its own encoding of the messages
    last: LastRequest | None = None


@dataclass(slots=True)
class _Candidate:
    request: Complete
    branch: _Branch | None = None  # None for the session's own model

    @property
    def model(self) -> ModelSpec:
        return self.request.prompt.context.snapshot.model

    @property
    def key(self) -> object:
        """Includes the credentials, so that one profile's spent quota does not turn others away from the model."""
        live = self.request.settings.model
        return Endpoint.of(live), self.model.name, live.api_key, tuple(live.extra_headers.items())


class _Relay:
    """Passes a model's attempts to the asker, with a fallback's marked as such."""

    def __init__(self, candidate: _Candidate, takes_over: bool) -> None:
        self._candidate, self._exchange, self._takes_over = candidate, candidate.request.exchange, takes_over
        self.streamed, self.on_text = self._exchange.streamed, self._exchange.on_text
        self.binding = False  # the reader has some of this model's reply, so no other can give one

    def on_reasoning(self, text: str) -> None:
        self.binding |= self.streamed
        self._exchange.on_reasoning(text)

    def on_start(self, again: bool) -> None:
        self._exchange.on_start(again or self._takes_over)
        self._takes_over = False

    def on_end(self, attempt: Attempt) -> None:
        self.binding |= self.streamed and bool(attempt.text)
        if branch := self._candidate.branch:
            request, usage = self._candidate.request, attempt.usage
            attempt.fallback = Fallback(self._candidate.model, diagnose(usage, attempt.at, request.prompt, branch.last))
            if request.purpose == "turn" and not attempt.error:
                generation = request.prompt.context.frame.generation
                branch.last = LastRequest(attempt.at, generation, usage.input_tokens, usage.output_tokens, 0)
        self._exchange.on_end(attempt)


class Router:
    """Sends each request to the first model that can answer it, and remembers which are down."""

    def __init__(self) -> None:
        self._down_until: dict[object, float] = {}
        self._branches: WeakKeyDictionary[Lineage, dict[ModelSpec, _Branch]] = WeakKeyDictionary()

    async def complete(self, request: Complete, provider: Callable[[Endpoint], Ref], clock: Clock) -> Completion:
        """If no model answers, the first model's error is raised, since only that one says anything of the session."""
        if not request.settings.model.fallbacks or request.purpose not in _PURPOSES:
            return await provider(Endpoint.of(request.settings.model)).ask(request)
        first = _Candidate(request)
        waiting = [first, *(self._fallback(request, settings) for settings in request.settings.fallbacks)]
        failures: list[tuple[_Candidate, ProviderError]] = []
        while waiting:
            candidate = self._take_next(waiting, clock.now())
            relay = _Relay(candidate, takes_over=bool(failures))
            asked = replace(candidate.request, exchange=relay, last_resort=not waiting)
            try:
                completion: Completion = await provider(Endpoint.of(asked.settings.model)).ask(asked)
            except ProviderError as error:
                if unavailable := not refusals.is_invalid(error):
                    self._mark_down(candidate, error, clock.now())
                if relay.binding or (candidate is first and not unavailable):
                    raise
                failures.append((candidate, error))
                continue
            self._down_until.pop(candidate.key, None)
            if candidate is first:
                return completion
            return replace(completion, notices=(_notice(first, candidate, failures), *completion.notices))
        raise _first_models_error(first, failures)

    def _fallback(self, request: Complete, settings: Settings) -> _Candidate:
        context, model = request.prompt.context, settings.model_spec
        snapshot, key = context.snapshot, f"fallback {model.listing}"
        if key not in snapshot.wire:
            snapshot.wire[key] = context.snapshot.for_model(model)
        branch = self._branches.setdefault(context.lineage, {}).setdefault(model, _Branch())
        context = replace(context, snapshot=snapshot.wire[key], lineage=branch.lineage)
        prompt = Prompt(context, request.prompt.length, request.prompt.extra)
        return _Candidate(replace(request, prompt=prompt, settings=settings, last=branch.last), branch)

    def _take_next(self, waiting: list[_Candidate], now: float) -> _Candidate:
        """Remove and return the first model that is not known to be down, or else the first."""
        index = next((i for i, each in enumerate(waiting) if self._down_until.get(each.key, now) <= now), 0)
        candidate = waiting.pop(index)
        if candidate.key in self._down_until:  # this request finds out whether it is back, while others pass it over
            self._down_until[candidate.key] = max(self._down_until[candidate.key], now + DOWN_SECONDS)
        return candidate

    def _mark_down(self, candidate: _Candidate, error: ProviderError, now: float) -> None:
        if len(self._down_until) >= REMEMBERED_OUTAGES:
            del self._down_until[next(iter(self._down_until))]
        self._down_until[candidate.key] = now + min(max(error.retry_after or 0, DOWN_SECONDS), LONGEST_DOWN_SECONDS)


def with_overrides(settings: Settings, sampling: Sampling) -> Settings:
    """Give the fallbacks the limit and the temperature that a client of the server asked for."""
    if not sampling or not settings.model.fallbacks:
        return settings
    asked = dict(sampling)
    fallbacks = tuple(
        replace(
            model,
            max_tokens=int(asked.get("max_tokens", 0)) or model.max_tokens,
            temperature=asked.get("temperature", model.temperature),
        )
        for model in settings.model.fallbacks
    )
    return replace(settings, model=replace(settings.model, fallbacks=fallbacks))


def _notice(first: _Candidate, answered: _Candidate, failures: list[tuple[_Candidate, ProviderError]]) -> Notice:
    why = next((f"failed: {error}" for failed, error in failures if failed is first), "was down a moment ago")
    return Notice("model", f"the fallback {answered.model.name} answered, since {first.model.name} {why}")


def _first_models_error(first: _Candidate, failures: list[tuple[_Candidate, ProviderError]]) -> ProviderError:
    error = next(error for failed, error in failures if failed is first)
    others = (f"the fallback {failed.model.name} failed too: {why}" for failed, why in failures if failed is not first)
    error.args = ("; ".join((str(error), *others)),)
    return error
