"""The provider client actor. Each request is a child of it: a wait for a cold prefix, admission, and attempts."""

from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import anyio
from msgspec.structs import replace

from ..kernel import Actor, Promise, Workers
from ..messages import Complete, ProviderMessage
from ..ports.clock import Clock
from ..ports.transport import Transport, WireRequest
from ..values import refusals
from ..values.context import Lineage
from ..values.errors import ConfigError, ProviderError
from ..values.exchange import CANCELLED, Attempt, Completion
from ..values.snapshot import ModelSpec, Snapshot
from ..values.transcript import AssistantMessage, attached_bytes
from . import billing, faults, pings, prices
from .admission import Admission
from .cold_start import ColdStart
from .dialects import DIALECTS, reasoning
from .dialects.base import Decoder
from .reading import read_reply

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

PRICED_MODELS = 1024
MAX_RESUMPTIONS = 10
THREAD_BYTES = 2**20
PRICE_SECONDS = 10  # for the price list to load

_HEADERS = {"content-type": "application/json", "user-agent": "stillframe"}


class _Price:
    """A model's entry in the price list, looked up while its first request is under way."""

    def __init__(self, model: ModelSpec, workers: Workers) -> None:
        self.info: ModelInfo | None = None
        self.pending: anyio.Event | None = None
        if prices.candidates(model):
            self.pending = anyio.Event()
            workers.start(lambda: prices.look_up(model), self._found)

    async def known(self) -> None:
        if self.pending:
            await self.pending.wait()

    def _found(self, future: "Future[ModelInfo | None]") -> None:
        if self.pending:
            self.pending.set()
        self.pending = None
        self.info = None if future.exception() else future.result()  # the receipt then says that the cost is unknown


