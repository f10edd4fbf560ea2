"""A turn's end of one request to the model: tokens go straight to the feed, and ended attempts are kept."""

from ..feed import Feed
from ..values.events import ReasoningDelta
from ..values.exchange import Attempt


class TurnExchange:
    __slots__ = ("_feed", "_start", "attempts", "on_text", "streamed")

    def __init__(self, feed: Feed, streamed: bool) -> None:
        self._feed, self._start, self.streamed = feed, len(feed.items), streamed
        self.on_text = feed.put
        self.attempts: list[Attempt] = []

    def on_start(self, again: bool) -> None:
        if again:
            self._feed.take_back(self._start)
        self._start = len(self._feed.items)

    def on_reasoning(self, text: str) -> None:
        self._feed.put(ReasoningDelta(text))

    def on_end(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
