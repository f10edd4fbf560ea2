"""Budgets: the check before each request, and what the running turns have spent.

A day's or a month's spend is read from the ledger, so replicas share it. A turn's is kept here, and only for turns
that have a budget or work for one that has. Nothing is reserved, so requests that are under way can pass a budget.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from .ports.store import SessionKey, Stores
from .reentry import Caller
from .values.errors import BudgetError
from .values.settings import BudgetSettings


@dataclass(slots=True)
class TurnSpend:
    limit: float | None
    dollars: float
    above: tuple["TurnSpend", ...]  # of the turns that wait for this one, as a delegate's parent does


class TurnBudgets:
    def __init__(self) -> None:
        self.turns: dict[SessionKey, TurnSpend] = {}

    def begin(self, key: SessionKey, limit: float | None, spent: float, callers: tuple[Caller, ...]) -> None:
        """Count the session's requests towards this turn, and those that it works for, until `end`."""
        waiting = (SessionKey(caller.profile.key, caller.session_id) for caller in callers if caller.waiting)
        above = tuple(self.turns[each] for each in waiting if each in self.turns)
        if limit is not None or above:
            self.turns[key] = TurnSpend(limit, spent, above)

    def end(self, key: SessionKey) -> None:
        self.turns.pop(key, None)

    def spent(self, key: SessionKey) -> float:
        """The dollars that the session's turn has spent, or 0 if no budget counts them."""
        return self.turns[key].dollars if key in self.turns else 0

    def spend(self, key: SessionKey, dollars: float) -> None:
        if turn := self.turns.get(key):
            for each in (turn, *turn.above):
                each.dollars += dollars

    def check(self, key: SessionKey) -> None:
        """Raise BudgetError if the session's turn, or one that it works for, has used up its budget."""
        if turn := self.turns.get(key):
            for each in (turn, *turn.above):
                if each.limit is not None and each.dollars >= each.limit:
                    raise _used_up("turn_usd", "this turn", each.dollars, each.limit, None)


async def check_profile(stores: Stores, profile: str, budget: BudgetSettings, now: float) -> None:
    """Raise BudgetError if the profile has used up the month's budget or the day's. Both begin in UTC."""
    day = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    month = day.replace(day=1)
    periods = (
        ("monthly_usd", "this month", budget.monthly_usd, month, (month + timedelta(32)).replace(day=1)),
        ("daily_usd", "today", budget.daily_usd, day, day + timedelta(1)),
    )
    for key, period, limit, start, end in periods:
        if limit is not None:
            spent = sum([await store.ledger.spent(profile, start.timestamp(), now) for store in stores.all])
            if spent >= limit:
                raise _used_up(key, period, spent, limit, end, end.timestamp() - now)


def _used_up(
    key: str, period: str, spent: float, limit: float, end: datetime | None, wait: float | None = None
) -> BudgetError:
    renewal = f"; it starts again on {end:%Y-%m-%d} at 00:00 UTC" if end else ""
    message = f"the budget for {period} is used up: ${spent:,.4f} of ${limit:,.4f} (budget.{key}){renewal}"
    return BudgetError(message, budget=key, limit=limit, spent=spent, retry_after=wait)
