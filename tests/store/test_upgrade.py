"""Stores that earlier releases wrote are upgraded whole, or not at all."""

import io
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest

from stillframe.store import upgrade
from tests.store.formats.make_dialects import MODELS, SHIP, speaking
from tests.store.formats.saving import FOLDER, load
from tests.support import postgres
from tests.support.files import write
from tests.support.small_disk import ROOT, on_a_small_disk

FORMAT_1 = "7952fad"  # the release that wrote it
VERSIONS = sorted(int(path.stem.rpartition("-")[2]) for path in FOLDER.glob("dialects-*.json"))
MARKER = re.compile(r',"(cache_control|prompt_cache_breakpoint)":\{[^{}]*\}')  # these move to the newest message

OLD_PROCESS = """
import sys, anyio
from stillframe import Runtime, StoreError
from stillframe.testing import ScriptedModel

async def main(home, url=None):
    config = {"sessions": {"store": url}, "memory": {"provider": "postgres"}} if url else {}
    async with Runtime(home, config=config, model=ScriptedModel("Hello.", "Too late.")) as runtime:
        session = await runtime.session("s")
        print((await session.send("Hello")).text, flush=True)
        await anyio.to_thread.run_sync(input)
        attempts = [lambda: session.send("Again"), session.refresh, session.delete, lambda: runtime.session("new")]
        for attempt in attempts:
            try:
                await attempt()
                print("written")
            except StoreError:
                print("refused")

anyio.run(main, *sys.argv[1:])
"""


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    return request.getfixturevalue("url") if request.param == "postgres" else None


def restore(version, home, url):
    load(f"dialects-{version}", home, url)
    for dialect in () if url else MODELS:
        write(home / f"profiles/{dialect}/memories/USER.md", "Lives in Bergen")


def format_of(home, url):
    if url:
        return postgres.sql(url, "SELECT version FROM stillframe.format")[0][0]
    with closing(sqlite3.connect(home / "stillframe.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return database.execute("PRAGMA user_version").fetchone()[0]


async def goes_on(version, home, url):
    for dialect, last in json.loads((FOLDER / f"dialects-{version}.json").read_bytes()).items():
        async with speaking(dialect, home, url) as (runtime, model):
            session = await runtime.session("talk", profile=dialect, create=False)
            assert "On its way to Oslo" in (await session.send(SHIP, turn_id="parcel")).text and model.last is None
            assert [m.text for m in await session.history(offset=-2, limit=1)] == ["Thanks."]
            reply = await session.send("Hello again.")
            assert MARKER.sub("", model.last).startswith(MARKER.sub("", last).removesuffix("]}"))
            assert reply.stale == ["USER.md"] and await runtime.memory(dialect).entries("user") == ["Lives in Bergen"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_session_in_each_dialect_extends_its_last_request(version, home, store_url):
    restore(version, home, store_url)
    await goes_on(version, home, store_url)


async def test_an_old_session_can_be_listed_forked_and_rewound_past_its_summary(home, store_url):
    restore(1, home, store_url)
    async with speaking("anthropic_messages", home, store_url) as (runtime, model):
        [info] = await runtime.sessions(profile="anthropic_messages")
        assert info.title.startswith("Hello. Hello.") and info.turns == 6
        session = await runtime.session("talk", profile="anthropic_messages")
        await (await session.fork(drop_turns=1)).send("In the copy.")
        assert "What is this?" in model.last and "Thanks." not in model.last
        await session.rewind(turns=5)
        await session.send("From the start.")
        assert "Hello. Hello." in model.last and len(await session.history()) == 4


async def test_a_call_that_was_running_when_the_old_release_stopped_is_not_run_again(home, store_url):
    restore(1, home, store_url)
    async with speaking("responses", home, store_url, at_tool=pytest.fail) as (runtime, model):
        session = await runtime.session("cut", profile="responses", create=False)
        assert (await session.send(SHIP, turn_id="parcel")).interrupted
        await session.send("Did it go?")
    assert "its outcome is unknown" in model.last


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_upgrade_survives_kill_9_before_any_statement(home, store_url, long):
    restore(1, home, store_url)
    command = [sys.executable, "-m", "tests.store.upgrade_victim", home, *filter(None, [store_url])]
    kills = 0
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as victim:
        while format_of(home, store_url) == 1:
            print(kills * (1 if long else 7 if store_url else 37), file=victim.stdin, flush=True)
            assert int(victim.stdout.readline()) in (0, -signal.SIGKILL)
            kills += 1
    print(f"{kills} attempts")
    assert kills > 4
    await goes_on(1, home, store_url)


def test_an_upgrade_on_a_full_disk_changes_nothing_and_works_once_there_is_room(home, anyio_backend):
    program = """
from tests.store.test_upgrade import format_of, goes_on, restore

async def main():
    restore(1, home, None)
    with pytest.raises(OSError):
        (home / "filler").write_bytes(bytes(3_000_000))
    os.truncate(home / "filler", (home / "filler").stat().st_size - 65_536)  # room to begin, and not to finish
    with pytest.raises(StoreError, match="could not be upgraded to format 2, and is unchanged.*full"):
        async with Runtime(home) as runtime:
            await runtime.sessions()
    (home / "filler").unlink()
    assert format_of(home, None) == 1
    await goes_on(1, home, None)
"""
    on_a_small_disk(home, anyio_backend, program)


async def test_a_slow_upgrade_reports_its_progress(home, on, monkeypatch, caplog):
    restore(1, home, None)
    monkeypatch.setattr(upgrade, "PROGRESS_SECONDS", 0)
    async with on(None) as runtime:
        await runtime.sessions()
    assert [message.rpartition(": ")[2] for message in caplog.messages] == [f"{n} of 4 sessions" for n in (1, 2, 3, 4)]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_process_of_the_old_release_that_is_still_running_can_write_nothing(home, store_url, on, tmp_path):
    archive = subprocess.run(["git", "archive", FORMAT_1, "runtime", "actors"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone that has commit {FORMAT_1}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as release:
        release.extractall(tmp_path, filter="data")
    command = [sys.executable, "-c", OLD_PROCESS, home, *filter(None, [store_url])]
    variables = os.environ | {"PYTHONPATH": f"{tmp_path}/runtime:{tmp_path}/actors"}
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as old:
        assert old.stdout.readline() == "Hello.\n" and format_of(home, store_url) == 1
        async with on(store_url) as runtime:
            session = await runtime.session("s", create=False)
            assert old.communicate("\n")[0].split() == ["refused"] * 4
            assert [message.text for message in await session.history()] == ["Hello", "Hello."]
