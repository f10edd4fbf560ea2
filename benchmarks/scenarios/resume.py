"""Resuming a session from a small database and from a large one."""

import sqlite3
import statistics
import time
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from stillframe import Runtime
from stillframe.runtime import system_of
from stillframe_actors.ports.store import SessionKey

from .. import homes, mock
from ..workload import MESSAGE_CHARS, REPLY, SYSTEM_PROMPT, TOOLS, TURNS, Conversation, require, together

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
    """One real session, and then this many copies, named by number. The store makes them, without their turns."""

    async def create(number):
        return await system.peers.stores.durable.create(SessionKey(system.profiles[None].key, str(number)), empty)

    async with Runtime(home, tools=TOOLS) as runtime:
        system, session = system_of(runtime), await runtime.session("original")
        await Conversation(session.id, partial(subject.talk, session)).take(TURNS)
        original = await subject.dump(runtime, session)
        empty = replace(original, messages=[], requests=[])
        for first in range(0, count, BATCH):
            require(all(await together(create, range(count)[first : first + BATCH])), "the store refused a copy")
    _copy_turns(home / "stillframe.db")
    async with Runtime(home, tools=TOOLS) as runtime:
        last = await subject.dump(runtime, await runtime.session(str(count - 1), create=False))
    require(last == original, "the store reads a copy differently from its original")


def _copy_turns(path):
    """The first session's messages and receipts, to all the others. The store's own calls would take minutes."""
    with closing(sqlite3.connect(path)) as db:
        [(top,)] = db.execute("SELECT max(slot) FROM slots")
        db.executescript(f"""
            PRAGMA journal_mode = OFF;
            BEGIN;
            CREATE TEMP TABLE m AS SELECT * FROM messages_slots;
            CREATE TEMP TABLE r AS SELECT * FROM requests_slots;
            CREATE TEMP TABLE s AS SELECT * FROM slots WHERE slot IN (SELECT slot FROM m UNION SELECT slot FROM r);
            CREATE TEMP TABLE copies AS SELECT row_id AS copy, {top} + row_id * (SELECT max(slot) FROM s) AS shift
                FROM sessions WHERE row_id NOT IN (SELECT session FROM m) ORDER BY row_id;
            INSERT INTO slots SELECT slot + shift, body FROM copies CROSS JOIN s;
            INSERT INTO messages_slots SELECT copy, number, place, bytes, slot + shift FROM copies CROSS JOIN m;
            INSERT INTO requests_slots SELECT NULL, copy, number, unsent, bytes, slot + shift
                FROM copies CROSS JOIN r;
            UPDATE sessions SET requests = (SELECT count(*) FROM r);
            COMMIT;
            PRAGMA journal_mode = WAL;
        """)


async def _median_wait(subject, home, url, numbers):
    """In a new runtime, from `runtime.session()` to the first byte of that session's next request."""

    async def wait(name):
        mock.arrivals(url)
        began = time.monotonic()
        session = await runtime.session(str(name), create=False)
        await Conversation(name, partial(subject.talk, session)).take()
        (request,) = mock.arrivals(url)
        least = len(SYSTEM_PROMPT) + TURNS * (MESSAGE_CHARS + len(REPLY))
        require(request.body_bytes > least, "the history was not resumed")
        return (request.first_byte - began) * 1000

    async with Runtime(home, tools=TOOLS) as runtime:
        await wait("original")  # opens the connections
        return statistics.median([await wait(number) for number in numbers])
