"""config.yaml, .env, overlays, and homes with their profiles."""

import os
import socket
import sqlite3

import pytest

from stillframe import ClosedError, ConfigError, ProviderError, Runtime, SessionNotFoundError, UsageError
from tests.support.files import files_holding, write
from tests.support.provider import calls


async def hello(runtime, **options):
    return await (await runtime.session(**options)).send("hello")


async def test_variables_come_from_dotenv_and_never_enter_the_environment(home, provider, monkeypatch):
    monkeypatch.setenv("TEST_MODEL", "from-shell")
    monkeypatch.setenv("TEST_KEY", "overridden")
    write(home / ".env", '\ufeff# keys\r\nexport TEST_KEY="sk-from-dotenv"\r\n\r\nONLY_HERE=1\r\n')
    write(
        home / "config.yaml",
        f"model:\n  default: ${{TEST_MODEL}}\n  api_key: ${{TEST_KEY}}\n  base_url: {provider.url}",
    )
    async with Runtime(home) as runtime:
        await hello(runtime)
    assert provider.last.json["model"] == "from-shell"
    assert provider.last.headers["authorization"] == "Bearer sk-from-dotenv"
    assert "ONLY_HERE" not in os.environ
    assert files_holding(home, "sk-from-dotenv") == [home / ".env"]


async def test_a_new_key_is_used_at_once_without_a_rebuild(start, home, provider):
    write(home / ".env", "KEY=one")
    async with start({"model": {"api_key": "${KEY}"}}) as runtime:
        session = await runtime.session()
        await session.send("hello")
        write(home / ".env", "KEY=two")
        assert (await session.send("again")).stale == []
    assert provider.last.headers["authorization"] == "Bearer two"


async def test_a_broken_file_stops_a_start_and_names_its_line(start, home):
    write(home / "config.yaml", "memory:\n  memory_enabled: false\n user_char_limit: 5\n")
    with pytest.raises(ConfigError, match=r"config\.yaml, line 3"):
        async with start():
            pass


@pytest.mark.parametrize("broken", ["memory:\n  a: 1\n b: 2", "memory: {user_char_limit: many}", b"\xe9"])
async def test_a_file_that_breaks_while_running_leaves_the_last_good_one_in_use(start, home, provider, broken):
    config = write(home / "config.yaml", "memory: {memory_enabled: false}")
    async with start() as runtime:
        write(config, broken)
        for profile in (None, "new"):
            [notice] = (await hello(runtime, profile=profile)).notices
            assert "config.yaml" in notice.message and "last good" in notice.message
            assert provider.last.tools == []


async def test_a_config_that_is_empty_for_a_moment_does_not_bring_back_the_defaults(start, home, provider):
    config = write(home / "config.yaml", "memory: {memory_enabled: false}")
    async with start() as runtime:
        write(config, "")  # as an editor leaves it halfway through saving
        [notice] = (await hello(runtime)).notices
    assert "empty" in notice.message and provider.last.tools == []


async def test_a_misspelt_key_is_named_with_the_nearest(start, home):
    write(home / "config.yaml", "memory:\n  user_profile_enable: false\ncompresion: {}\non_drift: notify")
    async with start() as runtime:
        messages = [notice.message for notice in (await hello(runtime)).notices]
    for message, hint in zip(messages, ["memory.user_profile_enabled", "compression", "context.on_drift"], strict=True):
        assert message.endswith(f"did you mean {hint}?")


