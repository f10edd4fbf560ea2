"""Reports and budget checks over a month of a busy ledger."""

import sqlite3
import statistics
import time
from contextlib import closing

from stillframe import Runtime
from stillframe.testing import ScriptedModel

from ..workload import require

MONTH = 30 * 86_400
PRICED = {"model": {"price": {"input": 3, "output": 15}}, "memory": {"nudge_interval": 0}}
TURNS = 20


async def ledger(subject, folder, *, requests=1_000_000, profiles=1000, samples=3):
    """The floor is SQLite's own sum of one column of the same rows."""
    await _fill(folder, requests, profiles)
    figures = {"report_ms": [], "days_ms": [], "floor_ms": [], "budgeted_turn_ms": [], "turn_ms": []}
    async with Runtime(folder, config=PRICED, model=ScriptedModel(*["ok"] * 2 * TURNS * samples)) as runtime:
        for _ in range(samples):
            for name, by in (("report_ms", ["profile", "model"]), ("days_ms", ["day", "cause"])):
                began = time.monotonic()
                rows = await runtime.usage(since="31d", by=by)
                figures[name].append((time.monotonic() - began) * 1000)
                require(sum(row.requests for row in rows) >= requests, "the report left requests out")
            figures["floor_ms"].append(_sum_column(folder))
            for name, budget in (("budgeted_turn_ms", {"monthly_usd": 1e9}), ("turn_ms", {})):
                runtime.configure("tenant-0", {"budget": budget})
                figures[name].append(await _median_turn(await runtime.session(profile="tenant-0")))
    return figures


async def _fill(home, requests, profiles):
    """One real request of each profile, copied evenly over the month before it, with models and causes in turn."""
    async with Runtime(home, config=PRICED, model=ScriptedModel(*["ok"] * profiles)) as runtime:
        for number in range(profiles):
            await (await runtime.session(profile=f"tenant-{number}")).send("Hello")
    copies = requests // profiles
    with closing(sqlite3.connect(home / "stillframe.db")) as db, db:
        db.execute(f"""
            WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {copies - 1})
            INSERT INTO ledger SELECT profile, at - n * {MONTH / copies}, id, agent, 'model-' || (n % 3), purpose,
                iif(n % 7, cause, 'ttl_expired'), requests, input_tokens, output_tokens, cache_read_tokens,
                cache_write_tokens, cost, lost_cost, failed, estimated, unpriced, simulated
            FROM ledger CROSS JOIN copies
        """)


def _sum_column(home):
    with closing(sqlite3.connect(home / "stillframe.db")) as db:
        began = time.monotonic()
        db.execute("SELECT sum(cost) FROM ledger").fetchall()
        return (time.monotonic() - began) * 1000


async def _median_turn(session):
    waits = []
    for _ in range(TURNS):
        began = time.monotonic()
        await session.send("Hello")
        waits.append((time.monotonic() - began) * 1000)
    return statistics.median(waits)
