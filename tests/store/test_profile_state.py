"""What one runtime saves or erases of a profile, as restarts and other runtimes on the same store see it."""

import json

import anyio
import pytest

from stillframe import ConfigError, Runtime, SessionNotFoundError, UsageError
from stillframe.testing import ManualClock, ScriptedModel
from tests.support.files import files_holding, write
from tests.support.provider import Say, calls, until

pytestmark = pytest.mark.usefixtures("each_store_once")

OFF, ON = ({"memory": {"memory_enabled": state}} for state in (False, True))
DAY = 86_400


async def test_saved_consent_holds_on_a_replicas_next_turn_and_after_a_restart(start, provider):
    async with start() as runtime, start() as replica:
        await runtime.memory("alice").add("user", "Has asthma")
        plain, retried = [await replica.session(name, profile="alice") for name in "ab"]
        await plain.send("Hello")
        await retried.send("Hello", turn_id="1")
        assert "asthma" in provider.last.system
        await runtime.save_config("alice", OFF)
        await plain.send("Again")
        await retried.send("Again", turn_id="2")
        assert all("asthma" not in request.system for request in provider.sent()[2:])
        await runtime.save_config("alice", None)
        await plain.refresh()
        await plain.send("Once more")
        assert "asthma" in provider.last.system
        await runtime.save_config("alice", OFF)
    async with start(ON) as runtime:
        await runtime.save_config("alice", {"agent": {"max_turns": 5}})
        await (await runtime.session(profile="alice")).send("Hello")
        assert "asthma" not in provider.last.system
        runtime.configure("alice", ON)
        await (await runtime.session(profile="alice")).send("Hello")
        assert "asthma" in provider.last.system
        assert await runtime.profiles() == ["alice"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model": {"api_key": "sk-secret"}}, "model.api_key may hold a key"),
        ({"model": {"extra_headers": {"X-Auth": "sk-secret"}}}, "X-Auth may hold a key"),
        ({"model": {"base_url": "https://me:sk-secret@example.com"}}, "base_url may hold a key"),
        ({"model": {"fallbacks": [{"default": "m", "api_key": "sk-secret"}]}}, "may hold a key"),
        ({"mcp_servers": {"a": {"command": "x", "args": ["sk-secret"]}}}, "cannot be saved"),
        ({"model": {"api_key": 12345678}}, "model.api_key may hold a key"),
        ({"model": {"extra_body": {"login": "Bearer secret"}}}, "login may hold a key"),
        ({"agents": {"a": {"instructions": "Use sk-0123456789abcdef."}}}, "instructions may hold a key"),
        ({"agents": {"a": {"config": {"mcp_servers": {"x": {"args": ["secret"]}}}}}}, "belongs to the profile"),
        ({"budget": {"daily_usd": float("nan")}}, "JSON"),
        ({"sessions": {"store": "other.db"}}, "cannot be saved"),
        ({"memory": {"memory_enable": False}}, "unknown key memory.memory_enable"),
        ({"memory": {"memory_enabled": "perhaps"}}, "memory_enabled"),
        ({"memory": {"provider": "postgres"}}, "sessions.store"),
        ({"agent": {"max_turns": object()}}, "JSON"),
        (["memory"], "pairs"),
    ],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_key_or_a_mistake_is_refused_and_nothing_is_stored(on, home, config, cause):
    async with on(None) as runtime:
        with pytest.raises(ConfigError, match=cause):
            await runtime.save_config("alice", config)
    assert list(home.iterdir()) == []


async def test_a_saved_key_can_name_a_variable(on, home, provider):
    write(home / ".env", "ALICE_KEY=sk-secret")
    async with on(None) as runtime:
        await runtime.save_config("alice", {"model": {"api_key": "${ALICE_KEY}"}})
        await (await runtime.session(profile="alice")).send("Hello")
    assert provider.last.headers["authorization"] == "Bearer sk-secret"
    assert files_holding(home, "sk-secret") == [home / ".env"]


async def test_a_refresh_takes_in_what_a_replica_has_done_since(start, provider):
    async with start() as runtime, start() as replica:
        await runtime.memory("alice").add("user", "Has asthma")
        here, there = [await each.session("s", profile="alice") for each in (runtime, replica)]
        await here.send("First")
        await there.send("Second")
        await replica.save_config("alice", {"memory": {"user_char_limit": 5}})
        rebuilt = await here.refresh()
        await here.send("Third")
    assert rebuilt.generation == 1 and "over its limit of 5" in str(rebuilt.notices)
    assert [each["content"] for each in provider.last.messages if each["role"] == "user"] == [
        "First",
        "Second",
        "Third",
    ]


async def test_a_blank_setting_leaves_the_choice_to_the_layers_below():
    async with Runtime(model=ScriptedModel("ok", "ok"), config=OFF) as runtime:
        await runtime.memory("alice").add("user", "Has asthma")
        for saved, remembers in ((True, True), ("", False)):
            await runtime.save_config("alice", {"memory": {"memory_enabled": saved}})
            reply = await (await runtime.session(profile="alice")).send("Hello")
            assert ("USER.md" in reply.receipts[0].sources) == remembers


