"""The limits on open requests to one endpoint.

Profiles that inherit `model.max_concurrency` share its places, and take turns. One that sets its own has its own.
"""

from ..kernel.fair_limit import FairLimit
from ..values.settings import Settings

Pool = tuple[str | None, int]  # the profile that owns it, unless it is shared, and its size


class Admission:
    def __init__(self) -> None:
        self._pools: dict[Pool, FairLimit] = {}  # only those in use

    async def enter(self, profile: str, settings: Settings) -> Pool:
        """Wait for a place, and return the pool to leave. A new limit is a new pool, so it applies at once."""
        size = settings.model.max_concurrency
        pool = (profile if settings.loaded.own_concurrency else None, size)
        if pool not in self._pools:
            self._pools[pool] = FairLimit(size)
        try:
            await self._pools[pool].enter(profile)
        except BaseException:
            self._drop_if_idle(pool)
            raise
        return pool

    def leave(self, pool: Pool) -> None:
        self._pools[pool].leave()
        self._drop_if_idle(pool)

    def _drop_if_idle(self, pool: Pool) -> None:
        if not self._pools[pool].taken:
            del self._pools[pool]
