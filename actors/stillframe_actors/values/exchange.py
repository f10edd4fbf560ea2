"""One question to the model as it unfolds, and the receipts that it leaves."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from .caching import Diagnosis, LastRequest, diagnose
from .context import Context, Prompt
from .events import Event, Notice
from .receipts import Purpose, Receipt, Usage
from .transcript import AssistantMessage


class Completion(Struct, frozen=True):
    message: AssistantMessage
    stop: Literal["finished", "length", "refusal"]
    notices: tuple[Notice, ...] = ()
    rejection: str = ""  # if set, none of the message's calls may run, and this is the error that each one gets


class Attempt(Struct):
    """One HTTP request. The provider client fills it in as it goes."""

    at: float
    seconds: float = 0
    first_token_seconds: float | None = None
    usage: Usage = Usage()
    cost: float | None = None
    error: str | None = None
    simulated: bool = False
    resumed: AssistantMessage | None = None  # the paused reply that this request carried after the prompt


class Exchange:
    """Written by the provider client, read by the asker. It still tells what happened after a failure or a cancel."""

    __slots__ = ("attempts", "emit", "prompt", "purpose", "text")

    prompt: Prompt  # what the attempts carried

    def __init__(self, purpose: Purpose, emit: Callable[[Event], None] | None = None) -> None:
        self.purpose: Purpose = purpose
        self.emit = emit  # takes tokens straight to the reader, if there is one
        self.attempts: list[Attempt] = []
        self.text: list[str] = []  # of the latest attempt

    def receipts(
        self, context: Context, last: LastRequest | None, stale: tuple[str, ...] = (), told: tuple[str, ...] = ()
    ) -> list[Receipt]:
        snapshot = context.snapshot
        receipts = []
        for attempt in self.attempts:
            if attempt.error:  # whatever figures it got, it says nothing about the cache
                diagnosis = Diagnosis("not_reported", None)
            else:
                diagnosis = diagnose(attempt.usage, attempt.at, self.prompt, last)
            receipts.append(
                Receipt(
                    purpose=self.purpose,
                    at=attempt.at,
                    model=snapshot.model.name,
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
                )
            )
        return receipts