async def test_a_runtime_without_a_home_keeps_settings_and_profiles_in_ram():
    async with Runtime(model=ScriptedModel("ok")) as runtime:
        await runtime.memory("Ada Lovelace").add("user", "Has asthma")
        await runtime.save_config("Ada Lovelace", OFF)
        reply = await (await runtime.session(profile="Ada Lovelace")).send("Hello")
        assert "USER.md" not in reply.receipts[0].sources
        assert await runtime.profiles() == ["Ada Lovelace"]
        await runtime.delete_profile("Ada Lovelace")
        assert await runtime.profiles() == []


async def test_what_was_said_with_memory_off_is_not_found_from_a_stored_session(on, home, provider):
    async with on(None) as runtime:
        await runtime.save_config("alice", OFF)
        await (await runtime.session("private", profile="alice")).send("My diagnosis is quinsy")
        await runtime.save_config("alice", None)
        provider.script(calls(("session_search", {"query": "diagnosis"})), "ok")
        await (await runtime.session("stored", profile="alice")).send("What did I say?")
    assert provider.last.messages[-1]["content"] == "No matches."
    assert files_holding(home, "quinsy") == []


@pytest.mark.parametrize("persist", [True, False])
async def test_a_profile_that_another_runtime_deletes_during_a_review_stays_erased(start, home, provider, persist):
    hold = provider.hold(purpose="review")
    saving = calls(("memory", {"action": "add", "target": "user", "content": "Has quinsy"}))
    provider.scripts["review"][0] = Say("Saving", saving.calls, hold=hold)
    async with start() as other:
        async with start({"memory": {"nudge_interval": 1}}) as runtime:
            await runtime.save_config("alice", {"sessions": {"persist": persist}})
            session = await runtime.session("s", profile="alice")
            await session.send("I have quinsy")
            await until(lambda: provider.sent("review"))
            await other.delete_profile("alice")
            hold.set()
            with pytest.raises(SessionNotFoundError):
                await session.send("Hello?")
        assert await other.profiles() == await other.memory("alice").history("user") == []
        assert "alice" not in [row.profile for row in await other.usage(by=["profile"])]
    assert len(provider.sent("review")) == 1
    assert files_holding(home, "quinsy") == []


async def test_an_export_has_old_snapshots_rewound_turns_and_nothing_of_another_profile(start, tmp_path):
    async with start({"context": {"on_drift": "notify"}}) as runtime:
        memory = runtime.memory("alice")
        await memory.add("user", "Has quinsy")
        await runtime.memory("bob").add("user", "Has gout")
        await runtime.save_config("alice", {"agent": {"max_turns": 7}})
        session = await runtime.session("s", profile="alice")
        await memory.replace("user", "quinsy", "Is well again")
        await session.send("Hello")
        await session.refresh()
        await session.send("Said in haste")
        await session.rewind()
        await runtime.export(path := tmp_path / "alice.jsonl", profile="alice")
        with pytest.raises(UsageError, match="cannot be written"):
            await runtime.export(tmp_path / "missing/alice.jsonl", profile="alice")
    lines = path.read_text().splitlines()
    records = list(map(json.loads, lines))

    def kinds(text):
        return {record["kind"] for record, line in zip(records, lines, strict=True) if text in line}

    assert records[0]["saved_config"] == {"agent": {"max_turns": 7}}
    assert kinds("Has quinsy") >= {"memory_version", "snapshot"}
    assert kinds("Is well again") == {"memory", "memory_version", "snapshot", "message"}
    assert [record["message"]["text"] for record in records if record.get("rewound")] == ["Said in haste", "ok"]
    assert sum(record["requests"] for record in records if record["kind"] == "usage") == 2
    assert kinds("gout") == set()
    assert path.stat().st_mode & 0o777 == 0o600


async def test_idle_sessions_are_erased_by_each_profiles_own_setting(start, home):
    clock = ManualClock()
    async with start(clock=clock) as runtime:
        await runtime.save_config("Ada Lovelace", {"sessions": {"retention_days": 2}})
        old, used = [await runtime.session(name, profile="Ada Lovelace") for name in ("old", "used")]
        await old.send("I have quinsy")
        await (await runtime.session("kept", profile="bob")).send("Hello")
        clock.advance(1.5 * DAY)
        await used.send("Hello")
        with anyio.fail_after(20):
            clock.advance(DAY)
            while len(await runtime.sessions(profile="Ada Lovelace")) > 1:
                clock.advance(3600)
                await anyio.sleep(0.05)
        assert [info.id for info in await runtime.sessions(profile="Ada Lovelace")] == ["used"]
        assert len(await runtime.sessions(profile="bob")) == 1
    assert files_holding(home, "quinsy") == []
    write(home / "config.yaml", "sessions: {retention_days: 2}")
    async with start(clock=clock) as runtime:
        assert await runtime.sessions(profile="bob") == []
