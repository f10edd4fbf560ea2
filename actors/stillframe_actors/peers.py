"""What the runtime hands to the actors: each other's addresses, and the services that they share."""

from collections.abc import Callable
from dataclasses import dataclass

import anyio

from .clock import Clock
from .context import Context, Prompt, Trigger
from .errors import ConfigError
from .events import Event, RequestFinished
from .exchange import Completion, Exchange
from .hooks import Hooks
from .kernel import Ref
from .messages import Complete, View
from .profile import Profile
from .receipts import Purpose
from .settings import Limits, Settings
from .snapshot import POLICY
from .storage import LoggedRequest, Sent, SessionKey, Stores
from .transport import Endpoint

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
    clock: Clock
    limits: Limits
    observers: list[Observer]  # told of each request, rebuild and finished turn; they must not raise or block

    def observe(self, session: SessionKey, event: Event) -> None:
        for observer in self.observers:
            observer(session, event)

    async def complete(self, prompt: Prompt, settings: Settings, profile: Profile, exchange: Exchange) -> Completion:
        if settings.loaded.model_problem:
            raise ConfigError(settings.loaded.model_problem)
        return await self.provider(Endpoint.of(settings.model)).ask(Complete(prompt, settings, profile.key, exchange))

    async def ask_aside(
        self, purpose: Purpose, prompt: Prompt, view: View, settings: Settings, profile: Profile, session_id: str
    ) -> Completion:
        """A side branch: it leaves receipts with the session, and nothing in its history."""
        exchange = Exchange(purpose)
        on_prefix = prompt.context is view.prompt.context
        try:
            return await self.complete(prompt, settings, profile, exchange)
        finally:
            sent = Sent(prompt.end if on_prefix else None, prompt.extra)
            receipts = exchange.receipts(view.prompt.context, view.last if on_prefix else None)
            with anyio.CancelScope(shield=True):
                await self.stores.choose(view.lease.durable).log(view.lease, [LoggedRequest(r, sent) for r in receipts])
            for receipt in receipts:
                self.observe(SessionKey(profile.key, session_id), RequestFinished(receipt))


def forced_rebuild(context: Context, settings: Settings) -> Trigger | None:
    """Why this context must not be sent again, whatever the drift policy says."""
    snapshot = context.snapshot
    if (snapshot.has_memory or POLICY in context.told) and not settings.memory.memory_enabled:
        return "memory_off"
    frozen, live = snapshot.model, settings.model_spec
    if frozen.endpoint != live.endpoint or frozen.dialect != live.dialect or (live.name and not frozen.name):
        return "endpoint"
    return None
