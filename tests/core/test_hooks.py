import asyncio

import anyio
import pytest

from stillframe import Runtime, UsageError, hooks
from stillframe.testing import ManualClock
from tests.support.provider import calls


async def test_context_is_appended_once_a_turn_and_kept_out_of_history(start, provider):
    @hooks.pre_llm_call
    async def greet(turn):
        return hooks.Inject(f"{turn.context.deps} in {turn.context.profile}")

    provider.script(calls(("absent", {})))
    async with start(hooks=[greet]) as runtime:
        session = await runtime.session(profile="alice")
        await session.send("hello", deps="tenant-1")
        assert (await session.history())[0].text == "hello"
    assert provider.last.messages[0]["content"] == "hello\n\ntenant-1 in alice"
    assert provider.last.body.count(b"tenant-1") == 1


async def test_a_hook_that_fails_hangs_or_answers_wrongly_is_reported_and_the_turn_goes_on(start, provider):
    async def raises(turn):
        raise RuntimeError("a secret")

    async def hangs(turn):
        await anyio.sleep_forever()

    async def mistyped(turn):
        return "plain text"

    async def reenters(turn):
        await session.send("deadlock")

    failing = [hooks.pre_llm_call(function) for function in (raises, hangs, mistyped, reenters)]
    async with start({"agent": {"hook_timeout": 0.05}}, hooks=failing) as runtime:
        session = await runtime.session()
        reply = await session.send("hello")
    for notice, problem in zip(reply.notices, ["RuntimeError", "timed out", "returned str", "UsageError"], strict=True):
        assert problem in notice.message and "secret" not in notice.message
    assert provider.last.messages == [{"role": "user", "content": "hello"}]


async def test_a_refusal_or_a_failing_approval_stops_the_call(start, provider):
    ran = []

    def pay(amount: int) -> str:
        ran.append(amount)
        return "paid"

    @hooks.approve_tool
    async def small_only(request):
        if "13" in request.arguments:
            raise RuntimeError
        return hooks.Approval("1000" not in request.arguments, "Too much.")

    provider.script(calls(*(("pay", {"amount": amount}) for amount in (5, 1000, 13))))
    async with start(tools=[pay], hooks=[small_only]) as runtime:
        reply = await (await runtime.session()).send("pay")
    assert ran == [5] and len(reply.notices) == 1
    assert "Too much." in provider.last.messages[-2]["content"]


async def test_before_compression_sees_what_is_leaving_and_cannot_stop_it(start):
    seen = []

    @hooks.before_compression
    async def archive(compression):
        seen.extend(message.text for message in compression.messages)
        raise RuntimeError

    async with start({"compression": {"protect_last_n": 2}}, hooks=[archive]) as runtime:
        session = await runtime.session()
        await session.send("one")
        await session.send("two")
        rebuilt = await session.compress()
    assert seen == ["one", "ok"]
    assert rebuilt.summarised_messages == 2 and rebuilt.notices[0].source == "hook:archive"


async def test_an_external_provider_takes_part_in_drift_and_is_not_emptied_by_a_failure(start, provider):
    facts, clock = ["Gold tier"], ManualClock()

    @hooks.memory_provider
    async def crm(query):
        return hooks.Inject(f"{query.profile}: {facts[0]}")

    async with start(hooks=[crm], clock=clock) as runtime:
        session = await runtime.session(profile="alice")
        facts[0] = "Silver tier"
        clock.advance(1)
        assert (await session.send("one")).stale == ["memory:crm"]
        assert "alice: Gold tier" in provider.last.system
        await session.refresh()
        facts.clear()
        assert (await session.refresh()).notices[0].source == "hook:crm"
        await session.send("two")
        assert "alice: Silver tier" in provider.last.system
        runtime.configure("alice", {"memory": {"memory_enabled": False}})
        await session.send("three")
    assert "tier" not in provider.last.system


def test_a_hook_must_be_async_and_marked():
    with pytest.raises(UsageError, match="async"):
        hooks.pre_llm_call(lambda turn: None)
    with pytest.raises(UsageError, match="decorator"):
        Runtime(hooks=[print])


async def test_an_approval_that_is_merely_falsy_refuses(start, provider):
    refunds = []

    async def refund() -> None:
        refunds.append(1)

    @hooks.approve_tool
    async def admins_only(request):
        return hooks.Approval(request.context.deps and request.context.deps.is_admin)

    provider.script(calls(("refund", {})))
    async with start(tools=[refund], hooks=[admins_only]) as runtime:
        await (await runtime.session()).send("refund me")
    assert not refunds and "not approved" in provider.last.messages[-1]["content"]


async def test_a_hook_that_exits_is_cancelled_from_elsewhere_or_injects_no_text_is_only_reported(start):
    async def exits(turn):
        raise SystemExit

    async def cancelled(turn):
        raise asyncio.CancelledError

    async def injects_a_list(turn):
        return hooks.Inject(["a fact"])

    async with start(hooks=map(hooks.pre_llm_call, (exits, cancelled, injects_a_list))) as runtime:
        reply = await (await runtime.session()).send("hello")
    assert reply.text == "ok"
    assert [notice.source for notice in reply.notices] == ["hook:exits", "hook:cancelled", "hook:injects_a_list"]


async def test_two_memory_providers_cannot_share_a_name(start):
    async def recall(query):
        return None

    with pytest.raises(UsageError, match="two memory providers are named 'recall'"):
        async with start(hooks=[hooks.memory_provider(recall)] * 2):
            pass


async def test_a_compression_hook_that_awaits_its_own_session_gets_an_error(start):
    @hooks.before_compression
    async def again(event):
        await session.compress()

    async with start({"compression": {"protect_last_n": 0}}, hooks=[again]) as runtime:
        session = await runtime.session()
        await session.send("hello")
        assert "raised UsageError" in (await session.compress()).notices[0].message
