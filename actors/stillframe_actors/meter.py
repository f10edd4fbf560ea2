"""What happens around every request to a model: the budgets before it, and the ledger and the host's hooks after it."""

from collections.abc import Sequence
from contextlib import suppress

import anyio
from msgspec import Struct

from .budgets import TurnBudgets, check_profile
from .ports.clock import Clock
from .ports.hooks import Hooks, RequestEnd
from .ports.ledger import Entry
from .ports.profile import Profile
from .ports.store import Lease, SessionKey, Setup, Stores
from .reentry import Caller, enter_turn, in_turn_of
from .values.errors import ClosedError, StoreError
from .values.events import Notice
from .values.receipts import Purpose, Receipt
from .values.settings import Settings

_BACKGROUND = ("review", "keep_alive")  # no turn waits for these, so no turn's budget pays for them
_NO_ROW = 0  # no session has it


class Payer(Struct, frozen=True):
    """The session that a request is made for."""

    profile: Profile
    session_id: str
    lease: Lease
    setup: Setup

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.profile.key, self.session_id)


class Meter:
    """Checks budgets and counts requests, for every session of a runtime."""

    def __init__(self, stores: Stores, hooks: Hooks, clock: Clock) -> None:
        self._stores, self._hooks, self._clock = stores, hooks, clock
        self.turns = TurnBudgets()

    async def check(self, payer: Payer, purpose: Purpose, settings: Settings) -> None:
        """Raise BudgetError if a budget that the request would count towards is used up."""
        if settings.budget.has_period:
            await check_profile(self._stores, payer.profile.key, settings.budget, self._clock.now())
        if purpose not in _BACKGROUND:
            self.turns.check(payer.key)

    async def count(self, payer: Payer, receipts: Sequence[Receipt], settings: Settings) -> list[Notice]:
        """Count requests that have ended. It cannot be cancelled. Returns the failures of hooks."""
        lease, durable = payer.lease, self._stores.durable
        # A session in RAM creates no database, unless a budget has to outlast the process.
        on_disk = bool(durable and (lease.durable or durable.ledger.exists or settings.budget.has_period))
        ledger, own_store = self._stores.choose(on_disk).ledger, on_disk == lease.durable
        row = lease.row if own_store else _NO_ROW if receipts and await self._erased_elsewhere(payer) else None
        for receipt in receipts:
            ledger.add(Entry(payer.profile.key, payer.profile.name, payer.setup.agent, receipt, row))
            if receipt.cost and receipt.purpose not in _BACKGROUND:
                self.turns.spend(payer.key, receipt.cost)
        if not own_store:
            ledger.write_soon()
        failures: list[Notice] = []
        if receipts and self._hooks["after_request"]:
            with anyio.CancelScope(shield=True):
                failures = await self._announce(payer, receipts, settings.agent.hook_timeout)
        return failures

    async def _erased_elsewhere(self, payer: Payer) -> bool:
        """Whether a session in RAM has gone with its profile, whose name must then not come back to the ledger."""
        with suppress(StoreError, ClosedError), anyio.CancelScope(shield=True):
            return bool(await payer.profile.look()) and not await self._stores.ram.intact(payer.lease)
        return False

    async def _announce(self, payer: Payer, receipts: Sequence[Receipt], seconds: float) -> list[Notice]:
        caller, failures = Caller(payer.profile, payer.session_id), []
        if not in_turn_of(payer.profile, payer.session_id):  # a turn may be waiting for this side branch
            enter_turn(caller, ())
        session_id, agent = payer.setup.host_id(payer.session_id), payer.setup.agent
        for receipt in receipts:
            end = RequestEnd(session_id=session_id, profile=payer.profile.name, agent=agent, receipt=receipt)
            for hook in self._hooks["after_request"]:
                if isinstance(failure := await hook.call(end, object, seconds), Notice):
                    failures.append(failure)
        caller.waiting = False
        return failures
