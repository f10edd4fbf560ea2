"""The event feed: everything that one turn tells, kept in order for any number of readers.

The turn appends and never waits. A reader has a cursor, so it can start late or go on from where another stopped.
Places are counted in characters for text and in ones for other events, so joining pieces of text moves no place.
"""

import secrets
from collections.abc import Iterator
from itertools import groupby
from typing import Self

from .kernel import Promise
from .kernel.wakeup import Wakeup, new_wakeup
from .values.events import Event, ReasoningDelta, Reply, Reset, TextDelta

BACKLOG = 256  # a reader that is further behind gets its text in larger pieces
PIECE_CHARS = 4096

_Item = str | Event  # a plain string is a piece of the reply's text, which needs no object until somebody reads it


class Feed:
    __slots__ = ("_name", "ended", "error", "items", "moved", "sleepers")

    def __init__(self) -> None:
        self.items: list[_Item] = []
        self.ended = False
        self.error: BaseException | None = None
        self.moved: Feed | None = None  # the feed to read instead
        self.sleepers: list[Wakeup] = []  # the readers that wait for the next event
        self._name = ""

    @property
    def name(self) -> str:
        """Tells this feed's places from those of any other, in this process or another."""
        self._name = self._name or secrets.token_hex(6)
        return self._name

    @property
    def named(self) -> bool:
        """Whether a reader has been given the ID of one of its events."""
        return bool(self._name)

    def place_of(self, event_id: str) -> int | None:
        """Where a reader stands after that event. None if it is no event of this feed."""
        name, _, digits = event_id.rpartition("-")
        place = int(digits) if digits.isdecimal() and len(digits) < 20 else -1
        return place if name == self.name and 0 <= place <= sum(map(_size, self.items)) else None

    def goes_on_after(self, event_id: str) -> bool:
        """Whether that is an event of this feed, and not its latest."""
        return self.place_of(event_id) not in (None, sum(map(_size, self.items)))

    def put(self, item: _Item) -> None:
        self.items.append(item)
        while self.sleepers:
            self.sleepers.pop(0).set()

    def take_back(self, index: int) -> None:
        """Withdraw what the model wrote from this index on, by telling the turn again without it."""
        if any(isinstance(item, str | ReasoningDelta) for item in self.items[index:]):
            start = next((n + 1 for n in reversed(range(index)) if isinstance(self.items[n], Reset)), 0)
            kept = [item for item in self.items[index:] if not isinstance(item, str | ReasoningDelta)]
            self.items += [Reset(), *self.items[start:index], *kept]
            self.wake()

    def end(self, error: BaseException | None = None) -> None:
        """Readers get the error, if there is one, after the last event. Only the first call counts."""
        if not self.ended:
            self.ended, self.error = True, error
            self.wake()

    def end_with(self, answer: Promise[Reply]) -> None:
        """End the feed when the turn is answered, with its error if it has one."""
        if answer.done:
            self.end(answer.error)
        else:
            answer.on_done = lambda: self.end(answer.error)

    def move(self, other: "Feed") -> None:
        """Send the readers of this feed, which is still empty, to another."""
        self.moved = other
        self.end()

    def compacted(self) -> "Feed":
        """An equal feed that takes less memory, for keeping after the turn has ended."""
        feed = Feed()
        feed.items, feed._name = list(_joined(self.items)), self.name
        feed.end(self.error)
        return feed

    def wake(self) -> None:
        while self.sleepers:
            self.sleepers.pop(0).set()


