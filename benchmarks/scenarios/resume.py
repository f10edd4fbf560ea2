"""Resuming a session from a small database and from a large one."""

import sqlite3
import statistics
import time
from contextlib import closing
from functools import partial

from stillframe import Runtime

from .. import homes, mock
from ..workload import MESSAGE_CHARS, REPLY, SYSTEM_PROMPT, TOOLS, TURNS, Conversation, require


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
    """One real session, receipts included, and then this many copies, named by number."""
    async with Runtime(home, tools=TOOLS) as runtime:
        session = await runtime.session("original")
        await Conversation(session.id, partial(subject.talk, session)).take(TURNS)
    with closing(sqlite3.connect(home / "stillframe.db")) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536")
        with db:
            _copy_rows(db, count)
        db.execute("PRAGMA journal_mode = WAL")
        [(stored,)] = db.execute("SELECT count(*) FROM messages_slots")
    require(stored == 2 * TURNS * (count + 1), f"the store has {stored} messages")


def _copy_rows(db, count):
    """In SQL, since the store's own calls would take minutes. Copies share the snapshot, as real sessions do."""
    db.execute("CREATE TEMP TABLE copies (copy INTEGER PRIMARY KEY)")
    db.executemany("INSERT INTO copies VALUES (?)", [(copy,) for copy in range(1, count + 1)])
    [(slots,)] = db.execute("SELECT max(slot) FROM slots")
    common = {"session": "session + copy", "slot": f"slot + copy * {slots}", "row_id": "NULL"}
    for (table,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
        columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]
        if table in ("sessions", "slots") or "session" in columns:
            changed = common | ({"row_id": "row_id + copy", "id": "copy - 1"} if table == "sessions" else {})
            values = ", ".join(changed.get(column, column) for column in columns)
            where = "WHERE slot NOT IN (SELECT slot FROM snapshots_slots)" if table == "slots" else ""
            db.execute(f"CREATE TEMP TABLE original AS SELECT * FROM {table} {where}")
            db.execute(f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN original")
            db.execute("DROP TABLE original")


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