class ProviderActor(Actor[ProviderMessage]):
    _transport: Transport

    def __init__(self, connection: AbstractAsyncContextManager[Transport], clock: Clock, workers: Workers) -> None:
        self._connection, self._clock, self._workers = connection, clock, workers
        self._admission = Admission()
        self._cold_start = ColdStart(clock)
        self._prices: dict[str, _Price] = {}
        self._encoded: WeakKeyDictionary[Lineage, list[bytes]] = WeakKeyDictionary()  # each session's messages

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with self._connection as self._transport:
            yield

    def receive(self, message: ProviderMessage, reply: Promise[Any]) -> None:
        self.hand_back(reply, self._complete, message)

    async def _complete(self, message: Complete) -> Completion:
        """Get a whole reply. One that the provider pauses, as in a long search of its own, is sent back to go on."""
        model = message.prompt.context.snapshot.model
        if message.settings.budget.is_set:
            await self._price(model).known()
            if problem := prices.budget_problem(model, self._tariff(message)):
                raise ConfigError(f"{problem}; refresh() moves this session to the configured model")
        completion, decoder = await self._retry(message)
        for _ in range(MAX_RESUMPTIONS):
            if decoder.paused:
                completion, decoder = await self._retry(message, (completion.message, decoder))
        if decoder.paused:
            completion = decoder.abandon()
        notices = reasoning.notices(model)
        if (setting := message.settings.prompt_caching.keep_alive) != "off":
            usage, info = decoder.usage, self._tariff(message)
            count = pings.following(message.purpose, usage, setting, model, info, self._clock.now())
            completion = replace(completion, pings=count)
            notices += pings.notices(usage, setting, model, info)
        if decoder.cost is None and not self._tariff(message):
            notices += prices.unpriced(model)
        return replace(completion, notices=completion.notices + notices) if notices else completion

    async def _retry(
        self, message: Complete, paused: tuple[AssistantMessage, Decoder] | None = None
    ) -> tuple[Completion, Decoder]:
        snapshot, settings, exchange = message.prompt.context.snapshot, message.settings, message.exchange
        dialect = DIALECTS[snapshot.model.dialect]
        retries = 0
        while True:
            decoder = dialect.decoder(snapshot.model, exchange)
            if paused:
                decoder.follow(paused[1])
            exchange.on_start(again=retries > 0)
            claimed = await self._cold_start.approach(snapshot, 0 if retries else settings.prompt_caching.cold_wait)
            try:
                return await self._attempt(message, decoder, claimed, paused[0] if paused else None), decoder
            except ProviderError as error:
                if answerable := _as_failed_call(error, snapshot, decoder):
                    return answerable, decoder
                if not message.last_resort and not decoder.started and refusals.is_outage(error):
                    raise
                wait = faults.delay(error, retries)
                # Another attempt would show the reader the beginning a second time.
                if wait is None or decoder.shown or retries >= settings.agent.api_max_retries:
                    raise
            finally:
                self._cold_start.release(claimed)
            retries += 1
            await self._clock.sleep(wait)

    async def _attempt(
        self, message: Complete, decoder: Decoder, claimed: list[str], resumed: AssistantMessage | None
    ) -> Completion:
        snapshot, exchange, clock = message.prompt.context.snapshot, message.exchange, self._clock
        price = self._price(snapshot.model)

        def on_start() -> None:
            attempt.first_token_seconds = clock.now() - attempt.at
            self._cold_start.readable(snapshot, attempt.at)
            self._cold_start.release(claimed)

        pool = await self._admission.enter(message.profile, message.settings)
        attempt = Attempt(clock.now(), error=CANCELLED, resumed=resumed)
        try:
            try:  # the body is made only now, so that those who wait hold no copy of their history
                request = await self._encode(message, resumed)
                ping = message.purpose == "keep_alive"
                transport = pings.PingTransport(self._transport, snapshot.model) if ping else self._transport
                completion = await read_reply(transport, request, decoder, attempt, on_start)
            finally:
                self._admission.leave(pool)
                attempt.usage, attempt.seconds = decoder.usage, clock.now() - attempt.at
            attempt.error = None
            return completion
        except ProviderError as error:
            faults.make_safe(error, message.settings.model)
            attempt.error = str(error)
            raise
        finally:
            attempt.text = decoder.text
            if price.pending and attempt.accepted:
                with anyio.move_on_after(PRICE_SECONDS, shield=True):  # a cancelled request is billed too
                    await price.known()
            billing.bill(attempt, message, decoder, self._tariff(message))
            exchange.on_end(attempt)

    async def _encode(self, message: Complete, resumed: AssistantMessage | None) -> WireRequest:
        """Make the request. Large attachments would hold up the event loop, so with those it is made in a thread."""
        prompt = message.prompt
        kept = self._encoded.setdefault(prompt.context.lineage, [])
        if prompt.context.attached + sum(map(attached_bytes, prompt.extra)) < THREAD_BYTES:
            return _request(message, resumed, kept)
        request = await self._workers.run(_request, message, resumed, own := kept.copy())
        kept += own[len(kept) :]
        return request

    def _tariff(self, message: Complete) -> "prices.Tariff | None":
        """`model.price` is that of the configured model, which a session with an older snapshot may not be using."""
        model, live = message.prompt.context.snapshot.model, message.settings.model
        return live.price if live.price and live.default == model.name else self._price(model).info

    def _price(self, model: ModelSpec) -> _Price:
        if model.name not in self._prices:
            if len(self._prices) >= PRICED_MODELS:
                self._prices.clear()
            self._prices[model.name] = _Price(model, self._workers)
        return self._prices[model.name]


def _as_failed_call(error: ProviderError, snapshot: Snapshot, decoder: Decoder) -> Completion | None:
    """Turn a call that the provider found invalid into one that fails, so that the model hears why."""
    if not isinstance(error, faults.InvalidCallError) or not error.call:
        return None
    if snapshot.model.server != "groq" and all(tool.name != error.call.name for tool in snapshot.tools):
        return None
    message = AssistantMessage(decoder.text, (error.call,))
    return Completion(message, "finished", rejection=f"This call was not run, since {error}")


def _request(message: Complete, resumed: AssistantMessage | None, encoded: list[bytes]) -> WireRequest:
    prompt = message.prompt.then(resumed) if resumed else message.prompt
    model, live = message.prompt.context.snapshot.model, message.settings.model
    dialect = DIALECTS[model.dialect]
    headers = {**_HEADERS, **dialect.headers(live.api_key, model), **live.extra_headers}
    return WireRequest(dialect.path, headers, dialect.encode(prompt, encoded), message.purpose, live)
