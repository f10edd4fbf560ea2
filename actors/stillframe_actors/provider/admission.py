"""The limit on open requests to one endpoint. Profiles take turns, so a busy one cannot starve the rest."""

from collections import OrderedDict

import anyio


class Admission:
    def __init__(self) -> None:
        self._limit = 0
        self._running = 0
        # Ordered sets: both lines are served from the front, and a cancelled request leaves from anywhere.
        self._waiting: OrderedDict[str, OrderedDict[anyio.Event, None]] = OrderedDict()

    async def enter(self, profile: str, limit: int) -> None:
        """The limit is the latest one given, so that a change to the configuration applies at once."""
        self._limit = limit
        if self._running < limit and not self._waiting:
            self._running += 1
            return
        line = self._waiting.setdefault(profile, OrderedDict())
        line[admitted := anyio.Event()] = None
        self._admit()
        try:
            await admitted.wait()
        except BaseException:
            if admitted.is_set():
                self.leave()
            else:
                del line[admitted]
                if not line:
                    del self._waiting[profile]
            raise

    def leave(self) -> None:
        self._running -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._running < self._limit:
            profile, line = self._waiting.popitem(last=False)
            line.popitem(last=False)[0].set()
            self._running += 1
            if line:
                self._waiting[profile] = line
