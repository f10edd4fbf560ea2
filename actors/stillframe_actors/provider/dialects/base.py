"""The seam between the provider client and a wire format."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec

from ...values.context import Prompt
from ...values.errors import ProviderError
from ...values.events import ReasoningDelta, TextDelta
from ...values.exchange import Completion, Exchange
from ...values.receipts import Usage
from ...values.snapshot import ModelSpec
from ...values.text import clean
from ...values.transcript import Opaque

T = TypeVar("T")


class Decoder(ABC):
    """Accumulates one streamed reply."""

    def __init__(self, model: ModelSpec, exchange: Exchange) -> None:
        self.model = model
        self.usage = Usage()
        self.long_write_tokens: int | None = None  # the part of the cache write that is billed for the longer TTL
        self.cost: float | None = None  # where the provider states it
        self.started = False  # the model has produced something
        self.shown = False  # the reader has seen some of it
        self.ended = False  # the stream's closing event has come
        self._exchange = exchange

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Take the data of one event. An error inside the stream is raised as ProviderError."""

    @abstractmethod
    def finish(self) -> Completion:
        """Raises ProviderError if the stream ended before the reply did."""

    def on_text(self, text: str) -> None:
        self.started = True
        self._exchange.text.append(text)
        if self._exchange.emit:
            self.shown = True
            self._exchange.emit(TextDelta(text))

    def on_reasoning(self, text: str) -> None:
        self.started = True
        if self._exchange.emit:
            self.shown = True
            self._exchange.emit(ReasoningDelta(text))

    @property
    def text(self) -> str:
        return "".join(self._exchange.text)

    def opaque(self, value: object, *, bound: bool) -> tuple[Opaque]:
        model = self.model
        return (Opaque(model.dialect, model.name, msgspec.json.encode(value).decode(), bound, model.endpoint),)


class Dialect(NamedTuple):
    path: str
    headers: Callable[[str, ModelSpec], dict[str, str]]  # given the key
    encode: Callable[[Prompt], bytes]  # depends on the prompt alone, so a stored request can be made again
    decoder: Callable[[ModelSpec, Exchange], Decoder]


def bearer(key: str, model: ModelSpec) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def decode_event(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    try:
        try:
            return decoder.decode(data)
        except msgspec.DecodeError:  # models do emit lone surrogates, which only the standard library's parser takes
            return decoder.decode(clean(json.dumps(json.loads(data), ensure_ascii=False)))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ProviderError(f"the provider sent an event that cannot be read: {error}", retryable=True) from None
