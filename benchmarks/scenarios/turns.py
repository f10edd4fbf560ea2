"""Plain turns, which any subject can take."""

import gc
import itertools
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from .. import mock
from ..workload import (
    MESSAGE_CHARS,
    REPLY,
    SESSIONS,
    SYSTEM_PROMPT,
    TURNS,
    Conversation,
    cpu_ms,
    percentiles,
    require,
    together,
)

WARM_UP_TURNS = 3


class Stage:
    """A subject, connected to a mock of its own."""

    def __init__(self, url, open_session):
        self.url, self._open_session = url, open_session
        self._names = itertools.count()
        self.conversations = []

    async def begin(self, sessions):
        """Open this many at once, and take the first turn of each."""

        async def begin(name):
            conversation = Conversation(name, await self._open_session(name))
            await conversation.take()
            return conversation

        self.conversations += await together(begin, itertools.islice(self._names, sessions))
        return self.conversations[-sessions:]

    def check_requests(self):
        """The mock answers anything, so make sure by its size that the subject sent the prompt and the history."""
        sizes = [arrival.body_bytes for arrival in mock.arrivals(self.url)]
        turns = [conversation.turns for conversation in self.conversations]
        require(len(sizes) >= min(sum(turns), mock.LOG_LENGTH), f"{sum(turns)} turns made {len(sizes)} requests")
        least = len(SYSTEM_PROMPT) + max(turns) * (MESSAGE_CHARS + len(REPLY))
        require(max(sizes) >= least, f"the largest request had {max(sizes)} bytes, too few for prompt and history")
        return {"requests_per_turn": len(sizes) / sum(turns), "largest_request_bytes": max(sizes)}


@asynccontextmanager
async def staged(subject, folder, delay=0, **options):
    """One throwaway session goes first, so that imports on first use are outside every window."""
    with mock.serving(delay) as url:
        async with subject.connect(url, folder, **options) as open_session:
            stage = Stage(url, open_session)
            await take(await stage.begin(1), WARM_UP_TURNS - 1)
            stage.conversations.clear()
            mock.arrivals(url)
            gc.collect()
            yield stage


async def take(conversations, turns):
    await together(Conversation.take, conversations, turns)


async def turns(subject, folder, *, sessions=SESSIONS, turns=TURNS, **options):
    """Workload W. The window runs from opening the sessions to their last replies."""
    async with staged(subject, folder, **options) as stage:
        spent = await cpu_ms(stage.begin(sessions)) + await cpu_ms(take(stage.conversations, turns - 1))
        return {"cpu_ms": spent / (sessions * turns), **stage.check_requests()}


async def steady(subject, folder, *, sessions=SESSIONS, turns=1, **options):
    """For sessions too many to give 20 turns each. Opening is left out, since it would outweigh so few turns."""
    async with staged(subject, folder, **options) as stage:
        opening = await cpu_ms(stage.begin(sessions))
        spent = await cpu_ms(take(stage.conversations, turns)) / (sessions * turns)
        return {"cpu_ms": spent, "open_and_first_turn_cpu_ms": opening / sessions, **stage.check_requests()}


async def depth(subject, folder, *, sessions=10, shallow=10, deep=200, **options):
    """CPU per turn in windows of equal width around two depths."""
    width = 2 * (shallow - 1)
    async with staged(subject, folder, **options) as stage:
        conversations = await stage.begin(sessions)
        early = await cpu_ms(take(conversations, width))
        await take(conversations, deep - shallow - width)
        late = await cpu_ms(take(conversations, width))
        count = sessions * width
        return {"shallow_cpu_ms": early / count, "deep_cpu_ms": late / count, **stage.check_requests()}


async def first_byte(subject, folder, *, sessions=10, turns=TURNS, **options):
    """From the call to the first byte at the mock, one turn at a time, on sessions that have had their first."""
    waits = []
    async with staged(subject, folder, **options) as stage:
        for _ in range(sessions):
            (conversation,) = await stage.begin(1)
            mock.arrivals(stage.url)
            calls = []
            for _ in range(turns - 1):
                await anyio.sleep(0.002)  # lets the last turn's tidying end, as a user's pause would
                calls.append(time.monotonic())
                await conversation.take()
            seen = mock.arrivals(stage.url)
            require(len(seen) == len(calls), f"{len(calls)} turns made {len(seen)} requests")
            waits += [(arrival.first_byte - call) * 1000 for call, arrival in zip(calls, seen, strict=True)]
    return percentiles(waits)


async def ram(subject, folder, *, sessions=200, turns=TURNS, samples=3, **options):
    """How much RSS grows for each idle session. Two waves go first, to fill pools and database caches."""

    async def rss_kib_after(count):
        for done in range(0, count, wave):
            await take(await stage.begin(min(wave, count - done)), turns - 1)
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1024

    wave = min(SESSIONS, sessions)
    async with staged(subject, folder, **options) as stage:
        sizes = [await rss_kib_after(count) for count in [2 * wave] + [sessions] * samples]
        growth = [(after - before) / sessions for before, after in itertools.pairwise(sizes)]
        return {"kib": growth, **stage.check_requests()}
