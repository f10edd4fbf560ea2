"""Named agents: what each is offered, and handing a session from one to another."""

import pytest

from stillframe import Agent, ConfigError, ToolContext, TurnConflictError, UsageError
from tests.session.support import Shop, calling, each_extends_the_last
from tests.support.files import write
from tests.support.provider import calls


def whoami(ctx: ToolContext[None]) -> str:
    return f"{ctx.agent} in {ctx.session_id}"


AGENTS = {
    "triage": Agent(instructions="You sort.", memory=False, config={"model": {"default": "small"}}),
    "billing": Agent(instructions="You bill.", tools=[whoami]),
}


async def test_each_agent_has_its_own_prompt_tools_and_model_and_keeps_its_prefix(start, provider, home):
    write(home / "memories/USER.md", "Prefers tea")
    provider.script("Sorted.", calls(("whoami", {})))
    async with start(agents=AGENTS, tools=Shop().options["tools"]) as runtime:
        await (await runtime.session("t", agent="triage")).send("Hello")
        await (await runtime.session("b", agent="billing", instructions="Be brief.")).send("Hello")
    async with start(agents=AGENTS) as runtime:
        assert (await (await runtime.session("b")).send("Again")).stale == []
    triage, *billing = provider.requests
    assert (triage.json["model"], triage.tools) == ("small", []) and "Prefers tea" not in triage.system
    assert (billing[0].json["model"], billing[0].tools) == ("mock", ["memory", "session_search", "whoami"])
    assert "You bill.\n\nBe brief." in billing[0].system and "You sort." not in billing[0].system
    assert billing[1].messages[-1]["content"] == "billing in b" and each_extends_the_last(billing)


async def test_a_handoff_rebuilds_once_and_shares_the_new_agents_prefix(start, provider):
    async with start(agents=AGENTS) as runtime:
        await (await runtime.session(agent="billing")).send("Another customer")
        await (await runtime.session("s", agent="triage")).send("My bill")
        session = await runtime.session("s", agent="billing")
        assert await session.drift() == []
        await session.send("Go on")
        reply = await (await runtime.session("s", agent="billing")).send("More")
        assert reply.receipts[0].generation == 1
        await (await runtime.session("s", agent="")).send("Bye")
    other, _, first, second, unnamed = provider.requests
    assert first.body.partition(b'{"role":"user"')[0] == other.body.partition(b'{"role":"user"')[0]
    assert first.messages[0]["content"] == "My bill" and second.extends(first)
    assert "You bill." not in unnamed.system and "whoami" not in unnamed.tools


async def test_a_rewind_or_a_fork_to_before_a_handoff_keeps_the_new_agent(start, provider):
    async with start(agents=AGENTS) as runtime:
        await (await runtime.session("s", agent="triage")).send("My bill")
        session = await runtime.session("s", agent="billing")
        await session.send("Go on")
        await (await session.fork(drop_turns=1)).send("Instead")
        await session.rewind()
        await session.send("Instead")
    assert all("You bill." in request.system for request in provider.requests[1:])


async def test_a_summary_is_asked_with_the_agents_settings_on_its_prefix(start, provider):
    config = {"model": {"extra_headers": {"x-team": "billing"}}, "compression": {"protect_last_n": 0}}
    async with start(agents={"billing": Agent(config=config)}) as runtime:
        session = await runtime.session(agent="billing")
        for _ in range(3):
            await session.send("A long story. " * 300)
        assert (await session.compress()).generation == 1
    [summary] = provider.sent("summary")
    assert summary.headers["x-team"] == "billing" and summary.extends(provider.requests[0])


async def test_a_handoff_is_refused_while_a_call_waits_or_to_an_unknown_agent(start, provider):
    provider.script(calling(("r1", "refund", "A1")))
    async with start(agents=AGENTS, **Shop().options) as runtime:
        await (session := await runtime.session("s")).send("Refund A1")
        with pytest.raises(TurnConflictError, match="pending"):
            await runtime.session("s", agent="billing")
        for session_id in ("s", "new"):
            with pytest.raises(UsageError, match="no agent 'biling'; the agents are: triage, billing"):
                await runtime.session(session_id, agent="biling")
        await session.resolve("r1", allow=True)
        assert each_extends_the_last(provider.requests) and len(await runtime.sessions()) == 1


async def test_a_session_whose_agent_has_left_the_configuration_says_how_to_go_on(start, provider):
    async with start({"agents": {"writer": {"instructions": "You write."}}}) as runtime:
        await (await runtime.session("s", agent="writer")).send("Hello")
    assert "You write." in provider.last.system
    async with start() as runtime:
        with pytest.raises(ConfigError, match="hand off"):
            await (await runtime.session("s")).send("Again")
        assert (await (await runtime.session("s", agent="")).send("Again")).text == "ok"


async def test_a_handoff_from_an_agent_that_is_gone_refuses_the_calls_that_it_left_waiting(start, provider):
    shop = Shop()
    provider.script(calling(("r1", "refund", "A1")), calling(("r2", "refund", "B2")))
    async with start(agents={"old": Agent(tools=shop.options["tools"])}, hooks=shop.options["hooks"]) as runtime:
        await (session := await runtime.session("s", agent="old")).send("Refund A1")
        assert len((await session.send("And B2")).pending) == 2
    async with start(**shop.options) as runtime:
        reply = await (await runtime.session("s", agent="")).send("Hello?")
    assert (reply.text, reply.pending, shop.refunds) == ("ok", [], []) and b"no longer exists" in provider.last.body


async def test_an_agent_cannot_turn_memory_on(start, provider, home):
    write(home / "memories/USER.md", "Prefers tea")
    agents = {"nosy": Agent(config={"memory": {"memory_enabled": True}})}
    async with start({"memory": {"memory_enabled": False}}, agents=agents) as runtime:
        await (await runtime.session(agent="nosy")).send("Hello")
    assert b"Prefers tea" not in provider.last.body and provider.last.tools == []


async def test_an_agent_in_a_file_may_quote_a_switch_and_name_one_delegate_without_a_list(start, provider, home):
    write(home / "config.yaml", 'agents:\n  desk: {memory: "no", delegates: research}\n  research: {}\n')
    async with start() as runtime:
        await (await runtime.session(agent="desk")).send("Hello")
    assert provider.last.tools == ["research"]
