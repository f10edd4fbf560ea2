"""How the provider client reaches a model: over HTTP, or in process."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct

from ..values.receipts import Purpose
from ..values.settings import ModelSettings


class Endpoint(Struct, frozen=True):
    """The key of a provider client."""

    provider: str
    base_url: str
    model: str = ""  # only where the runtime serves the model itself
    context_length: int | None = None  # likewise

    @classmethod
    def of(cls, model: ModelSettings) -> "Endpoint":
        if model.provider == "local":
            return cls(model.provider, model.base_url, model.default, model.context_length)
        return cls(model.provider, model.base_url)

    def __repr__(self) -> str:  # a URL can hold a password
        return f"Endpoint(provider={self.provider!r})"


class WireRequest(Struct, frozen=True):
    path: str  # below the base URL, such as "/chat/completions"
    headers: Mapping[str, str]
    body: bytes
    purpose: Purpose
    settings: ModelSettings  # for its connect timeout

    def __repr__(self) -> str:  # the headers hold the key
        return f"WireRequest(path={self.path!r}, purpose={self.purpose!r})"


class PushingBody(AsyncIterator[bytes]):
    """A body that can hand over its chunks without waking the reading task for each."""

    @abstractmethod
    async def push(self, take: Callable[[bytes], bool]) -> None:
        """Do what `WireResponse.read` says."""


class WireResponse(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]  # found by lower-case name
    body: AsyncIterator[bytes]

    async def read(self, take: Callable[[bytes], bool]) -> None:
        """Call `take` with each chunk of the body. What it raises is raised here.

        It returns whether anyone is waiting for the next chunk. If not, a busy transport may read less often.
        """
        if isinstance(self.body, PushingBody):
            await self.body.push(take)
        else:
            async for chunk in self.body:
                take(chunk)


class Transport(Protocol):
    def post(self, request: WireRequest) -> AbstractAsyncContextManager[WireResponse]:
        """Network faults are ProviderError, on entry or while reading the body."""
