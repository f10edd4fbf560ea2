"""Calls that wait for an approval or a result, and how the host answers them."""

import anyio
import pytest

from stillframe import ExternalTool, PendingCall, ProviderError, TurnConflictError, UsageError, hooks
from tests.session.support import Shop, calling, contents, each_extends_the_last, meanwhile
from tests.support.provider import Fail, calls, until


@pytest.fixture
def shop():
    return Shop()


async def test_a_deferred_call_runs_once_when_another_runtime_approves_it(start, provider, shop):
    provider.script(calling(("r1", "refund", "A1"), ("l1", "lookup", "A1")), "Refunded.")
    async with start(**shop.options) as runtime:
        paused = await (await runtime.session("s")).send("Refund A1", turn_id="t")
    assert (paused.stop_reason, paused.pending) == (
        "paused",
        [PendingCall("r1", "refund", '{"order": "A1"}', "approval")],
    )
    assert (shop.refunds, shop.lookups) == ([], ["A1"])
    async with start(**shop.options) as runtime:
        session = await runtime.session("s")
        assert await session.pending() == paused.pending
        assert await session.send("Refund A1", turn_id="t") == paused
        reply = await session.resolve("r1", allow=True, deps="clerk")
        assert (reply.text, reply.stop_reason, reply.pending) == ("Refunded.", "finished", [])
        assert await session.resolve("r1", allow=True) == reply == await session.send("Refund A1", turn_id="t")
        with pytest.raises(TurnConflictError, match="answered differently"):
            await session.resolve("r1", allow=False)
    assert (shop.refunds, shop.lookups) == ([("A1", "clerk")], ["A1"])
    assert contents(provider.last)[-2:] == ["refunded A1", "found A1"] and each_extends_the_last(provider.sent())


@pytest.mark.parametrize("persist", [None, True])
async def test_a_pause_that_a_restart_would_lose_says_so(start, provider, shop, persist):
    config = {"memory": {"memory_enabled": False}, "sessions": {"persist": persist}}
    provider.script(calling(("r1", "refund", "A1")))
    async with start(config, **shop.options) as runtime:
        paused = await (await runtime.session("s")).send("Refund A1")
    async with start(config, **shop.options) as runtime:
        kept = await (await runtime.session("s")).pending()
    assert kept == (paused.pending if persist else [])
    assert ["sessions.persist" in notice.message for notice in paused.notices] == ([] if persist else [True])


async def test_the_same_approval_from_two_runtimes_at_once_runs_the_call_once(start, provider, shop):
    provider.script(calling(("r1", "refund", "A1")), "Refunded.")
    async with start(**shop.options) as a, start(**shop.options) as b:
        here, there = await a.session("s"), await b.session("s")
        await here.send("Refund A1")
        async with meanwhile(there.resolve, "r1", allow=True) as theirs:
            ours = await here.resolve("r1", allow=True)
    assert theirs == [ours] and ours.text == "Refunded." and len(shop.refunds) == 1


async def test_a_turn_stays_paused_until_each_call_is_answered(start, provider, shop):
    provider.script(calling(("r1", "refund", "A1"), ("q1", "ask_user", "A1"), ("r2", "refund", "B2")), "Done.")
    async with start(**shop.options) as runtime:
        session = await runtime.session()
        assert [call.needs for call in (await session.send("Go")).pending] == ["approval", "result", "approval"]
        first = await session.resolve("r2", allow=False, reason="Too old.")
        assert (first.stop_reason, [call.call_id for call in first.pending]) == ("paused", ["r1", "q1"])
        await session.resolve("q1", result={"answer": "yes"})
        assert len(provider.requests) == 1
        assert (await session.resolve("r1", allow=True)).text == "Done."
        assert await session.resolve("r2", allow=False, reason="Too old.") == first
    assert contents(provider.last)[-3:] == ["refunded A1", '{"answer":"yes"}', "The call was not approved. Too old."]


async def test_the_user_goes_on_talking_and_the_outcome_comes_later_as_a_tool_result(start, provider, shop):
    provider.script(calling(("r1", "refund", "A1")), "It is waiting.", "It went through.")
    async with start(**shop.options) as runtime:
        session = await runtime.session("s")
        await session.send("Refund A1")
        reply = await session.send("Any news?")
        assert (reply.stop_reason, [call.call_id for call in reply.pending]) == ("finished", ["r1"])
        assert "has not run" in contents(provider.last)[-2] and not shop.refunds
    async with start(**shop.options) as runtime:
        session = await runtime.session("s")
        assert (await session.resolve("r1", allow=True)).text == "It went through."
        assert await session.pending() == []
        assert [m.text for m in await session.history() if m.role == "user"] == ["Refund A1", "Any news?"]
    assert provider.last.messages[-1]["role"] == "tool" and contents(provider.last)[-1] == "refunded A1"
    assert len(shop.refunds) == 1 and each_extends_the_last(provider.sent())


