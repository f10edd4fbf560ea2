"""An agent that hands tasks to others."""

import pytest

from stillframe import Agent, BudgetError, Runtime, TurnConflictError, hooks
from stillframe.events import TextDelta, ToolFinished, ToolStarted
from stillframe.simulator import Simulator, serve
from stillframe.store import writes
from tests.session.support import Shop, calling, contents, each_extends_the_last, meanwhile
from tests.support.files import files_holding
from tests.support.provider import Fail, Say, calls, until

USAGE = {"prompt_tokens": 1000, "completion_tokens": 0}
PRICED = {"model": {"price": {"input": 1000, "output": 0}}}  # a dollar for each request


@pytest.fixture
def shop():
    shop = Shop()
    agents = {
        "lead": Agent(instructions="You lead.", delegates=["clerk", "lead"]),
        "clerk": Agent(instructions="You serve.", description="Serves", tools=shop.options["tools"]),
    }
    shop.team = {"agents": agents, "hooks": shop.options["hooks"]}
    return shop


def hand(*tasks, to="clerk"):
    return Say("", calls(*((to, {"task": task}) for task in tasks)).calls, USAGE)


def sent_by(provider, instructions):
    return [request for request in provider.requests if instructions in request.system]


async def test_a_delegate_works_apart_and_its_cost_is_the_turns(start, provider, shop):
    provider.script(hand("Find A1"), calling(("l1", "lookup", "A1")), Say("Shipped.", usage=USAGE), "It has shipped.")
    async with start(PRICED, **shop.team) as runtime:
        session = await runtime.session("s", profile="alice", agent="lead")
        async with session.stream("Where is my order?") as stream:
            events = [event async for event in stream]
        assert [info.id for info in await runtime.sessions(profile="alice")] == ["s"]
        rows = await runtime.usage(by=["profile", "agent"])
    reply, lead, clerk = events[-1].reply, sent_by(provider, "You lead."), sent_by(provider, "You serve.")
    assert {(row.profile, row.agent, row.requests) for row in rows} == {("alice", "lead", 2), ("alice", "clerk", 2)}
    assert len(reply.receipts) == 4 and sum(r.cost for r in reply.receipts) == pytest.approx(sum(r.cost for r in rows))
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "It has shipped."
    tools = [event.name for event in events if isinstance(event, ToolStarted | ToolFinished)]
    assert tools == ["clerk", "lookup", "lookup", "clerk"]
    assert contents(clerk[0]) == ["Find A1"] and contents(lead[1])[-1] == "Shipped."
    assert each_extends_the_last(lead) and each_extends_the_last(clerk)


async def test_parallel_delegates_write_their_shared_prefix_once():
    agents = {"lead": Agent(delegates=["clerk"]), "clerk": Agent(instructions="Serve every customer well. " * 600)}
    async with serve(Simulator()) as url:
        model = {"provider": "anthropic", "default": "claude-sonnet-5-5", "base_url": url, "api_key": "none"}
        async with Runtime(config={"model": model}, agents=agents) as runtime:
            session = await runtime.session(agent="lead")
            reply = await session.send("\n".join(f'call clerk {{"task": "Order {n}"}}' for n in range(4)))
    children = [receipt.usage for receipt in reply.receipts[1:-1]]
    assert sorted(usage.cache_read_tokens > 0.9 * usage.input_tokens for usage in children) == [False, True, True, True]


async def test_approvals_from_any_depth_reach_the_parent_and_are_answered_after_a_restart(start, provider, shop):
    refunds = calling(("r1", "refund", "A1"), ("r2", "refund", "B2"))
    provider.script(hand("Pass it on", to="lead"), hand("Refund both"), refunds, "One refunded.", "Passed.", "Done.")
    async with start(**shop.team) as runtime:
        paused = await (await runtime.session("s", agent="lead")).send("Refund them")
    assert [(call.name, call.needs) for call in paused.pending] == [("refund", "approval")] * 2
    first, second = (call.call_id for call in paused.pending)
    async with start(**shop.team) as runtime:
        session = await runtime.session("s")
        assert await session.pending() == paused.pending
        half = await session.resolve(first, allow=True, deps="clerk")
        assert (half.stop_reason, half.pending) == ("paused", paused.pending[1:])
        reply = await session.resolve(second, allow=False, reason="Too old.")
        assert (reply.text, reply.pending) == ("Done.", []) and await session.resolve(first, allow=True) == half
        with pytest.raises(TurnConflictError):
            await session.resolve(second, allow=True)
    assert shop.refunds == [("A1", "clerk")] and contents(provider.last)[-1] == "Passed."
    assert provider.last.extends(provider.requests[0]) and each_extends_the_last(sent_by(provider, "You serve."))


async def test_two_delegates_calls_with_one_id_stay_apart_and_outlive_a_new_message(start, provider, shop):
    def refund(request):
        return calling(("r1", "refund", contents(request)[0]))

    provider.script(hand("A1", "B2"), refund, refund, "They are waiting.", "Refunded.", "B2 is done.")
    async with start(**shop.team) as runtime:
        session = await runtime.session(agent="lead")
        a1, b2 = (await session.send("Refund them")).pending
        assert (await session.send("Well?")).pending == [a1, b2]
        reply = await session.resolve(b2.call_id, allow=True)
    assert (reply.text, reply.pending, shop.refunds) == ("B2 is done.", [a1], [("B2", None)])
    assert contents(provider.last)[-1] == "Refunded." and each_extends_the_last(sent_by(provider, "You lead."))


