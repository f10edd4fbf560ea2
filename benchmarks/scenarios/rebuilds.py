"""Rebuilding the prompt, with an edit to USER.md before each. The edit is outside the window."""

import time
from functools import partial

from .. import homes, mock
from ..workload import TURNS, Conversation, percentiles, require, together, wall_ms

WARM_UP = 3


async def refresh(subject, folder, *, rebuilds=100):
    with mock.serving() as url:
        async with subject.rebuilding(url, folder) as rebuild:
            edits = range(1, WARM_UP + rebuilds + 1)
            waits = [await wall_ms(rebuild(homes.edit_user(folder / "home", number))) for number in edits]
    return percentiles(waits[WARM_UP:])


async def compress(subject, folder, *, rebuilds=100, turns_between=2):
    """`compress()`, less the time from the summary request's first byte at the mock to its answer."""
    waits = []
    with mock.serving() as url:
        async with subject.rebuild_runtime(url, folder) as runtime:
            session = await runtime.session(cwd=folder / "project")
            conversation = Conversation(session.id, partial(subject.talk, session))
            await conversation.take(TURNS)
            for number in range(1, WARM_UP + rebuilds + 1):
                await conversation.take(turns_between)
                homes.edit_user(folder / "home", number)
                mock.arrivals(url)
                began = time.monotonic()
                rebuilt = await session.compress()
                seconds = time.monotonic() - began
                require(subject.check_rebuilt(rebuilt).summarised_messages, "compress() summarised nothing")
                model = sum(arrival.answered - arrival.first_byte for arrival in mock.arrivals(url))
                waits.append((seconds - model) * 1000)
    return percentiles(waits[WARM_UP:])


async def at_once(subject, folder, *, sessions=1000):
    """All sessions of one profile call `refresh()` at the same moment, which is when each one's wait starts."""

    async def begin(number):
        session = await runtime.session(cwd=folder / "project")
        await Conversation(number, partial(subject.talk, session)).take()
        return session

    async def rebuild(session):
        subject.check_rebuilt(await session.refresh())
        return (time.monotonic() - began) * 1000

    with mock.serving() as url:
        async with subject.rebuild_runtime(url, folder) as runtime:
            opened = await together(begin, range(sessions))
            homes.edit_user(folder / "home", 1)
            began = time.monotonic()
            waits = await together(rebuild, opened)
    return {"all_ms": max(waits), **percentiles(waits)}
