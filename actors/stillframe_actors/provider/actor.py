"""The provider client actor. Each request is a child task: admission, attempts, and the stream."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio

from ..clock import Clock
from ..errors import ProviderError
from ..exchange import Attempt, Completion
from ..kernel import Actor, Promise, Workers
from ..messages import Complete, ProviderMessage
from ..transport import Transport, WireRequest
from . import faults
from .dialect import Decoder
from .dialects import DIALECTS
from .sse import EventSplitter


class ProviderActor(Actor[ProviderMessage]):
    _transport: Transport

    def __init__(self, connection: AbstractAsyncContextManager[Transport], clock: Clock, workers: Workers) -> None:
        self._connection, self._clock, self._workers = connection, clock, workers
        self._slots: anyio.Semaphore | None = None

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with self._connection as self._transport:
            yield

    def receive(self, message: ProviderMessage, reply: Promise[Any]) -> None:
        self.spawn(reply, self._complete, message)

    async def _complete(self, message: Complete) -> Completion:
        model, settings, exchange = message.prompt.context.snapshot.model, message.settings, message.exchange
        dialect = DIALECTS[model.dialect]
        headers = {
            "content-type": "application/json",
            **dialect.headers(settings.model),
            **settings.model.extra_headers,
        }
        request = WireRequest(dialect.path, headers, dialect.encode(message.prompt), exchange.purpose, settings.model)
        self._slots = self._slots or anyio.Semaphore(settings.model.max_concurrency, fast_acquire=True)
        while True:
            decoder = dialect.decoder(model, exchange)
            try:
                async with self._slots:
                    exchange.text.clear()
                    exchange.attempts.append(attempt := Attempt(self._clock.now()))
                    return await self._attempt(request, decoder, attempt)
            except ProviderError as error:
                attempt.error = str(error)
                retries = len(exchange.attempts) - 1
                if not error.retryable or decoder.shown or retries >= settings.agent.api_max_retries:
                    raise
                await self._clock.sleep(faults.delay(error, retries))

    async def _attempt(self, request: WireRequest, decoder: Decoder, attempt: Attempt) -> Completion:
        attempt.error = "cancelled"
        try:
            async with self._transport.post(request) as response:
                attempt.simulated = "x-stillframe-simulator" in response.headers
                if response.status != 200:
                    body = b"".join([chunk async for chunk in response.body])
                    raise faults.from_response(response.status, response.headers, body)
                splitter = EventSplitter()
                async for chunk in response.body:
                    for data in splitter.feed(chunk):
                        decoder.feed(data)
                    if decoder.started and attempt.first_token_seconds is None:
                        attempt.first_token_seconds = self._clock.now() - attempt.at
            completion = decoder.finish()
            attempt.error = None
            return completion
        finally:
            attempt.usage, attempt.seconds = decoder.usage, self._clock.now() - attempt.at
