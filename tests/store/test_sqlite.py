"""The database file: erasure, damage, and sharing it between processes."""

import json
import random
import re
import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from functools import partial

import anyio
import pytest

from stillframe import Runtime, StoreError, SupersededError
from stillframe.runtime import system_of
from stillframe.store.sqlite import SqliteEngine
from tests.store.test_contract import said, search
from tests.support.files import files_holding
from tests.support.provider import until

pytestmark = pytest.mark.parametrize("anyio_backend", ["asyncio"])  # the contract tests cover both


def markers_in(home):
    files = (path.read_bytes() for path in home.rglob("*") if path.is_file())
    return {marker.decode() for data in files for marker in re.findall(rb"mark\d+x", data)}


async def churn(runtime, provider, home, seed, rounds):
    """Interleave sessions of many sizes, each with its own marker, and check the files after each round."""
    dice, living, made = random.Random(seed), {}, 0

    def text(marker):
        return f"{marker} " * int(2 ** dice.uniform(0, 9.5))

    provider.defaults["turn"] = lambda request: request.messages[-1]["content"][:400].replace(" ", "-")
    for _ in range(rounds):
        while len(living) < 30:
            marker = f"mark{(made := made + 1)}x"
            living[marker] = await runtime.session(marker, profile=f"p{made % 9}", instructions=text(marker))
        async with anyio.create_task_group() as tasks:
            for marker in dice.sample(list(living), 15):
                turn_id = f"{dice.random()}{text(marker)}"[:200]
                tasks.start_soon(partial(living[marker].send, text(marker), turn_id=turn_id))
        await search(runtime, "anything", f"p{dice.randrange(9)}")
        for marker in dice.sample(list(living), 4):
            await living.pop(marker).delete()
        if dice.random() < 0.3:
            await runtime.delete_profile(f"p{(gone := dice.randrange(9))}")
            living = {marker: session for marker, session in living.items() if int(marker[4:-1]) % 9 != gone}
        assert markers_in(home) == set(living)


async def test_no_file_keeps_any_text_of_deleted_sessions_however_they_were_interleaved(on, provider, home, long):
    async with on(None, {"memory": {"nudge_interval": 0}}) as runtime:
        await churn(runtime, provider, home, seed=1, rounds=1000 if long else 25)


async def test_a_large_profile_is_erased_with_its_name_and_its_space_is_used_again(on, home):
    sizes = []
    async with on(None) as runtime:
        for _ in range(3):
            async with anyio.create_task_group() as tasks:
                for number in range(210):
                    text = f"secret {number} "
                    tasks.start_soon(partial(runtime.session, text, profile="secret", instructions=text * 100))
            assert files_holding(home, "secret")
            await runtime.delete_profile("secret")
            assert not files_holding(home, "secret") and not await runtime.sessions(profile="secret")
            sizes.append((home / "stillframe.db").stat().st_size)
    assert sizes[-1] < sizes[0] * 1.1


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
async def test_forks_share_a_large_message_until_the_last_of_them_is_deleted(on, home, order):
    text = "a long story " * 5000
    async with on(None) as runtime:
        first = await runtime.session("first")
        await first.send("Hello")
        await first.send(text)
        second = await first.fork()
        family = [first, second, await second.fork()]
        with closing(sqlite3.connect(home / "stillframe.db")) as database:
            assert database.execute("SELECT count(*) FROM slots WHERE length(body) > 60000").fetchone() == (1,)
        for index in order:
            assert await said(family[index]) == ["Hello", text]
            await family[index].delete()
        assert not files_holding(home, "a long story")


async def test_words_are_forgotten_in_every_fork_that_shares_them(on, home):
    async with on(None) as runtime:
        first = await runtime.session("first", profile="ada")
        await first.send("I live in Quillhaven. " + "More. " * 500)
        second = await first.fork()
        await runtime.forget("Quillhaven", profile="ada")
        assert not files_holding(home, "Quillhaven")
        assert await said(first) == await said(second) and (await said(second))[0].count("More.") == 500


