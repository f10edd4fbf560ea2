"""The seam between the provider client and a wire format."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import msgspec

from ...values.context import Prompt
from ...values.errors import ContextOverflowError, ProviderError
from ...values.events import Notice
from ...values.exchange import Completion, Exchange
from ...values.receipts import Usage
from ...values.snapshot import ModelSpec
from ...values.text import clean
from ...values.transcript import AssistantMessage, Opaque
from .endings import Ending

T = TypeVar("T")

_CUT_OFF = "This call was not run, because the reply was cut off at the output limit. Make it again, more briefly."


class Decoder(ABC):
    """Accumulates one streamed reply."""

    def __init__(self, model: ModelSpec, exchange: Exchange) -> None:
        self.model = model
        self.usage = Usage()
        self.long_write_tokens: int | None = None  # the part of the cache write that is billed for the longer TTL
        self._reasoned = False
        self._inherited = 0  # how many pieces came from a paused reply
        self.cost: float | None = None  # where the provider states it
        self.outputs = 0  # how many pieces the model has produced, which keep-alives and empty chunks are not
        self.buffering = False  # the model is at work on something that the provider does not stream
        self.paused = False  # the reply goes on if it is sent back
        self.ended = False  # the stream's closing event has come
        self.pieces: list[str] = []  # of the reply's text
        self.watched = exchange.streamed  # someone is reading the reply as it comes
        self._exchange, self._pass_on = exchange, exchange.on_text

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Take the data of one event. An error inside the stream is raised as ProviderError."""

    @abstractmethod
    def finish(self) -> Completion:
        """Raises ProviderError if the stream ended before the reply did."""

    def follow(self, paused: Self) -> None:
        """Go on from the reply that `paused` has read, so that `finish` gives the two as one message."""
        self.pieces, self._inherited = list(paused.pieces), len(paused.pieces)

    def abandon(self) -> Completion:
        """Give a paused reply that will not be resumed as one that was cut off."""
        raise NotImplementedError

    @property
    def started(self) -> bool:
        return self.outputs > 0

    @property
    def shown(self) -> bool:
        """Whether that reader has seen some of it."""
        return self.watched and (self._reasoned or len(self.pieces) > self._inherited)

    def complete(self, message: AssistantMessage, ending: Ending, reason: str = "") -> Completion:
        """Apply what an ending means in every dialect. `reason` is the provider's account of a refusal."""
        if ending == "finished":
            return Completion(message, ending)
        if ending == "refusal":
            reason = "".join(filter(str.isprintable, " ".join(reason[:300].split())))
            notice = Notice("model", "the model or its provider refused" + (f": {reason}" if reason else ""))
            return Completion(AssistantMessage(message.text), ending, (notice,))
        if ending == "window" and not (self.shown and message.text):  # else a second try would show it twice
            raise ContextOverflowError("the model's context window filled up during its reply")
        return Completion(message, "length", rejection=_CUT_OFF)

    def on_text(self, text: str) -> None:
        self.outputs += 1
        self.pieces.append(text)
        self._pass_on(text)

    def on_reasoning(self, text: str) -> None:
        self.outputs += 1
        self._reasoned = True
        self._exchange.on_reasoning(text)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def opaque(self, value: object, *, bound: bool) -> tuple[Opaque]:
        model = self.model
        return (Opaque(model.dialect, model.name, msgspec.json.encode(value).decode(), bound, model.endpoint),)


class Dialect(NamedTuple):
    path: str
    headers: Callable[[str, ModelSpec], dict[str, str]]  # given the key
    # The body depends on the prompt alone, so a stored request can be made again. The list keeps the encoded messages
    # of the prompt's lineage from one request to the next.
    encode: Callable[[Prompt, list[bytes]], bytes]
    decoder: Callable[[ModelSpec, Exchange], Decoder]


def bearer(key: str, model: ModelSpec) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def count(value: object) -> int | None:
    """Read a token count, which some servers write as `12.0` or `"12"`. One that cannot be read is not reported."""
    try:
        number = float(value) if isinstance(value, int | float | str) else math.nan
    except (ValueError, OverflowError):
        return None
    return round(number) if 0 <= number < 2**53 else None


def decode_event(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    try:
        try:
            return decoder.decode(data)
        except msgspec.DecodeError:  # models do emit lone surrogates, which only the standard library's parser takes
            return decoder.decode(clean(json.dumps(json.loads(data), ensure_ascii=False)))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ProviderError(f"the provider sent an event that cannot be read: {error}", retryable=True) from None
