"""One profile cannot stall another. Each test holds a shared thing for good, so none of them depends on a timing."""

import os
import sqlite3
import threading
from contextlib import closing

import anyio
import pytest

from stillframe import Image, StoreError
from stillframe.store import reads
from tests.session.support import meanwhile
from tests.support.files import files_holding
from tests.support.provider import calls, until

PHOTO = Image(os.urandom(2**20), "image/png")


async def test_commits_go_on_while_a_deletion_waits_for_another_program_to_stop_reading(start, home):
    async with start() as runtime:
        doomed, other = [await runtime.session(profile=name) for name in ("ann", "bob")]
        await doomed.send("secret")
        with closing(sqlite3.connect(home / "stillframe.db")) as reader:
            reader.executescript("BEGIN; SELECT count(*) FROM sessions")
            async with meanwhile(doomed.delete) as deleted:
                while await runtime.sessions(profile="ann"):
                    await anyio.sleep(0.005)
                for _ in range(3):
                    await other.send("Hello")
                assert not deleted
                reader.rollback()
        assert not files_holding(home, "secret")


async def test_slow_reads_of_one_profile_hold_up_neither_turns_nor_the_reads_of_another(start, monkeypatch):
    release, history, held = threading.Event(), reads.history, []

    def slow_for_ann(sql, key, *span):
        if key.id == "ann":
            held.append(key)
            release.wait(60)
        return history(sql, key, *span)

    monkeypatch.setattr(reads, "history", slow_for_ann)
    async with start() as runtime, anyio.create_task_group() as tasks:
        ann, bob = [await runtime.session(name, profile=name) for name in ("ann", "bob")]
        for _ in range(40):
            tasks.start_soon(ann.history)
        await until(lambda: held)
        with anyio.fail_after(20):
            await ann.send("Hello", turn_id="1")
            await bob.send("Hello", turn_id="1")
            assert len(await bob.history()) == 2
        release.set()


async def test_a_profile_that_fills_the_ram_store_is_told_the_limit_and_others_go_on(start, monkeypatch):
    monkeypatch.setattr("stillframe.store.ram_limit.FULL_BYTES", 4 * 2**20)
    monkeypatch.setattr("stillframe.store.ram_limit.LITTLE_BYTES", 2**20)
    async with start({"sessions": {"persist": False}}) as runtime:
        for _ in range(2):  # the room comes back
            album = await runtime.session(profile="ann")
            for _ in range(3):
                await album.send("Look", images=[PHOTO])
            with pytest.raises(StoreError, match="limit of 4 MiB of RAM"):
                await album.send("Look", images=[PHOTO])
            assert (await (await runtime.session(profile="bob")).send("Hello")).text == "ok"
            await album.delete()


async def test_slow_sync_tools_of_one_profile_leave_a_thread_for_another(start, provider):
    release, running = threading.Event(), []

    def wait(number: int) -> str:
        running.append(number)
        return str(release.wait(60))

    def quick() -> str:
        return "quick"

    provider.script(calls(*[("wait", {"number": number}) for number in range(8)]), calls(("quick", {})))
    async with start({"limits": {"tool_threads": 2}}, tools=[wait, quick]) as runtime:
        ann, bob = [await runtime.session(profile=name) for name in ("ann", "bob")]
        async with meanwhile(ann.send, "Go"):
            await until(lambda: len(running) == 2)
            await bob.send("Go")
            assert (await bob.history())[-2].text == "quick" and len(running) == 2
            release.set()


async def test_the_time_that_a_call_waits_for_a_thread_is_not_part_of_its_timeout(start, provider):
    def nap(number: int) -> str:
        threading.Event().wait(0.1)
        return "rested"

    provider.script(calls(*[("nap", {"number": number}) for number in range(12)]))
    async with start({"limits": {"tool_threads": 1}, "agent": {"tool_timeout": 1}}, tools=[nap]) as runtime:
        await (await runtime.session()).send("Go")
    assert [message["content"] for message in provider.last.messages[-12:]] == ["rested"] * 12


async def test_a_call_that_never_gets_a_thread_is_reported_as_not_run(start, provider, monkeypatch):
    monkeypatch.setattr("stillframe.tools.function.CANCEL_GRACE_SECONDS", 0)
    release = threading.Event()

    def hang(number: int) -> None:
        release.wait(60)

    provider.script(calls(("hang", {"number": 1}), ("hang", {"number": 2})))
    async with start({"limits": {"tool_threads": 1}, "agent": {"tool_timeout": 0.05}}, tools=[hang]) as runtime:
        await (await runtime.session()).send("Go")
        release.set()
    not_run, timed_out = sorted(message["content"] for message in provider.last.messages[-2:])
    assert "timed out" in timed_out and "was not run" in not_run