async def test_a_plain_turn_costs_one_read_and_one_transaction(on, monkeypatch):
    monkeypatch.setattr("stillframe.store.running.SHOW_SECONDS", 60)  # a longer turn also shows as running
    run, runs = SqliteEngine.run, []

    def counting(engine, mode, work):
        runs.append((mode, verbs := []))
        return run(engine, mode, lambda sql: work(lambda text, row: verbs.append(text.split()[0]) or sql(text, row)))

    async with on(None) as runtime:
        session = await runtime.session()
        await session.send("This one also gives the session its title.")
        monkeypatch.setattr(SqliteEngine, "run", counting)
        await session.send("hello")
    assert runs == [
        ("statement", ["SELECT"]),
        ("write", ["INSERT", "UPDATE", "INSERT", "INSERT"]),
    ]


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"not a database at all" * 100), "damaged .*not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:20000]), "damaged .*malformed"),
        (
            lambda path: path.write_bytes((data := path.read_bytes())[:16384] + b"\xff" * 4096 + data[20480:]),
            "damaged",
        ),
        (lambda path: execute(path, "PRAGMA user_version = 99"), "has format 99"),
        (lambda path: execute(path, "PRAGMA application_id = 7"), "not a Stillframe database"),
    ],
    ids=["garbage", "cut short", "a bad page", "newer", "foreign"],
)
async def test_a_damaged_or_newer_database_is_refused_by_name_and_left_as_it_is(on, home, spoil, cause):
    async with on(None) as runtime:
        await (await runtime.session()).send("hello")
    spoil(home / "stillframe.db")
    before = {path: path.read_bytes() for path in home.iterdir()}
    with pytest.raises(StoreError, match=rf"stillframe\.db.*({cause})"):
        await on(None).__aenter__()
    assert {path: path.read_bytes() for path in home.iterdir()} == before


async def test_a_newer_database_that_crashed_keeps_its_log(on, home, tmp_path):
    async with on(None) as runtime:
        await (await runtime.session()).send("hello")
        execute(home / "stillframe.db", "PRAGMA user_version = 99")
        crashed = shutil.copytree(home, tmp_path / "what a crash? #1 leaves")
    files = [crashed / "stillframe.db", crashed / "stillframe.db-wal"]
    before = [path.read_bytes() for path in files]
    with pytest.raises(StoreError, match="has format 99"):
        await Runtime(crashed).__aenter__()
    assert [path.read_bytes() for path in files] == before


async def test_a_damaged_record_fails_its_own_session_by_the_database_s_name(on, home):
    async with on(None) as runtime:
        for name in ("hurt", "whole"):
            await (await runtime.session(name)).send(f"this is {name}")
    data = (home / "stillframe.db").read_bytes()
    (home / "stillframe.db").write_bytes(data.replace(b"this is hurt", b"this is \xff\xff\xff\xff"))
    async with on(None) as runtime:
        hurt = await runtime.session("hurt")
        with pytest.raises(StoreError, match=r"stillframe\.db holds a damaged record"):
            await hurt.send("more")
        assert (await (await runtime.session("whole")).send("more")).text == "ok"
        await hurt.delete()
        assert [info.id for info in await runtime.sessions()] == ["whole"]


async def test_an_erasure_that_a_reader_holds_up_says_so_and_is_finished_by_the_next(on, home, monkeypatch):
    monkeypatch.setattr("stillframe.store.writer.SCRUB_SECONDS", 0.2)
    async with on(None) as runtime:
        await (await runtime.session(profile="alice")).send("secret")
        with closing(sqlite3.connect(home / "stillframe.db")) as reader:
            reader.executescript("BEGIN; SELECT count(*) FROM sessions")
            with pytest.raises(StoreError, match="may still hold deleted text"):
                await runtime.delete_profile("alice")
        await runtime.delete_profile("alice")
        assert not files_holding(home, "secret")


async def test_a_search_over_the_index_limit_says_so(on, monkeypatch):
    monkeypatch.setattr("stillframe.store.search.INDEX_BYTES", 1)
    monkeypatch.setattr("stillframe.store.search.MESSAGES_PER_STEP", 1)
    async with on(None) as runtime:
        await (await runtime.session()).send("hello")
        with pytest.raises(StoreError, match="search index is over the limit"):
            await system_of(runtime).peers.stores.durable.search("", "hello", 1)


OTHER_PROCESS = """
import anyio, json, sys
from stillframe import Runtime, SupersededError

async def main():
    async with Runtime(sys.argv[1], config=json.loads(sys.argv[2])) as runtime:
        session = await runtime.session("shared")
        for number in range(15):
            await (await runtime.session()).delete()
            while True:
                try:
                    await session.send(f"there {number}")
                    break
                except SupersededError:
                    pass
anyio.run(main)
"""


async def test_two_processes_share_one_database_and_one_session_without_a_fork(on, home, provider):
    acknowledged, config = [f"there {number}" for number in range(15)], {"memory": {"nudge_interval": 0}}
    command = [sys.executable, "-c", OTHER_PROCESS, home, json.dumps(provider.config(**config))]
    async with on(None, config) as runtime, await anyio.open_process(command, stderr=None) as other:
        session = await runtime.session("shared")
        await until(provider.sent, 60)
        while other.returncode is None:
            await (await runtime.session()).delete()
            with suppress(SupersededError):
                await session.send(text := f"here {len(acknowledged)}")
                acknowledged.append(text)
            await anyio.sleep(random.uniform(0, 0.05))
        assert other.returncode == 0
        history = await said(session)
    assert sorted(history) == sorted(acknowledged)
    for request in provider.sent():
        *earlier, asked = (message["content"] for message in request.messages if message["role"] == "user")
        assert earlier == history[: len(earlier)], f"{asked} was answered from a history that is not the stored one"
