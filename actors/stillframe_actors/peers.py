"""What the runtime hands to the actors: each other's addresses, and the services that they share."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from .fallbacks import Router
from .kernel import Ref, SharedWorkers
from .messages import Complete, View
from .meter import Meter, Payer
from .ports.clock import Clock
from .ports.hooks import Hooks
from .ports.profile import Profile
from .ports.store import LoggedRequest, Sent, SessionKey, Stores
from .ports.transport import Endpoint
from .values.caching import LastRequest
from .values.context import Prompt
from .values.errors import ConfigError
from .values.events import Event, RequestFinished
from .values.exchange import Attempt, Completion, Exchange, SilentExchange, receipt_of
from .values.output import Output
from .values.receipts import Purpose
from .values.settings import Limits, Settings
from .values.transcript import Injection

Observer = Callable[[SessionKey, Event], None]


@dataclass(frozen=True, slots=True)
class Peers:
    session: Callable[[tuple[Profile, str]], Ref]
    assembler: Callable[[Profile], Ref]
    memory: Callable[[Profile], Ref]
    provider: Callable[[Endpoint], Ref]
    compressor: Ref
    stores: Stores
    hooks: Hooks
    meter: Meter
    clock: Clock
    limits: Limits
    differs: SharedWorkers  # threads for comparing texts, which can take longer than the event loop may be held
    outputs: Callable[[Injection], Output]  # finds the typed output that a stored message asked for
    observers: list[Observer]  # told of each request, rebuild and finished turn; they must not raise or block
    router: Router = field(default_factory=Router)

    def observe(self, session: SessionKey, event: Event) -> None:
        for observer in self.observers:
            observer(session, event)

    async def complete(
        self,
        purpose: Purpose,
        prompt: Prompt,
        settings: Settings,
        payer: Payer,
        exchange: Exchange,
        last: LastRequest | None,
    ) -> Completion:
        """Ask the model. Every request passes through here, whatever it is for. Give its receipts to `meter.count`."""
        if settings.loaded.model_problem:
            raise ConfigError(settings.loaded.model_problem)
        await self.meter.check(payer, purpose, settings)
        request = Complete(prompt, settings, payer.profile.key, purpose, exchange, last)
        return await self.router.complete(request, self.provider, self.clock)

    async def ask_aside(
        self, purpose: Purpose, prompt: Prompt, view: View, settings: Settings, profile: Profile, session_id: str
    ) -> Completion:
        """Ask on a side branch, which leaves receipts with the session and nothing in its history."""
        exchange, context = SilentExchange(), view.prompt.context
        on_prefix = prompt.context is context
        payer, last = Payer(profile, session_id, view.lease, view.setup), view.last if on_prefix else None
        try:
            return await self.complete(purpose, prompt, settings, payer, exchange, last)
        finally:
            logged = [
                LoggedRequest(receipt_of(attempt, purpose, prompt, context, last), sent_by(attempt, prompt, on_prefix))
                for attempt in exchange.attempts
            ]
            await self.meter.count(payer, [request.receipt for request in logged], settings)
            with anyio.CancelScope(shield=True):
                await self.stores.choose(view.lease.durable).log(view.lease, logged)
            for request in logged:
                self.observe(payer.key, RequestFinished(request.receipt))


def sent_by(attempt: Attempt, prompt: Prompt, on_prefix: bool = True) -> Sent:
    """What an attempt carried, in the form from which it can be made again."""
    extra = (*prompt.extra, attempt.resumed) if attempt.resumed else prompt.extra
    return Sent(prompt.end if on_prefix else None, extra, model=attempt.fallback.model if attempt.fallback else None)
