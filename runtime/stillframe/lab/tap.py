"""A transport that keeps every request body on its way to the provider."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stillframe_actors.ports.transport import Transport, WireRequest, WireResponse

from .wire import Body


class Tap:
    provider: Transport  # set once the runtime is up, since connecting needs its threads

    def __init__(self) -> None:
        self.sent: list[Body] = []  # only those that went to the provider
        self.script: bytes | None = None  # answers the next request in the provider's place

    @asynccontextmanager
    async def post(self, request: WireRequest) -> AsyncIterator[WireResponse]:
        if script := self.script:
            self.script = None
            yield WireResponse(200, {"content-type": "text/event-stream"}, _once(script))
        else:
            self.sent.append(Body(request.body))
            async with self.provider.post(request) as response:
                yield response


async def _once(chunk: bytes) -> AsyncIterator[bytes]:
    yield chunk