@pytest.mark.parametrize(
    ("text", "enabled"),
    [
        ('memory: {memory_enabled: "False"}', False),
        ("memory: {memory_enabled: no}", False),
        ("memory: {memory_enabled: 'no'}", False),
        ("memory:\n", True),
        ("", True),
    ],
)
async def test_values_mean_what_they_say(start, home, provider, text, enabled):
    write(home / "config.yaml", text)
    async with start() as runtime:
        assert (await hello(runtime)).notices == []
    assert ("memory" in provider.last.tools) == enabled


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("config.yaml", "compression: {threshold: 50}", r"config\.yaml: compression\.threshold"),
        ("config.yaml", "context: {on_drift: notfy}", r"context\.on_drift.*notfy.*notify"),
        ("config.yaml", "memory: off", "memory must hold"),
        ("config.yaml", "- a list", "must hold"),
        ("config.yaml", "memory: {memory_enabled: false}\nmemory: {nudge_interval: 2}", "line 2.*twice"),
        ("config.yaml", "a: " + "[" * 60, "nests deeper"),
        ("config.yaml", "a: &a [*a]", "aliases"),
        (
            "config.yaml",
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "aliases",
        ),
        ("config.yaml", "#" * 5_000_000, "limit of 4 MiB"),
        ("config.yaml", "memory:\n\tnudge_interval: 2", "line 2 is indented with a tab"),
        ("config.yaml", "memory:\n  provider:\xa0file\n  nudge_interval: 2", "line 2 has a no-break space"),
        ("config.yaml", f"agent: {{max_turns: {10**23}}}", r"agent\.max_turns"),
        ("config.yaml", "model: {default: '${LATIN}'}", r"model\.default.*not valid UTF-8"),
        ("config.yaml", "model: {extra_body: {0: a}}", r"config\.yaml: model\.extra_body: a key is not text"),
        (".env", "A=1\nthis is 'not a variable", r"\.env, line 2"),
    ],
    ids=range(15),
)
async def test_a_bad_file_gets_one_line_that_names_the_cause(start, home, name, text, named, monkeypatch):
    monkeypatch.setenv("LATIN", "caf\udce9")
    write(home / name, text)
    with pytest.raises(ConfigError, match=named) as error:
        async with start():
            pass
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        ({}, r"model\.provider and model\.default"),
        ({"provider": "anthropic", "default": "m"}, "ANTHROPIC_API_KEY"),
        ({"default": "m", "base_url": "http://127.0.0.1:1", "api_key": "${NOT_SET}"}, "NOT_SET"),
        ({"default": "m", "base_url": "localhost:8080"}, r"model\.base_url"),
        ({"provider": "nosuch", "default": "m"}, "nosuch"),
    ],
)
async def test_an_incomplete_model_says_what_to_set(model, named):
    async with Runtime(config={"model": model}) as runtime:
        session = await runtime.session()
        with pytest.raises(ConfigError, match=named):
            await session.send("hello")
        assert await session.history() == []


