"""kill -9 under load, a full disk and a read-only home."""

import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter

from tests.reliability import victim
from tests.support.small_disk import ROOT, on_a_small_disk


def kill_one(parent, chance):
    """Start a victim, kill it at a random moment, and return all that it said."""
    print(file=parent.stdin, flush=True)
    lines = (tuple(line.split()) for line in iter(parent.stdout.readline, ""))
    said = [next(lines)]
    for _ in range(chance.choice([0, *range(10, 200, 10)])):  # sometimes while it is still starting
        said.append(next(lines))
        assert said[-1][0] != "died", "the victim failed by itself"
    time.sleep(chance.uniform(0, 0.02))
    os.kill(int(said[0][2]), signal.SIGKILL)
    while said[-1][0] != "died":
        said.append(next(lines))
    assert said[-1][2] == str(-signal.SIGKILL)
    return said


async def test_nothing_acknowledged_is_lost_to_kill_9(home, anyio_backend, long):
    done = {kind: [] for kind in ("turn", "memory", "rebuild", "pause", "resolve")}
    ran, caught, approved, waiting, chance = Counter(), Counter(), set(), set(), random.Random(9)
    command = [sys.executable, "-m", "tests.reliability.victim", home, anyio_backend]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        for _ in range(kills := 100 if long else 14):
            said = kill_one(parent, chance)
            for verb, kind, token in said:
                done[kind].append(token) if verb == "done" else ran.update([token] * (verb == "ran"))
            approved |= {token for verb, kind, token in said if (verb, kind) == ("began", "resolve")}
            caught.update({kind for verb, kind, token in said if verb == "began" and ("done", kind, token) not in said})
    print(f"{kills} kills; under way at a kill: {dict(caught)}; acknowledged: { {k: len(v) for k, v in done.items()} }")
    assert set(caught) == set(done), "the kills missed one kind of operation"
    assert set(ran.values()) == {1}, "a tool call ran twice"
    assert set(done["resolve"]) <= {token for token in ran if token.endswith("$")} <= approved

    async with victim.runtime_on(home) as runtime:
        for profile, session_id in victim.SESSIONS:
            session = await runtime.session(session_id, profile=profile, create=False)
            assert (await session.send("still there?")).text == "ok"
            history = await session.history()
            waiting |= set(map(victim.token_of, await session.pending()))
            mine = [token for token in done["turn"] if token.startswith(f"{profile}/{session_id}/")]
            assert [message.text for message in history if message.text in set(mine)] == mine
            assert (await session.receipts())[-1].generation >= sum(
                f"{profile}/{session_id}/" in t for t in done["rebuild"]
            )
        entries = {entry for profile in ("alice", "bob") for entry in await runtime.memory(profile).entries("user")}
    assert set(done["pause"]) - approved <= waiting and waiting.isdisjoint(ran)
    assert entries >= set(done["memory"])
    assert sqlite3.connect(home / "stillframe.db").execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert len(list(home.rglob(".mem_*"))) <= 2, "interrupted writes pile up"


def test_a_full_disk_fails_clearly_and_the_session_goes_on_once_there_is_room(home, anyio_backend):
    on_a_small_disk(
        home,
        anyio_backend,
        """
async def main():
    async with Runtime(home, model=Model()) as runtime:
        session = await runtime.session()
        await session.send("before")
        await runtime.memory().add("user", "Old")
        with pytest.raises(OSError):
            (home / "filler").write_bytes(bytes(3_000_000))
        with pytest.raises(StoreError, match="stillframe.db.*full"):
            await session.send("x" * 50_000)
        with pytest.raises(MemoryWriteError, match="USER.md.*No space"):
            await runtime.memory().add("user", "New")
        with pytest.raises(StoreError):
            await session.refresh()
        (home / "filler").unlink()
        assert (await session.send("after")).receipts[0].generation == 0
        assert [message.text for message in await session.history()] == ["before", "ok", "after", "ok"]
        assert await runtime.memory().entries("user") == ["Old"]
""",
    )


def test_a_read_only_home_fails_clearly_and_loses_nothing(home, anyio_backend):
    on_a_small_disk(
        home,
        anyio_backend,
        """
def remount(mode):
    subprocess.run(["mount", "-o", f"remount,bind,{mode}", home], check=True)

async def converse(**config):
    async with Runtime(home, model=Model(), config=config) as runtime:
        session = await runtime.session("s")
        await session.send("hello")
        return len(await session.history())

async def main():
    remount("ro")
    assert await converse(sessions={"persist": False}) == 2
    async with Runtime(home, model=Model()) as runtime:
        with pytest.raises(MemoryWriteError, match="Read-only"):
            await runtime.memory().add("user", "New")
    for turns in (1, 2):
        with pytest.raises(StoreError, match="stillframe.db"):
            await converse()
        remount("rw")
        assert await converse() == turns * 2
        remount("ro")
""",
    )