async def test_a_delegate_is_cancelled_with_its_parent(start, provider, shop):
    provider.script(hand("Find A1"))
    provider.hold()
    async with start(**shop.team) as runtime:
        session = await runtime.session(agent="lead")
        async with meanwhile(session.send, "Where is it?") as replies:
            await until(lambda: len(provider.requests) == 2)
            assert await session.cancel()
        assert replies[0].interrupted and [r.error for r in replies[0].receipts] == [None, "cancelled"]
        assert (await session.send("Never mind")).text == "ok"


async def test_a_delegates_session_is_not_searched_and_is_erased_with_its_parent(start, provider, shop, home):
    found = calls(("session_search", {"query": "zebra"}))
    provider.script(hand("Pass it on", to="lead"), hand("Find it"), "A zebra.", "Found.", found, "Done.")
    async with start(**shop.team) as runtime:
        session = await runtime.session("s", agent="lead")
        await session.send("Go")
        assert "delegate-" not in contents(provider.last)[-1]
        copy = await session.fork(drop_turns=1)
        assert await stored_sessions(runtime) == 4
        await session.delete()
        assert await stored_sessions(runtime) == 1 and await copy.history() == []
    assert not files_holding(home, "zebra")


async def test_forgetting_reaches_a_paused_delegate_and_leaves_its_parent_able_to_go_on(start, provider, shop, home):
    provider.script(hand("Refund it"), Say("A zebra.", calling(("r1", "refund", "A1")).calls))
    async with start(**shop.team) as runtime:
        session = await runtime.session("s", agent="lead")
        [call] = (await session.send("Go")).pending
        assert (await runtime.forget("zebra")).sessions == ["s"] and not files_holding(home, "zebra")
        assert (await session.resolve(call.call_id, allow=True)).stop_reason == "finished" and not shop.refunds


async def test_a_delegate_that_starts_during_a_deletion_is_erased_too(start, provider, shop, monkeypatch):
    provider.script(hand("Find it"))
    choose = writes.to_erase
    async with start(**shop.team) as runtime:
        await (session := await runtime.session(agent="lead")).send("Go")
        monkeypatch.setattr(writes, "to_erase", lambda *given: choose(*given)[-1:])  # as if it had not been there yet
        await session.delete()
        assert await stored_sessions(runtime) == 0


async def stored_sessions(runtime):
    return len(await runtime._running.peers.stores.durable.keys())


async def test_depth_is_bounded_and_failures_go_back_to_the_model(start, provider, shop):
    provider.script(*[hand("Pass it on", to="lead")] * 4)
    async with start(**shop.team) as runtime:
        session = await runtime.session(agent="lead")
        await session.send("Go")
        assert "only 3 times" in contents(provider.requests[4])[-1] and len(provider.requests) == 8
        provider.script(calls(("clerk", {"task": " "}), ("clerk", "{"), ("clerk", {"task": "Go"})), Fail(401))
        reply = await session.send("Again")
    empty, broken, failed = contents(provider.last)[-3:]
    assert "task is empty" in empty and "Invalid arguments" in broken and "stopped before" in failed
    assert any("the delegate 'clerk' failed" in notice.message for notice in reply.notices)


async def test_a_turns_budget_stops_its_delegates(start, provider, shop):
    looking = Say("", calling(("l1", "lookup", "A1")).calls, USAGE)
    provider.script(hand("Find A1"), looking, looking)
    async with start({**PRICED, "budget": {"turn_usd": 1.5}}, **shop.team) as runtime:
        with pytest.raises(BudgetError):
            await (await runtime.session(agent="lead")).send("Where is it?")
    assert len(provider.requests) == 2


async def test_a_turns_budget_holds_across_a_pause_and_a_restart(start, provider, shop):
    provider.defaults["turn"] = Say("Done.", usage=USAGE)
    provider.script(hand("Refund A1"), Say("", calling(("r1", "refund", "A1")).calls, USAGE))
    config = PRICED | {"budget": {"turn_usd": 3}}
    async with start(config, **shop.team) as runtime:
        [waiting] = (await (await runtime.session("s", agent="lead")).send("Refund A1")).pending
    async with start(config, **shop.team) as runtime:
        session = await runtime.session("s")
        with pytest.raises(BudgetError, match=r"\$3\.0000 of \$3"):
            await session.resolve(waiting.call_id, allow=True)
        assert len(shop.refunds) == 1 and len(provider.requests) == 3
        assert (await session.send("Thanks")).text == "Done."


async def test_a_hook_hears_of_a_delegates_requests_under_the_session_that_the_host_knows(start, provider, shop):
    heard = []

    @hooks.after_request
    async def meter(end):
        heard.append((end.session_id, end.agent))

    provider.script(hand("Find A1"))
    async with start(agents=shop.team["agents"], hooks=[meter]) as runtime:
        await (await runtime.session("s", agent="lead")).send("Where is my order?")
    assert heard == [("s", "lead"), ("s", "clerk"), ("s", "lead")]
