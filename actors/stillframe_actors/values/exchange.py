"""One question to the model as it unfolds, and the receipts that it leaves."""

from collections.abc import Callable
from typing import Literal, Protocol

from msgspec import Struct

from .caching import Diagnosis, LastRequest, diagnose
from .context import Context, Prompt
from .events import Notice
from .rates import Rates
from .receipts import Purpose, Receipt, Usage
from .snapshot import ModelSpec
from .transcript import AssistantMessage

CANCELLED = "cancelled"  # the error of an attempt whose asker gave up


class Completion(Struct, frozen=True):
    message: AssistantMessage
    stop: Literal["finished", "length", "refusal"]
    notices: tuple[Notice, ...] = ()
    rejection: str = ""  # if set, none of the message's calls may run, and this is the error that each one gets
    pings: int = 0  # the most keep-alive pings that should follow this request


class Fallback(Struct, frozen=True):
    """The model that an attempt went to instead of the session's own, and how that model's cache did."""

    model: ModelSpec
    diagnosis: Diagnosis


class Attempt(Struct):
    """One HTTP request. The provider client fills it in, and hands it over when it has ended."""

    at: float
    seconds: float = 0
    first_token_seconds: float | None = None
    usage: Usage = Usage()
    cost: float | None = None
    error: str | None = None
    simulated: bool = False
    resumed: AssistantMessage | None = None  # the paused reply that this request carried after the prompt
    text: str = ""  # of the reply, as far as it came
    fallback: Fallback | None = None
    accepted: bool = False  # the provider began to answer, so it bills the prompt
    estimated: bool = False
    rates: Rates | None = None


class Exchange(Protocol):
    """The asker's end of one question. It hears of each attempt, even after a failure or a cancel."""

    @property
    def streamed(self) -> bool:
        """Whether text is shown as it comes, so that a second attempt would show it twice."""

    @property
    def on_text(self) -> Callable[[str], None]: ...

    def on_reasoning(self, text: str) -> None: ...

    def on_start(self, again: bool) -> None:
        """An attempt begins. With `again`, it replaces the one before, whose text no longer counts."""

    def on_end(self, attempt: Attempt) -> None: ...


class SilentExchange:
    """Keeps the attempts of a question whose text nobody watches."""

    streamed = False

    def __init__(self) -> None:
        self.attempts: list[Attempt] = []

    def on_text(self, text: str) -> None:
        pass

    def on_reasoning(self, text: str) -> None:
        pass

    def on_start(self, again: bool) -> None:
        pass

    def on_end(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)


def receipt_of(
    attempt: Attempt,
    purpose: Purpose,
    prompt: Prompt,
    context: Context,
    last: LastRequest | None,
    stale: tuple[str, ...] = (),
    told: tuple[str, ...] = (),
) -> Receipt:
    """The receipt of an attempt that carried `prompt`, for a session with this context and this last request."""
    snapshot, fallback = context.snapshot, attempt.fallback
    diagnosis = Diagnosis("not_reported", None)
    if not attempt.error and not attempt.estimated:  # whose figures say nothing about the cache
        diagnosis = fallback.diagnosis if fallback else diagnose(attempt.usage, attempt.at, prompt, last)
    return Receipt(
        purpose=purpose,
        at=attempt.at,
        model=(fallback.model if fallback else prompt.context.snapshot.model).name,
        generation=context.frame.generation,
        snapshot=snapshot.digest,
        sources=snapshot.versions,
        stale=stale,
        told=told,
        usage=attempt.usage,
        cost=attempt.cost,
        first_token_seconds=attempt.first_token_seconds,
        seconds=attempt.seconds,
        cache=diagnosis.cache,
        reusable_tokens=diagnosis.reusable_tokens,
        miss_cause=diagnosis.cause,
        miss_detail=diagnosis.detail,
        error=attempt.error,
        simulated=attempt.simulated,
        fallback=bool(fallback),
        estimated=attempt.estimated,
        lost_cost=_lost_cost(attempt, diagnosis, last),
    )


def _lost_cost(attempt: Attempt, diagnosis: Diagnosis, last: LastRequest | None) -> float | None:
    if not attempt.rates or diagnosis.cause in (None, "first_request"):
        return None
    return attempt.rates.lost(attempt.usage, diagnosis.reusable_tokens or (last and last.input_tokens) or 0)