class Events:
    """The events of one turn, as an async iterator that ends after `TurnFinished` or raises the turn's error."""

    __slots__ = ("_after", "_feed", "_first", "_index", "_place", "_wakeup")

    def __init__(self, feed: Feed, after: str | None = None) -> None:
        self._feed, self._after = feed, after
        self._index = self._place = 0
        self._first: Event | None = None  # comes before the item at `_index`
        self._wakeup: Wakeup | None = None  # kept from the last wait for the next

    @property
    def last_id(self) -> str:
        """The ID of the event that was read last. `Session.watch(after=...)` goes on from it."""
        return f"{self._feed.name}-{self._place}"

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while True:
            feed, index = self._feed, self._index
            unread = len(feed.items) - index
            if index and not self._first:  # in the middle of a feed, most events need less than `_take` does
                if not unread and not feed.ended:
                    await self.wait()
                    continue
                if 0 < unread <= BACKLOG and type(text := feed.items[index]) is str:
                    self._index, self._place = index + 1, self._place + len(text)
                    return TextDelta(text)
            if (event := self._take(join=unread > BACKLOG)) is not None:
                return event
            if self.ended():
                raise StopAsyncIteration
            await self.wait()

    def ready(self) -> Iterator[Event]:
        """The events that can be read without waiting, in as few pieces as they go into. For a server's writes."""
        while (event := self._take(join=True)) is not None:
            yield event

    def ended(self) -> bool:
        """Whether all events have been read. If the turn failed, its error is raised instead."""
        feed = self._feed = self._feed.moved or self._feed
        if not feed.ended or self._first or self._index < len(feed.items):
            return False
        if feed.error:
            raise feed.error
        return True

    async def wait(self) -> None:
        """Return when there may be more to read, or at a call of `wake`. Call it only when nothing is ready."""
        wakeup, self._wakeup, sleepers = self._wakeup or new_wakeup(), None, self._feed.sleepers
        sleepers.append(wakeup)
        try:
            await wakeup.wait()
        except BaseException:
            if wakeup in sleepers:
                sleepers.remove(wakeup)
            raise
        self._wakeup = wakeup

    def wake(self) -> None:
        self._feed.wake()

    def _take(self, join: bool) -> Event | None:
        """The next event if one is there. With `join`, pieces of text that are there together come as one."""
        self._feed = self._feed.moved or self._feed
        if self._after is not None and self._feed.items:
            self._seek(self._after)
        if self._first:
            item: _Item = self._first
            self._first = None
            self._place += 0 if isinstance(item, Reset) else _size(item)
            return self._as_event(item)
        items, start = self._feed.items, self._index
        if start == len(items):
            return None
        item = items[start]
        self._index += 1
        if join and isinstance(item, str | ReasoningDelta):
            chars = _size(item)
            while self._index < len(items) and chars < PIECE_CHARS and type(items[self._index]) is type(item):
                chars += _size(items[self._index])
                self._index += 1
            item = next(_joined(items[start : self._index]))
        self._place += _size(item)
        return self._as_event(item)

    @staticmethod
    def _as_event(item: _Item) -> Event:
        return TextDelta(item) if isinstance(item, str) else item

    def _seek(self, event_id: str) -> None:
        """Skip what was read before. An ID of another feed says nothing about this one, so the reader starts anew."""
        items, self._after = self._feed.items, None
        if (place := self._feed.place_of(event_id)) is None:
            self._first = Reset()
            return
        while self._place < place:
            item = items[self._index]
            self._index += 1
            if (read := place - self._place) < _size(item):
                assert isinstance(item, str | ReasoningDelta)
                self._first = TextDelta(item[read:]) if isinstance(item, str) else ReasoningDelta(item.text[read:])
            self._place += min(read, _size(item))


def _size(item: _Item) -> int:
    if isinstance(item, str):
        return len(item)
    return len(item.text) if isinstance(item, ReasoningDelta | TextDelta) else 1


def _joined(items: list[_Item]) -> Iterator[_Item]:
    for kind, run in groupby(items, type):
        if kind is str:
            yield "".join(run)  # type: ignore[arg-type]
        elif kind is ReasoningDelta:
            yield ReasoningDelta("".join([event.text for event in run]))  # type: ignore[union-attr]
        else:
            yield from run
