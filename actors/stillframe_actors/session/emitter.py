"""Where a turn's events go."""

from ..feed import Feed
from ..values.events import Emit, Event, Notice


class Emitter:
    """Puts each event in the turn's feed, and passes a delegate's on to its parent. A notice is given only once.

    It is apart from the turn so that the turn's helpers need not refer back to it. With no such cycle, an ended turn
    is freed at once, and not by the garbage collector.
    """

    __slots__ = ("_feed", "_parent", "notices")

    def __init__(self, feed: Feed, parent: Emit | None) -> None:
        self._feed, self._parent = feed, parent
        self.notices: list[Notice] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            if event in self.notices:
                return
            self.notices.append(event)
        self._feed.put(event)
        if self._parent:
            self._parent(event)
