"""The versions of memory, on files with SQLite and on PostgreSQL."""

import pytest

from stillframe import MemoryWriteError, Runtime, UsageError
from stillframe.store import versions
from stillframe.testing import ScriptedModel
from tests.support.files import files_holding, write
from tests.support.provider import calls, until

pytestmark = pytest.mark.usefixtures("each_store_once")

OFF = {"memory": {"memory_enabled": False}}


def saving(fact):
    return calls(("memory", {"action": "add", "target": "user", "content": fact}))


async def test_each_version_names_its_author_and_a_revert_is_one_more(start, provider):
    provider.script(saving("Has a cat"), "Saved.")
    provider.script(saving("Likes tea"), purpose="review")
    async with start({"memory": {"nudge_interval": 1}}) as runtime:
        memory, session = runtime.memory("alice"), await runtime.session("s", profile="alice")
        await memory.add("user", "Lives in Leeds")
        await session.send("I have a cat")
        await until(lambda: len(provider.sent("review")) == 2)
        history = await memory.history("user")
        assert [(each.by, each.session_id) for each in history] == [("owner", None), ("agent", "s"), ("review", "s")]
        assert "+Has a cat" in history[1].diff and history[0].at <= history[2].at
        await memory.revert("user", history[0].version)
        await session.delete()
    async with start() as runtime:
        memory = runtime.memory("alice")
        history = await memory.history("user")
        assert [each.session_id for each in history] == [None] * 4
        assert (history[-1].version, history[-1].by) == (history[0].version, "owner")
        assert await memory.entries("user") == ["Lives in Leeds"]
        await memory.revert("user", history[2].version)
        assert await memory.entries("user") == ["Lives in Leeds", "Has a cat", "Likes tea"]
        assert await memory.history("memory") == await runtime.memory("bob").history("user") == []


async def test_a_receipt_leads_to_the_version_that_the_model_saw_though_the_file_was_edited_by_hand(on, home):
    async with on(None) as runtime:
        seen = []
        for text in ("\ufeffFirst\r\n\r\n§\r\nSecond\r\n", "Third"):
            write(home / "memories/USER.md", text)
            seen.append((await (await runtime.session()).send("Hello")).receipts[0].sources["USER.md"])
        write(home / "memories/USER.md", "Fourth")
        await runtime.memory().add("user", "Fifth")
        write(home / "memories/USER.md", "")
        history = await runtime.memory().history("user")
        assert [each.version for each in history[:2]] == seen
        assert [each.text for each in history] == ["First\n§\nSecond", "Third", "Fourth", "Fourth\n§\nFifth", ""]
        assert [each.by for each in history] == ["file", "file", "file", "owner", "file"]
        await runtime.memory().revert("user", seen[0])
    assert (home / "memories/USER.md").read_text() == "First\n§\nSecond"
    assert {path.name for path in (home / "memories").iterdir()} == {"USER.md", "USER.md.lock"}


async def test_each_edit_that_a_rebuild_takes_in_has_one_version_whatever_another_runtime_recorded(on, home):
    async with on(None) as runtime, on(None) as other:
        session = await runtime.session()
        await session.send("Hello")

        async def edit(text):
            write(home / "memories/USER.md", text)
            await session.refresh()

        await edit("First")
        await edit("Second")
        await other.memory().add("user", "Third")
        await session.refresh()
        await other.memory().add("user", "Fourth")
        await edit("Fifth")
        await edit("Sixth")
        history = await other.memory().history("user")
    assert [each.text.split()[-1] for each in history] == ["First", "Second", "Third", "Fourth", "Fifth", "Sixth"]
    assert [each.by for each in history] == ["file", "file", "owner", "owner", "file", "file"]


async def test_the_history_is_bounded_by_count_and_by_size(start, monkeypatch):
    monkeypatch.setattr(versions, "VERSIONS", 4)
    monkeypatch.setattr(versions, "BYTES", 1000)
    async with start() as runtime:
        memory = runtime.memory()
        for number in range(6):
            await memory.add("memory", f"Fact {number}")
        assert [each.text[-1] for each in await memory.history("memory")] == list("2345")
        for letter in "ab":
            await memory.add("memory", letter * 900)
        assert [each.text[-1] for each in await memory.history("memory")] == list("ab")


async def test_with_memory_off_no_version_is_recorded(on, home):
    async with on(None, OFF) as runtime:
        memory = runtime.memory()
        await memory.add("user", "Likes quinces")
        await memory.replace("user", "quinces", "Likes medlars")
        await (await runtime.session()).send("Hello")
        assert [each.text for each in await memory.history("user")] == ["Likes medlars"]
    assert files_holding(home, "Likes") == [home / "memories/USER.md"]


async def test_a_revert_to_what_is_no_version_changes_nothing():
    async with Runtime(model=ScriptedModel("ok")) as runtime:
        memory = runtime.memory()
        await memory.add("user", "Likes tea")
        with pytest.raises(MemoryWriteError, match="no version 'abc'"):
            await memory.revert("user", "abc")
        with pytest.raises(UsageError, match="version must be"):
            await memory.revert("user", 0)
        assert [each.text for each in await memory.history("user")] == ["Likes tea"]
