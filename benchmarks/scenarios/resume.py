"""Resuming a session from a small database and from a large one."""

import statistics
import time
from functools import partial

from stillframe import Runtime
from stillframe.runtime import system_of
from stillframe_actors.storage import SessionKey

from .. import homes, mock
from ..workload import MESSAGE_CHARS, SYSTEM_PROMPT, TOOLS, TURNS, Conversation, require, together

BATCH = 1000


async def resume(subject, folder, *, few=1000, many=1_000_000, samples=3):
    """`few` and `many` are stored turns. The same number of sessions is resumed from each, evenly spaced."""
    sessions = {"few": few // TURNS, "many": many // TURNS}
    figures = {"few_ms": [], "many_ms": []}
    with mock.serving() as url:
        for size, count in sessions.items():
            await _fill(subject, homes.write_home(folder / size, url), count)
        for _ in range(samples):
            for size, count in sessions.items():
                chosen = range(0, count, count // sessions["few"])
                figures[f"{size}_ms"].append(await _median_wait(subject, folder / size, url, chosen))
    return {**figures, "many_database_bytes": (folder / "many/stillframe.db").stat().st_size}


async def _fill(subject, home, count):
    """Copies of one real session, receipts included, go in through the store's own `create`."""

    async def create(number):
        return await system.peers.stores.durable.create(SessionKey(system.profiles[None].key, str(number)), dump)

    async with Runtime(home, tools=TOOLS) as runtime:
        system, session = system_of(runtime), await runtime.session("original")
        await Conversation(session.id, partial(subject.talk, session)).take(TURNS)
        dump = await subject.dump(runtime, session)
        for first in range(0, count, BATCH):
            require(all(await together(create, range(count)[first : first + BATCH])), "the store refused a copy")


async def _median_wait(subject, home, url, numbers):
    """In a new runtime, from `runtime.session()` to the first byte of that session's next request."""

    async def wait(name):
        mock.arrivals(url)
        began = time.monotonic()
        session = await runtime.session(str(name), create=False)
        await Conversation(name, partial(subject.talk, session)).take()
        (request,) = mock.arrivals(url)
        require(request.body_bytes > len(SYSTEM_PROMPT) + TURNS * MESSAGE_CHARS, "the history was not resumed")
        return (request.first_byte - began) * 1000

    async with Runtime(home, tools=TOOLS) as runtime:
        await wait("original")  # opens the connections
        return statistics.median([await wait(number) for number in numbers])
