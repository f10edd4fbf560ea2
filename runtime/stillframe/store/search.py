"""Full-text search of a profile's messages, the same on every engine.

The FTS5 index lives in RAM and catches up when someone searches. So a commit pays nothing for it, a search writes
nothing to the database, and no file keeps the words of a deleted session. Snippets are read from the store.
"""

import re
import sqlite3
import unicodedata
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from typing import Any

import anyio

from stillframe_actors.kernel import Workers
from stillframe_actors.ports.store import SearchHit
from stillframe_actors.values.errors import StoreError, UsageError
from stillframe_actors.values.text import clean
from stillframe_actors.values.transcript import Message, StoredMessage, ToolResults, as_history

from . import reads

QUERY_CHARS = 1000
HITS = 100
SNIPPET_CHARS = 300
MESSAGES_PER_STEP = 100
STEP_SECONDS = 0.02
INDEX_BYTES = 256 * 2**20  # for one profile, and for all that are kept between searches
INDEXES = 256

Place = tuple[int, int]  # a session's row, and a message's number in it
Found = dict[Place, tuple[str, float, StoredMessage]]

_NUMBER_BITS = 24
# Scripts written without spaces, and Korean, which joins particles to words. Each character is a token, and a word
# is a phrase of them.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+"
)


class Search:
    def __init__(self, read: Callable[..., Awaitable[Any]]) -> None:
        self._read = read
        self._thread = Workers("store-search", 1)
        self._indexes: dict[str, _Index] = {}  # the most recently used last

    async def close(self) -> None:
        await self._thread.close(60)
        for index in self._indexes.values():
            index.clear()

    async def find(self, profile: str, query: str, limit: int) -> list[SearchHit]:
        if len(query) > QUERY_CHARS:
            raise UsageError(f"the query has {len(query):,} characters; the limit is {QUERY_CHARS:,}")
        words = [word for word in clean(query).replace("\0", " ").split() if any(map(str.isalnum, word))]
        if not words or limit < 1:
            return []
        index = self._indexes.pop(profile) if profile in self._indexes else _Index()
        self._indexes[profile] = index
        index.users += 1
        try:
            async with index.lock:
                await self._catch_up(index, profile)
                places = await self._thread.run(index.match, words, min(limit, HITS))
        finally:
            index.users -= 1
            self._trim()
        found: Found = await self._read(profile, reads.messages_at, places) if places else {}
        return await self._thread.run(lambda: [_hit(*found[place], words) for place in places if place in found])

    def drop(self, profile: str) -> None:
        """Free a profile's index now. One that is in use sees at its next search that the sessions were changed."""
        if (index := self._indexes.get(profile)) and not index.users:
            self._thread.start(self._indexes.pop(profile).clear, lambda _: None)

    async def _catch_up(self, index: "_Index", profile: str) -> None:
        missing = await self._thread.run(index.missing, await self._read(profile, reads.lengths, profile) or {})
        size = 1
        while step := list(islice(missing, size)):  # all profiles share the thread, so a step is kept short
            began = anyio.current_time()
            await self._thread.run(index.add, step, await self._read(profile, reads.messages_at, step))
            quick = anyio.current_time() - began < STEP_SECONDS
            size = min(size * 2, MESSAGES_PER_STEP) if quick else max(size // 2, 1)

    def _trim(self) -> None:
        size = sum(index.size for index in self._indexes.values())
        for profile, index in list(self._indexes.items())[:-1]:
            if not index.users and (size > INDEX_BYTES or len(self._indexes) > INDEXES):
                size -= self._indexes.pop(profile).size
                self._thread.start(index.clear, lambda _: None)


class _Index:
    """One profile's words, without their text. The methods block, and run in the one search thread."""

    def __init__(self) -> None:
        self.lock, self.users, self.size = anyio.Lock(), 0, 0
        self._db: sqlite3.Connection | None = None
        self._lengths: dict[int, int] = {}  # how many messages of each living session are in the index
        self._revisions: dict[int, int] = {}  # of each session, when its messages were added
        self._dead = 0  # messages of deleted sessions, which a match skips

    def clear(self) -> None:
        if self._db:
            self._db.close()
        self._db, self._lengths, self._dead, self.size = None, {}, 0, 0

    def missing(self, sessions: dict[int, tuple[int, int]]) -> Iterator[Place]:
        """The messages to add, given each session's length and revision. No words can be taken out of the index."""
        stored = {row: length for row, (length, _) in sessions.items()}
        revisions = {row: revision for row, (_, revision) in sessions.items()}
        if any(revisions.get(row, revision) != revision for row, revision in self._revisions.items()):
            self.clear()
        self._revisions = revisions
        self._dead += sum(length for row, length in self._lengths.items() if row not in stored)
        if self._dead > sum(stored.values()) or (self._dead and self.size > INDEX_BYTES):
            self.clear()
        self._lengths = {row: self._lengths.get(row, 0) for row in stored}
        behind = sorted((row, length) for row, length in self._lengths.items() if length < stored[row])
        return ((row, number) for row, first in behind for number in range(first, stored[row]))

    def add(self, wanted: list[Place], found: Found) -> None:
        if self.size > INDEX_BYTES:
            raise StoreError(f"this profile's search index is over the limit of {INDEX_BYTES // 2**20} MiB")
        if not self._db:
            self._db = sqlite3.connect(":memory:", check_same_thread=False)
            self._db.executescript(
                "PRAGMA temp_store = MEMORY; CREATE VIRTUAL TABLE words USING "
                "fts5(text, content = '', tokenize = 'porter unicode61 remove_diacritics 2')"
            )
        places, rows = sorted(found), list[object]()
        for row, number in places:
            rows += row << _NUMBER_BITS | number, _tokens("\n".join(m.text for m in _said(found[row, number][2])))
        if places:
            with self._db:
                self._db.execute(f"INSERT INTO words (rowid, text) VALUES {','.join(['(?, ?)'] * len(places))}", rows)
        self._lengths.update((row, number + 1) for row, number in wanted)
        [(self.size,)] = self._db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")

    def match(self, words: list[str], limit: int) -> list[Place]:
        if not self._db:
            return []
        phrases = " ".join('"{}"'.format(_tokens(word).replace('"', " ")) for word in words)  # text, never syntax
        ranked = self._db.execute(
            "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rank, rowid DESC LIMIT ?",
            (phrases, limit + self._dead),
        )
        places = (divmod(rowid, 1 << _NUMBER_BITS) for (rowid,) in ranked)
        return list(islice((place for place in places if place[0] in self._lengths), limit))


def _tokens(text: str) -> str:
    if text.isascii():
        return text
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", unicodedata.normalize("NFKC", text))


def _said(message: StoredMessage) -> list[Message]:
    """The results of earlier searches would otherwise crowd out what they quote."""
    if isinstance(message, ToolResults):
        message = ToolResults(tuple(result for result in message.results if result.name != "session_search"))
    return list(as_history([message]))


def _hit(session_id: str, updated: float, message: StoredMessage, words: list[str]) -> SearchHit:
    said = _said(message)
    text = " ".join(" ".join(part.text for part in said).split())
    start = max(0, min(_position(text, words) - SNIPPET_CHARS // 3, len(text) - SNIPPET_CHARS))
    end = start + SNIPPET_CHARS
    return SearchHit(session_id, said[0].role, "…" * (start > 0) + text[start:end] + "…" * (end < len(text)), updated)


def _position(text: str, words: list[str]) -> int:
    """Where the longest word is, or else its stem, which is what the index matched."""
    parts = sorted(re.findall(r"\w+", " ".join(words)), key=len, reverse=True)
    for part in parts + [part[: max(3, len(part) - 4)] for part in parts]:
        if match := re.search(re.escape(part), text, re.IGNORECASE):
            return match.start()
    return 0
