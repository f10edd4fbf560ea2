"""What all requests of one app share: the runtime, the keys, the limits and the instruments."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from ..runtime import Runtime, system_of
from ..system import System
from .fair_share import FairShare
from .keys import Grant, Keys
from .metrics import Metrics
from .problems import Problem
from .spans import Spans

MAX_REQUESTS = 8000
MAX_PROFILE_REQUESTS = 256
MAX_BODY_BYTES = 8 * 2**20


@dataclass
class Host:
    runtime: Runtime
    keys: Keys
    spans: Spans
    max_requests: int
    max_profile_requests: int
    max_body_bytes: int
    metrics: Metrics = field(default_factory=Metrics)
    _shares: FairShare = field(default_factory=FairShare)
    _watched: System | None = None

    def system(self) -> System:
        """Return the running system, and attach the instruments on first use, since a mounted app gets no lifespan."""
        system = system_of(self.runtime)
        if system is not self._watched:
            self._watched = system
            system.peers.observers.extend((self.metrics.observe, self.spans.observe))
            system.tasks.start_soon(self.metrics.watch_loop)
        return system

    @property
    def open_requests(self) -> int:
        return self._shares.total

    @asynccontextmanager
    async def admitted(self, grant: Grant) -> AsyncIterator[Callable[[], None]]:
        """Hold a place for a request, and wait for its profile's turn. Calling the result passes the turn on early.

        Past a limit it refuses at once, before the body is read: a queue would only hide overload from the balancer.
        """
        who = (grant.owner, grant.profile)
        if not grant.owner and self._shares.open[who] >= self.max_profile_requests:
            raise Problem(429, "overloaded", f"this profile has {self.max_profile_requests:,} requests open already")
        if self.open_requests >= self.max_requests:
            raise Problem(503, "overloaded", f"the server has {self.max_requests:,} requests open already")
        with self._shares.counted(who):
            pass_on = await self._shares.wait_for_turn(who, exempt=grant.owner)
            try:
                yield pass_on
            finally:
                pass_on()
