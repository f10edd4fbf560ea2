"""A limit whose places are given out in turns, so that a busy group of tasks cannot starve the rest."""

from collections import OrderedDict
from collections.abc import Hashable

from .wakeup import Wakeup, new_wakeup


class FairLimit:
    def __init__(self, places: int) -> None:
        self._places = places
        self.taken = 0
        # Ordered sets: both lines are served from the front, and a cancelled task leaves from anywhere.
        self._waiting: OrderedDict[Hashable, OrderedDict[Wakeup, None]] = OrderedDict()

    async def enter(self, group: Hashable) -> None:
        if self.taken < self._places:
            self.taken += 1
            return
        line = self._waiting.setdefault(group, OrderedDict())
        line[admitted := new_wakeup()] = None
        try:
            await admitted.wait()
        except BaseException:
            if admitted not in line:  # it was given a place meanwhile
                self.leave()
            else:
                del line[admitted]
                if not line:
                    del self._waiting[group]
            raise

    def leave(self) -> None:
        """Hand the place to the group whose turn it is, or else free it."""
        if not self._waiting:
            self.taken -= 1
            return
        group, line = self._waiting.popitem(last=False)
        line.popitem(last=False)[0].set()
        if line:
            self._waiting[group] = line