async def test_an_unreachable_provider_is_named(start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        async with start({"model": {"base_url": f"http://{address}"}, "agent": {"api_max_retries": 0}}) as runtime:
            with pytest.raises(ProviderError, match=address):
                await hello(runtime)


async def test_a_profile_inherits_the_root_apart_from_its_memory(start, home, provider):
    write(home / "config.yaml", "model: {temperature: 0.5, max_tokens: 7}")
    write(home / "SOUL.md", "Root soul")
    write(home / "skills/shared/SKILL.md", "Root skill")
    write(home / "memories/USER.md", "Root fact")
    write(home / "profiles/alice/config.yaml", "model: {temperature: 0}")
    write(home / "profiles/bob/SOUL.md", "Bob's soul")
    async with start() as runtime:
        await hello(runtime, profile="alice")
        await hello(runtime, profile="bob")
    alice, bob = provider.requests
    assert (alice.json["temperature"], alice.json["max_tokens"], bob.json["temperature"]) == (0, 7, 0.5)
    assert alice.system.startswith("Root soul") and bob.system.startswith("Bob's soul")
    assert all("Root skill" in sent.system and "Root fact" not in sent.system for sent in (alice, bob))


async def test_the_host_can_override_one_profile_in_code(start, provider):
    async with start() as runtime:
        runtime.configure("alice", {"memory": {"memory_enabled": False}})
        with pytest.raises(ConfigError, match="nudge_interval"):
            runtime.configure("alice", {"memory": {"nudge_interval": -1}})
        await hello(runtime, profile="alice")
        await hello(runtime, profile="bob")
        runtime.configure("alice", None)
        await hello(runtime, profile="alice")
    assert ["memory" in request.tools for request in provider.requests] == [False, True, True]


async def test_names_and_ids_never_become_paths(start, home, tmp_path):
    async with start() as runtime:
        for name in ("../x", "/etc", "..", "a/b", "\0", "\ud800", "x" * 5000):
            await hello(runtime, id="../../y", profile=name)
            await runtime.memory(name).add("user", "fact")
        for bad in ({"profile": ""}, {"id": ""}, {"id": "\0"}, {"id": 4}, {"cwd": tmp_path / "absent"}):
            with pytest.raises(UsageError):
                await runtime.session(**bad)
    assert os.listdir(tmp_path) == ["home"]
    assert len(list(home.glob("profiles/*/memories/USER.md"))) == 7


async def test_deleting_a_session_or_a_profile_erases_it(start, home, provider):
    provider.script(calls(("memory", {"action": "add", "target": "user", "content": "alice-marker"})))
    async with start({"compression": {"protect_last_n": 0}}) as runtime:
        alice = await runtime.session("s", profile="alice", instructions="alice-marker")
        await alice.send("alice-marker", turn_id="t")
        await alice.compress()
        kept, gone = await runtime.session("kept"), await runtime.session("gone", instructions="session-marker")
        await kept.send("kept-marker")
        await gone.send("session-marker")
        assert files_holding(home, "alice-marker") and files_holding(home, "session-marker")

        await gone.delete()
        await runtime.delete_profile("alice")
        assert not files_holding(home, "alice-marker") and not files_holding(home, "session-marker")
        assert not (home / "profiles/alice").exists()
        for session in (alice, gone):
            with pytest.raises(SessionNotFoundError):
                await session.send("hello")
        assert await (await runtime.session("s", profile="alice")).history() == []
        assert len(await kept.history()) == 2


async def test_a_hermes_home_opens_as_it_is(home, provider):
    config = f"""
_config_version: 33
model: {{model: some-model, provider: custom, base_url: "{provider.url}", context_length: ''}}
toolsets: [hermes-cli]
agent: {{max_turns: 90, gateway_timeout: 1800}}
compression: {{enabled: true, target_ratio: 0.2, protect_first_n: 3}}
memory: {{provider: '', user_profile_enabled: false}}
skills: {{external_dirs: [], inline_shell: false}}
display: {{compact: false}}
"""
    write(home / "config.yaml", config)
    theirs = [write(home / "profiles/work/state.db", "history"), write(home / "active_profile", "work\n")]
    write(home / "profiles/work/memories/USER.md", "Named Ada")
    async with Runtime(home) as runtime:
        [notice] = (await hello(runtime, profile="work")).notices
        await runtime.delete_profile("work")
    assert "Hermes" in notice.message and "Named Ada" in provider.last.system
    assert [path.read_text() for path in theirs] == ["history", "work\n"]
    assert os.listdir(home / "profiles/work") == ["state.db"]


async def test_the_store_can_be_elsewhere_and_needs_no_home(provider, tmp_path):
    config = provider.config(sessions={"store": tmp_path / "elsewhere.db"})
    for _ in range(2):
        async with Runtime(config=config) as runtime:
            await hello(runtime, id="s")
    assert len(provider.last.messages) == 3
    assert sqlite3.connect(tmp_path / "elsewhere.db").execute("PRAGMA user_version").fetchone() == (2,)


async def test_a_runtime_that_is_not_running_says_so(start):
    runtime = start()
    with pytest.raises(ClosedError, match="async with"):
        await runtime.session()
    async with runtime:
        session = await runtime.session()
    for use in (session.history, session.drift, session.compress, lambda: session.send("hello")):
        with pytest.raises(ClosedError):
            await use()


async def test_two_files_that_break_while_running_both_keep_their_last_good_text(start, home):
    files = [home / "config.yaml", home / "profiles/alice/config.yaml"]
    for path in files:
        write(path, "agent: {max_turns: 5}")
    async with start() as runtime:
        session = await runtime.session(profile="alice")
        for path in files:
            write(path, "agent: [")
        notices = (await session.send("hello")).notices
    assert [notice.message.partition(",")[0] for notice in notices] == list(map(str, files))
