"""The seam between the provider client and a wire format."""

import json
from abc import ABC, abstractmethod
from typing import Protocol, TypeVar

import msgspec

from ..context import Prompt
from ..errors import ProviderError
from ..events import ReasoningDelta, TextDelta
from ..exchange import Completion, Exchange
from ..receipts import Usage
from ..settings import ModelSettings
from ..snapshot import ModelSpec
from ..text import clean

T = TypeVar("T")


class Decoder(ABC):
    """Accumulates one streamed reply."""

    def __init__(self, model: ModelSpec, exchange: Exchange) -> None:
        self.model = model
        self.usage = Usage()
        self.started = False  # the model has produced something
        self.shown = False  # the reader has seen some of it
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


class Dialect(Protocol):
    path: str

    def headers(self, settings: ModelSettings) -> dict[str, str]: ...

    def encode(self, prompt: Prompt) -> bytes:
        """The request body. It depends on the prompt alone, so a stored request can be made again."""

    def decoder(self, model: ModelSpec, exchange: Exchange) -> Decoder: ...


def decode_event(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    try:
        try:
            return decoder.decode(data)
        except msgspec.DecodeError:  # models do emit lone surrogates, which only the standard library's parser takes
            return decoder.decode(clean(json.dumps(json.loads(data), ensure_ascii=False)))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ProviderError(f"the provider sent an event that cannot be read: {error}", retryable=True) from None
