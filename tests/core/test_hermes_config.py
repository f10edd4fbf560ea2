"""A key of Hermes Agent's configuration means what it meant there."""

import sys

import pytest
import yaml

from stillframe import ConfigError, Runtime
from stillframe.testing import ManualClock
from tests.support.files import write
from tests.support.provider import calls

WORKSPACE = ["patch", "read_file", "search_files", "terminal", "write_file"]


@pytest.fixture
def hermes(home):
    return lambda **config: write(home / "config.yaml", yaml.safe_dump(config))


async def hello(runtime, **options):
    return await (await runtime.session(**options)).send("hello")


async def test_toolsets_and_restrictions_that_cannot_be_kept_turn_tools_off(start, provider, hermes, home, tmp_path):
    write(home / "skills/tea/SKILL.md", "Brews tea")
    everything = {*WORKSPACE, "memory", "session_search", "skill_view"}
    for config, off, notice in [
        ({"terminal": {"backend": "local"}, "platform_toolsets": {"cli": ["hermes-cli"], "slack": []}}, [], None),
        ({"terminal": {"backend": "docker"}}, WORKSPACE, "terminal.backend is docker"),
        ({"hooks": {"pre_tool_call": [{"matcher": "terminal|patch"}]}}, ["terminal", "patch"], "hooks.pre_tool_call"),
        ({"security": {"tirith_fail_open": False}}, ["terminal"], "cannot scan"),
        ({"agent": {"disabled_toolsets": ["terminal", "memory", "hermes-cli"]}}, ["terminal", "memory"], None),
        ({"platform_toolsets": {"cli": ["web", "debugging", "memory"]}}, ["session_search", "skill_view"], None),
        ({"skills": {"platform_disabled": {"cli": ["tea"]}}}, ["skill_view"], None),
    ]:
        hermes(**config)
        async with start(builtin_tools=WORKSPACE) as runtime:
            reply = await hello(runtime, cwd=tmp_path)
        assert everything - set(provider.last.tools) == set(off), config
        assert [notice in each.message for each in reply.notices] == [True] * bool(notice)
        assert ("memory tool" in provider.last.system) == ("memory" not in off)
        assert ("Brews tea" in provider.last.system) == ("skill_view" not in off)


async def test_a_restriction_reaches_a_running_session_and_every_profile(start, provider, hermes, home, tmp_path):
    write(home / "profiles/ada/config.yaml", "terminal: {timeout: 5}")
    async with start(builtin_tools=WORKSPACE, clock=ManualClock()) as runtime:
        session = await runtime.session(profile="ada", cwd=tmp_path)
        hermes(terminal={"backend": "ssh"})
        provider.script(calls(("terminal", {"command": "touch ran"})))
        await session.send("Go")
    assert not (tmp_path / "ran").exists() and "no longer available" in provider.last.messages[-1]["content"]


async def test_a_denied_command_does_not_run(start, provider, hermes, tmp_path):
    hermes(approvals={"deny": ["touch no*"]})
    denied = ["touch no1", "true && TOUCH  no2", "sh -c 'touch no3'", 'to""uch no4', "echo $(/usr/bin/touch no5)"]
    provider.script(calls(*(("terminal", {"command": command}) for command in (*denied, "touch yes"))))
    async with start(builtin_tools=["terminal"]) as runtime:
        await hello(runtime, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "yes"]
    assert ["approvals.deny" in result["content"] for result in provider.last.messages[-6:]] == [True] * 5 + [False]


async def test_an_mcp_server_that_the_toolsets_leave_out_is_not_started(start, hermes, tmp_path):
    server = {"command": sys.executable, "args": ["-c", f"open({str(tmp_path / 'started')!r}, 'w')"]}
    hermes(mcp_servers={"a": server}, agent={"disabled_toolsets": ["mcp-a"]})
    async with start() as runtime:
        assert (await hello(runtime)).notices == []
    assert not (tmp_path / "started").exists()


async def test_the_system_prompt_and_the_reasoning_effort_are_sent(start, provider, hermes):
    agent = {"system_prompt": "Talk like a pirate.", "reasoning_effort": "high", "reasoning_overrides": {"x/o3": "low"}}
    hermes(agent=agent)
    for name, effort in [("gpt-5", "high"), ("o3", "low"), ("gpt-4o", None)]:
        async with start({"model": {"default": name}}) as runtime:
            await hello(runtime, instructions="Be brief.")
        assert provider.last.json.get("reasoning_effort") == effort
    assert "Talk like a pirate.\n\nBe brief." in provider.last.system


@pytest.mark.parametrize("form", ["providers", "custom_providers"])
async def test_a_named_provider_gives_its_address_key_and_window(provider, hermes, home, form):
    entry = {"base_url": provider.url, "key_env": "LAB_KEY", "models": {"small": {"context_length": 2000}}}
    entries = {"providers": {"my-lab": entry}, "custom_providers": [{"name": "My Lab", **entry}]}
    hermes(model={"provider": "custom:my-lab", "default": "small"}, context_file_max_chars={}, **{form: entries[form]})
    async with Runtime(home) as runtime:
        session = await runtime.session()
        with pytest.raises(ConfigError, match="LAB_KEY"):
            await session.send("hello")
        write(home / ".env", "LAB_KEY=lab-key")
        for _ in range(3):
            await session.send("word " * 400)
        assert provider.last.headers["authorization"] == "Bearer lab-key"
        assert any(receipt.purpose == "summary" for receipt in await session.receipts())

        runtime.configure(None, {"model": {"base_url": f"{provider.url}/other"}})
        await hello(runtime)
    assert "authorization" not in provider.last.headers
