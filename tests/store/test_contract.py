"""What every store and memory backend must do: SQLite with files, and PostgreSQL."""

import anyio
import pytest
from msgspec.structs import replace

from stillframe import MemoryWriteError, SessionNotFoundError, StoreError, SupersededError, TurnConflictError, hooks
from stillframe.runtime import system_of
from stillframe_actors.ports.store import SessionKey, Setup
from tests.support.provider import calls, until

AWKWARD = 'it\'s {a} 100% "?" %s \\ \0 東京 🙂'


async def said(session):
    return [message.text for message in await session.history() if message.role == "user"]


async def search(runtime, query, profile="", limit=10):
    return await system_of(runtime).peers.stores.durable.search(profile, query, limit)


async def test_a_restart_keeps_history_turn_ids_and_the_request_prefix(start, provider):
    name = AWKWARD.replace("\0", "")
    async with start() as runtime:
        session = await runtime.session(name, profile=name, instructions="first")
        await runtime.session(name, profile=name, instructions="second")
        await session.refresh()
        provider.script(calls(("memory", {"action": "add", "target": "user", "content": "Likes tea"})), "Saved.")
        await session.send(AWKWARD, turn_id=name)
    before = provider.last
    async with start() as runtime:
        session = await runtime.session(name, profile=name, create=False)
        assert (await session.send(AWKWARD, turn_id=name)).text == "Saved."
        with pytest.raises(TurnConflictError):
            await session.send("other", turn_id=name)
        assert (await session.send("next")).stale == ["USER.md"]
        assert await said(session) == [AWKWARD, "next"]
        assert [(info.id, info.turns) for info in await runtime.sessions(profile=name)] == [(name, 2)]
    assert provider.last.extends(before) and "second" in provider.last.system


async def test_a_record_that_cannot_be_encoded_leaves_nothing_and_spares_its_batch(start):
    async with start() as runtime:
        await runtime.session("first")
        store = system_of(runtime).peers.stores.durable
        dump = await store.dump(SessionKey("", "first"))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(store.create, SessionKey("", "good"), dump)
            with pytest.raises(StoreError, match="not valid Unicode"):
                await store.create(SessionKey("", "bad"), replace(dump, setup=Setup("/caf\udce9", None)))
        assert {info.id for info in await runtime.sessions()} == {"first", "good"}
        assert (await (await runtime.session("bad")).send("hello")).text


async def test_a_session_that_moves_away_and_back_has_one_history(start, provider):
    async with start() as a, start() as b:
        for number, runtime in enumerate((a, b, a)):
            await (await runtime.session("s")).send(f"turn {number}")
        assert await said(await b.session("s")) == ["turn 0", "turn 1", "turn 2"]
    first, second, third = provider.sent()
    assert second.extends(first) and third.extends(second)


async def test_an_owner_that_is_superseded_mid_turn_commits_nothing(start, provider):
    async def lose(session):
        with pytest.raises(SupersededError):
            await session.send("lost")

    async with start() as a, start() as b:
        go_on = provider.hold()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lose, await a.session("s"))
            await until(provider.sent)
            await (await b.session("s")).send("kept")
            go_on.set()
        assert await said(await a.session("s")) == ["kept"]


async def test_deleting_takes_only_what_was_named_and_spares_a_shared_snapshot(start):
    async with start() as runtime:
        for profile in ("alice", "bob"):
            await runtime.memory(profile).add("user", f"Is {profile}")
            for name in ("one", "two"):
                await (await runtime.session(name, profile=profile)).send(f"{profile} {name}")
        await (await runtime.session("one", profile="bob")).delete()
        await runtime.delete_profile("alice")
    async with start() as runtime:
        assert await runtime.sessions(profile="alice") == []
        assert await runtime.memory("alice").entries("user") == []
        assert await runtime.memory("bob").entries("user") == ["Is bob"]
        with pytest.raises(SessionNotFoundError):
            await runtime.session("one", profile="bob", create=False)
        await (session := await runtime.session("two", profile="bob")).send("more")
        assert await said(session) == ["bob two", "more"]


async def test_every_runtime_lists_the_same_profiles_by_their_real_names(start):
    names = sorted(["alice", AWKWARD, "\ud800"])
    async with start() as a, start() as b:
        await a.session(profile=names[0])
        for name in names[1:]:
            await a.memory(name).add("user", "Exists")
        assert await system_of(b).profiles.names() == names
        await b.delete_profile("alice")
        assert await system_of(a).profiles.names() == names[1:]
        await a.session(profile="alice")
        assert await system_of(b).profiles.names() == names