async def test_a_wrong_answer_is_named_and_changes_nothing(start, provider, shop):
    provider.script(calling(("r1", "refund", "A1"), ("q1", "ask_user", "A1")))
    async with start(**shop.options) as runtime:
        session = await runtime.session()
        pending, history = (await session.send("Go")).pending, await session.history()
        for call_id, answer, named in (
            ("r9", {"allow": True}, "no call 'r9'"),
            ("r1", {"result": "done"}, "waits for an approval"),
            ("q1", {"allow": True}, "waits for its result"),
            ("r1", {}, "either"),
            ("r1", {"allow": "no"}, "either"),
            ("r1", {"allow": True, "reason": "why"}, "reason"),
        ):
            with pytest.raises(UsageError, match=named):
                await session.resolve(call_id, **answer)
        assert (await session.pending(), await session.history()) == (pending, history)


async def test_an_approval_cannot_run_a_tool_that_has_been_taken_away(start, provider, shop):
    provider.script(calling(("r1", "refund", "A1")))
    async with start(**shop.options) as runtime:
        await (await runtime.session("s")).send("Refund A1")
    async with start() as runtime:
        await (await runtime.session("s")).resolve("r1", allow=True)
    assert "no longer available" in contents(provider.last)[-1]


async def test_a_refusal_beats_a_deferral_and_still_has_both_events(start, provider, shop):
    @hooks.approve_tool
    async def refuse(request):
        return hooks.Approval(False, "Never.")

    provider.script(calling(("r1", "refund", "A1")))
    async with start(tools=shop.options["tools"], hooks=[*shop.options["hooks"], refuse]) as runtime:
        session = await runtime.session()
        async with session.stream("Refund A1") as stream:
            events = [event async for event in stream]
    assert [event.type for event in events if event.type.startswith("tool")] == ["tool_started", "tool_finished"]
    assert events[-1].reply.pending == [] and "Never." in contents(provider.last)[-1]


async def test_a_review_takes_a_deferral_as_a_refusal(start, provider):
    @hooks.approve_tool
    async def defer(request):
        return hooks.Defer()

    provider.script(calls(("memory", {"action": "add", "target": "user", "content": "Tea"})), purpose="review")
    async with start({"memory": {"nudge_interval": 1}}, hooks=[defer]) as runtime:
        session = await runtime.session()
        await session.send("I like tea")
        await until(lambda: len(provider.sent("review")) == 2)
        assert await session.pending() == [] and await runtime.memory().entries("user") == []
    assert "not approved" in contents(provider.sent("review")[-1])[-1]


async def test_a_call_that_was_never_approved_is_recorded_as_not_run(start, provider, shop):
    asked = anyio.Event()

    @hooks.approve_tool
    async def hesitate(request):
        asked.set()
        await anyio.sleep_forever()

    provider.script(calling(("l1", "lookup", "A1")))
    async with start(tools=shop.options["tools"], hooks=[hesitate]) as a, start() as b:
        session = await a.session("s")
        async with session.stream("Find A1") as events:
            await asked.wait()
            await (await b.session("s")).send("Well?")  # as after the death of the first process
            assert [event.type for event in events.ready()] == ["request_finished"]
    assert "was not run" in contents(provider.last)[2] and not shop.lookups


async def test_an_id_that_the_model_uses_again_is_not_answered_by_the_old_approval(start, provider, shop):
    provider.script(calling(("r1", "refund", "A1")), "Refunded.", calling(("r1", "refund", "B2")))
    async with start({"compression": {"protect_last_n": 0}}, **shop.options) as runtime:
        session = await runtime.session()
        await session.send("Refund A1")
        await session.resolve("r1", allow=True)
        await session.compress()
        [second] = (await session.send("Refund B2")).pending
        assert (await session.resolve("r1", allow=True)).text == "Refunded." and len(shop.refunds) == 1
        await session.resolve(second.call_id, allow=True)
    assert [order for order, _ in shop.refunds] == ["A1", "B2"]


async def test_an_approval_whose_answer_failed_goes_on_from_the_result(start, provider, shop):
    provider.script(calling(("r1", "refund", "A1")), Fail(400), "Refunded.")
    async with start(**shop.options) as runtime:
        session = await runtime.session()
        await session.send("Refund A1")
        with pytest.raises(ProviderError):
            await session.resolve("r1", allow=True)
        assert (await session.resolve("r1", allow=True)).text == "Refunded."
    assert len(shop.refunds) == 1


async def test_a_call_that_moved_to_ram_cannot_run_again_from_the_disk(start, provider, shop):
    provider.script(calling(("r1", "refund", "A1")))
    async with start(**shop.options) as runtime:
        session = await runtime.session("s")
        await session.send("Refund A1")
        runtime.configure(None, {"sessions": {"persist": False}})
        await session.resolve("r1", allow=True)
    async with start(**shop.options) as runtime:
        session = await runtime.session("s")
        assert await session.pending() == []
        await session.send("Hello")
    assert len(shop.refunds) == 1


@pytest.mark.parametrize(
    "wrong", [("a b", "", {}), ("a", None, {}), ("a", "", {"type": "array"}), ("a", "", {"x": len})]
)
def test_an_external_tool_that_no_model_could_take_is_refused(wrong):
    with pytest.raises(UsageError, match="external tool"):
        ExternalTool(*wrong)
