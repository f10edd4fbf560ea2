"""Turn latency while other sessions of the same profile write memory and compress."""

import itertools
from functools import partial

import anyio

from stillframe import Runtime

from .. import homes, mock
from ..workload import SESSIONS, TOOLS, TURNS, Conversation, percentiles, require, together

PHASE_SECONDS = 1


async def contention(subject, folder, *, sessions=SESSIONS, others=10, rate=100, rounds=3):
    """Quiet and busy seconds alternate. In each, `rate` turns are timed and each other session takes one.

    In a busy second, each other session's turn is followed by a memory write and a compression.
    """
    waits, edits = {"quiet": [], "busy": []}, itertools.count(1)

    async def begin(number, turns):
        session = await runtime.session(str(number))
        await (conversation := Conversation(number, partial(subject.talk, session))).take(turns)
        return session, conversation

    async def timed_turn(conversation, due, phase):
        """Timed from when it was due, so that a stalled event loop cannot hide its own delay."""
        await anyio.sleep_until(due)
        await conversation.take()
        waits[phase].append((anyio.current_time() - due) * 1000)

    async def other_turn(session, conversation, due, phase):
        await anyio.sleep_until(due)
        await conversation.take()
        if phase == "busy":
            await runtime.memory().replace("memory", f"<{session.id}>", f"<{session.id}> saw edit {next(edits)}.")
            rebuilt = await session.compress()
            require(rebuilt.summarised_messages and "MEMORY.md" in rebuilt.changed, "a compression did nothing")

    with mock.serving() as url:
        async with Runtime(homes.write_home(folder / "home", url), tools=TOOLS) as runtime:
            for number in range(others):
                await runtime.memory().add("memory", f"<{number}> saw nothing.")
            busy = await together(begin, range(others), TURNS)
            timed = itertools.cycle(await together(begin, range(others, others + sessions), 1))
            for phase in ["quiet", "busy"] * rounds:
                start = anyio.current_time() + 0.02  # by then the tasks below are all waiting
                async with anyio.create_task_group() as tasks:
                    for index in range(rate):
                        tasks.start_soon(timed_turn, next(timed)[1], start + PHASE_SECONDS * index / rate, phase)
                    for index, other in enumerate(busy):
                        tasks.start_soon(other_turn, *other, start + PHASE_SECONDS * index / others, phase)
    return {**percentiles(waits["quiet"], "quiet_"), **percentiles(waits["busy"], "busy_")}