async def test_two_runtimes_adding_memory_at_once_lose_nothing(start):
    facts = [f"Fact {number}" for number in range(20)]
    async with start() as a, start() as b:
        async with anyio.create_task_group() as tasks:
            for number, fact in enumerate(facts):
                tasks.start_soon((a, b)[number % 2].memory().add, "memory", fact)
        with pytest.raises(MemoryWriteError, match="would hold"):
            await a.memory().add("memory", "x" * 2200)
        await a.memory().remove("memory", "Fact 19")
        assert sorted(await b.memory().entries("memory")) == sorted(facts[:19])


async def test_a_turn_notices_memory_that_another_runtime_wrote(start, provider):
    async with start() as a, start() as b:
        session = await a.session()
        assert (await session.send("one")).stale == []
        await b.memory().add("user", "Lives in Oslo")
        assert (await session.send("two")).stale == ["USER.md"]
        assert "Oslo" not in provider.last.system
        await session.refresh()
        await session.send("three")
        assert "Oslo" in provider.last.system


async def test_search_finds_summarised_turns_but_no_injected_text_or_other_profile(start, provider):
    @hooks.pre_llm_call
    async def inject(call):
        return hooks.Inject("injectedword")

    async with start({"compression": {"protect_last_n": 2}}, hooks=[inject]) as runtime:
        await (await runtime.session("theirs", profile="bob")).send("the heron is Bob's")
        session = await runtime.session("mine")
        for text in ("filler " * 300 + "we saw two Herons at the café", "second", "third"):
            await session.send(text)
        await session.compress()
        await session.send("fourth")
        assert b"Herons" not in provider.last.body and b"injectedword" in provider.last.body
        [hit] = await search(runtime, "cafe heron")
        assert (hit.session_id, hit.role, hit.updated) == ("mine", "user", (await runtime.sessions())[0].updated)
        assert hit.snippet.startswith("…") and hit.snippet.endswith("Herons at the café")
        assert await search(runtime, "injectedword") == await search(runtime, "heron Bob") == []
        assert [hit.session_id for hit in await search(runtime, "heron", "bob")] == ["theirs"]


async def test_search_reads_japanese_and_takes_a_query_as_text(start):
    async with start() as runtime:
        await (await runtime.session("ja")).send("明日は東京でPythonの会議があります")
        await (await runtime.session("en")).send("cats AND dogs, near text:file-name.py")
        for query in ("東京", "会議", "京", "東京 python", "Ｐｙｔｈｏｎの会議"):
            assert [hit.session_id for hit in await search(runtime, query)] == ["ja"], query
        for query in ("AND", '"cats', "NEAR(text", "text:file-name.py", "dogs*", "cats\0dogs", "^dogs -", "＂cats"):
            assert [hit.session_id for hit in await search(runtime, query)] == ["en"], query
        for query in ("京東", "cats OR 東京", "ca*", "", "*", '"', "\ud800"):
            assert await search(runtime, query) == [], query


async def test_search_follows_what_another_runtime_adds_and_deletes(start, monkeypatch):
    monkeypatch.setattr("stillframe.store.search.MESSAGES_PER_STEP", 3)
    async with start() as a, start() as b:
        assert await search(a, "otter") == []
        for name in "xyz":
            await (await b.session(name)).send("an otter, among many other words")
        assert len(await search(a, "otter")) == 3
        await (await b.session("x")).send("otter otter")
        assert [hit.snippet for hit in await search(a, "otter", limit=1)] == ["otter otter"]
        await (await b.session("x")).delete()
        assert [hit.session_id for hit in await search(a, "otter", limit=2)] == ["z", "y"]


@pytest.mark.parametrize("persist", [True, False])
async def test_a_fork_of_large_and_small_messages_has_each_in_its_place_and_outlives_its_parent(
    start, provider, persist
):
    texts = ["one " * 1000, "two", "three " * 1000, "four " * 1000]
    async with start({"sessions": {"persist": persist}}) as runtime:
        parent = await runtime.session("parent")
        for text in (*texts[:2], "taken back " * 1000):
            await parent.send(text)
        await parent.rewind(1)
        for text in texts[2:]:
            await parent.send(text)
        before, fork = provider.last, await parent.fork()
        await parent.delete()
        assert await said(fork) == texts
        assert [message.text for message in await fork.history(offset=4, limit=1)] == [texts[2]]
        await fork.send("five")
        assert provider.last.extends(before)
