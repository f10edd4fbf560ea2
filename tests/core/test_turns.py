"""Sending, streaming, cancelling and resuming."""

import asyncio
import json
import signal
import subprocess
import sys

import anyio
import msgspec
import pytest

from stillframe import (
    ClosedError,
    OverloadedError,
    ProviderError,
    Runtime,
    SessionNotFoundError,
    TurnConflictError,
    Usage,
    UsageError,
)
from stillframe.events import TextDelta
from stillframe.runtime import system_of
from stillframe.testing import ManualClock, ScriptedModel, call
from tests.support.provider import Fail, Say, calls, until


def usage(prompt, cached=None):
    details = {} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}}
    return {"prompt_tokens": prompt, "completion_tokens": 2, **details}


async def test_a_stream_ends_with_the_reply_and_each_event_has_a_json_type(start, provider):
    first = calls(("absent", {}))
    first.usage = usage(10, 0)
    provider.script(first, Say("all done", usage=usage(20, 10)))
    async with start() as runtime, (await runtime.session()).stream("hello") as stream:
        events = [event async for event in stream]
    kinds = [
        "request_finished",
        "tool_started",
        "tool_finished",
        "text_delta",
        "text_delta",
        "request_finished",
        "turn_finished",
    ]
    assert [json.loads(msgspec.json.encode(event))["type"] for event in events] == kinds
    assert events[-1].reply.text == "all done"
    assert events[-1].reply.usage == Usage(
        input_tokens=30, output_tokens=4, cache_read_tokens=10, cache_write_tokens=None
    )


async def test_a_reader_that_falls_behind_loses_no_text_and_holds_nobody_up(start, provider):
    text = "word " * 2000
    provider.script(text)
    async with start() as runtime:
        session = await runtime.session()
        async with session.stream("hello") as events:
            await session.send("the next turn")
            pieces = [event.text async for event in events if isinstance(event, TextDelta)]
    assert "".join(pieces) == text and len(pieces) < 300


async def test_concurrent_sends_queue_in_order(start, provider):
    async with start({"memory": {"nudge_interval": 0}}) as runtime:
        session = await runtime.session()
        release = provider.hold()
        async with anyio.create_task_group() as tasks:
            for number in range(12):
                tasks.start_soon(session.send, str(number))
                await anyio.wait_all_tasks_blocked()
            release.set()
    assert [request.messages[-1]["content"] for request in provider.requests] == [str(n) for n in range(12)]


async def test_a_turn_id_joins_or_returns_the_same_turn(start, provider):
    replies = []

    async def send(session):
        replies.append(await session.send("charge me", turn_id="t1"))

    release = provider.hold("charged once")
    async with start() as runtime, anyio.create_task_group() as tasks:
        session = await runtime.session("s")
        tasks.start_soon(send, session)
        tasks.start_soon(send, session)
        await until(lambda: provider.requests)
        release.set()
    async with start() as runtime:
        await send(session := await runtime.session("s"))
        with pytest.raises(TurnConflictError):
            await session.send("something else", turn_id="t1")
    assert len(provider.requests) == 1 and replies[0] == replies[1] == replies[2]


async def test_a_turn_that_failed_before_any_output_can_be_retried_under_its_id(start, provider):
    provider.script(Fail(400))
    async with start() as runtime:
        session = await runtime.session()
        with pytest.raises(ProviderError):
            await session.send("hello", turn_id="t1")
        assert (await session.send("hello", turn_id="t1")).text == "ok"
        assert [bool(receipt.error) for receipt in await session.receipts()] == [True, False]


async def test_cancel_interrupts_the_running_turn_and_keeps_its_text(start, provider):
    provider.hold("partial text")
    async with start() as runtime:
        session = await runtime.session()
        assert not await session.cancel()
        async with session.stream("hello") as events:
            await anext(events)
            assert await session.cancel()
            reply = [event async for event in events][-1].reply
        last = (await session.history())[-1]
    assert (reply.text, reply.interrupted) == (last.text, last.interrupted) == ("partial ", True)


async def test_a_turn_cancelled_before_any_output_leaves_no_trace_in_history(start, provider):
    provider.hold("")
    async with start() as runtime:
        session = await runtime.session()
        async with session.stream("hello"):
            await until(lambda: provider.requests)
        assert await session.history() == []


def test_asyncio_s_own_cancellation_works_too(start, provider):
    async def main():
        async with start() as runtime:
            session = await runtime.session("s")
            async with session.stream("hello") as events:
                await anext(events)
                await asyncio.Event().wait()

    async def cancel_it():
        task = asyncio.create_task(main())
        await until(lambda: provider.requests)
        await asyncio.sleep(0.2)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(asyncio.all_tasks()) == 1
        async with start() as runtime:
            return await (await runtime.session("s")).history()

    provider.hold("partial text")
    assert asyncio.run(cancel_it())[-1].interrupted


async def test_cancelling_the_host_keeps_partial_text(start, provider):
    provider.hold("partial text")
    with anyio.CancelScope() as scope:
        async with start() as runtime, (await runtime.session("s")).stream("hello") as events:
            await anext(events)
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught
    async with start() as runtime:
        assert (await (await runtime.session("s")).history())[-1].text == "partial "


async def test_an_exception_leaves_a_stream_block_as_it_is(start):
    async with start() as runtime:
        with pytest.raises(KeyError):
            async with (await runtime.session()).stream("hello"):
                raise KeyError


async def test_stopping_fails_waiting_callers_instead_of_leaving_them_hanging(start, provider):
    failed = []

    async def send(session):
        with pytest.raises(ClosedError):
            await session.send("hello")
        failed.append(True)

    provider.hold()
    async with anyio.create_task_group() as tasks, start({"limits": {"shutdown_seconds": 0}}) as runtime:
        session = await runtime.session()
        for _ in range(3):
            tasks.start_soon(send, session)
        await until(lambda: provider.requests)
    assert len(failed) == 3


def test_a_resume_in_a_new_process_after_midnight_extends_the_last_request(home, provider):
    program = """
import anyio, json, sys, stillframe.testing
async def main():
    clock = stillframe.testing.ManualClock(float(sys.argv[3]))
    async with stillframe.Runtime(sys.argv[1], config=json.loads(sys.argv[2]), clock=clock) as runtime:
        await (await runtime.session("s")).send("hello")
anyio.run(main)
"""
    for now in (1_800_000_000, 1_800_100_000):
        subprocess.run([sys.executable, "-c", program, home, json.dumps(provider.config()), str(now)], check=True)
    assert provider.last.extends(provider.requests[0]) and len(provider.last.messages) == 3


async def test_a_call_whose_process_was_killed_is_marked_unknown_and_never_rerun(start, home, provider):
    program = """
import anyio, json, os, sys, stillframe
def charge() -> None:
    os.kill(os.getpid(), 9)
async def main():
    async with stillframe.Runtime(sys.argv[1], config=json.loads(sys.argv[2]), tools=[charge]) as runtime:
        await (await runtime.session("s")).send("charge me", turn_id="t1")
anyio.run(main)
"""

    def charge() -> None:
        pytest.fail("it ran again")

    provider.script(calls(("charge", {})))
    killed = subprocess.run([sys.executable, "-c", program, home, json.dumps(provider.config())])
    assert killed.returncode == -signal.SIGKILL
    async with start(tools=[charge]) as runtime:
        session = await runtime.session("s")
        assert (await session.send("charge me", turn_id="t1")).interrupted
        assert (await session.send("did it work?")).notices == []
    assert "outcome is unknown" in provider.last.messages[2]["content"]


@pytest.mark.parametrize(("odd", "kept"), [("\ud83d", "\ufffd"), ("\0", "\0"), ("\u2028", "\u2028")], ids=range(3))
async def test_odd_characters_from_any_side_do_not_break_a_session(start, provider, odd, kept):

    def produce() -> str:
        return f"t{odd}"

    provider.script(calls(("produce", {})), f"m{odd}")
    for text in (f"u{odd}", "again"):
        async with start(tools=[produce]) as runtime:
            await (await runtime.session("s", instructions=f"i{odd}")).send(text)
    assert [m["content"] for m in provider.last.messages if m["content"]] == [
        f"u{kept}",
        f"t{kept}",
        f"m{kept}",
        "again",
    ]


async def test_an_empty_or_cut_off_reply_is_reported(start, provider):
    provider.script("", Say("half a", finish="length"))
    async with start() as runtime:
        session = await runtime.session()
        empty, cut = await session.send("one"), await session.send("two")
    assert "empty" in empty.notices[0].message
    assert cut.stop_reason == "length" and "max_tokens" in cut.notices[0].message


async def test_bad_arguments_are_named(start):
    async with start({"limits": {"message_chars": 10}}) as runtime:
        session = await runtime.session()
        for text, named in ((" ", "empty"), (None, "string"), ("x" * 11, "limit")):
            with pytest.raises(UsageError, match=named):
                await session.send(text)
        with pytest.raises(SessionNotFoundError, match="absent"):
            await runtime.session("absent", create=False)


def resident_actors(runtime):
    return sum(directory.statistics().actors for directory in system_of(runtime).directories)


async def test_sessions_beyond_the_resident_limit_or_long_idle_come_back_unchanged(start, provider):
    clock = ManualClock()
    async with start({"limits": {"resident_sessions": 2}}, clock=clock) as runtime:
        sessions = [await runtime.session() for _ in range(10)]
        for session in sessions:
            await session.send(session.id)
        assert resident_actors(runtime) == 5  # two sessions, an assembler, a memory writer, a provider
        await anyio.wait_all_tasks_blocked()
        clock.advance(1000)
        await until(lambda: resident_actors(runtime) == 1)
        await sessions[0].send("again")
        assert provider.last.extends(provider.requests[0])

        for _ in range(2):
            provider.hold()
        async with sessions[0].stream("busy"), sessions[1].stream("busy"):
            with pytest.raises(OverloadedError, match="resident"):
                await sessions[2].send("no room")


async def test_more_callers_than_a_mailbox_holds_are_all_answered(start):
    async with start() as runtime:
        session, answers = await runtime.session(), []

        async def ask():
            answers.append(await session.cancel())

        async with anyio.create_task_group() as tasks:
            for _ in range(2500):
                tasks.start_soon(ask)
    assert answers == [False] * 2500


async def test_the_scripted_model_needs_no_socket_and_side_requests_do_not_use_its_script():
    def lookup(order_id: str) -> str:
        return f"{order_id} ships today"

    model = ScriptedModel(call("lookup", order_id="A1"), "It ships today.", "Anything else?")
    config = {"memory": {"nudge_interval": 1}, "compression": {"protect_last_n": 0}, "model": {"provider": "anthropic"}}
    async with Runtime(model=model, tools=[lookup], config=config) as runtime:
        session = await runtime.session()
        assert (await session.send("Where is A1?")).text == "It ships today."
        await session.compress()
        assert (await session.send("Thanks")).text == "Anything else?"
        with pytest.raises(ProviderError, match="no step left"):
            await session.send("More")
    assert {request.purpose for request in model.requests} == {"turn", "summary", "review"}
    assert model.requests[1].messages[-1]["content"] == "A1 ships today"


async def test_a_cancel_right_behind_its_turn_still_interrupts_it(start):
    async with start() as runtime:
        session = await runtime.session()
        async with session.stream("hello") as events:
            assert await session.cancel()
            assert [event async for event in events][-1].reply.interrupted
        assert await session.history() == []


async def test_deleting_a_session_interrupts_its_waiting_turns_too(start, provider):
    provider.hold()
    async with start() as runtime:
        session = await runtime.session()
        async with session.stream("first") as first, session.stream("second") as second:
            await anext(first)
            await session.delete()
            assert [event async for event in second][-1].reply.interrupted
    assert len(provider.requests) == 1


async def test_a_tool_cannot_delete_its_own_profile_halfway(start, provider):
    async def forget_me() -> None:
        await runtime.delete_profile("alice")

    provider.script(calls(("forget_me", {})))
    async with start(tools=[forget_me]) as runtime:
        reply = await (await runtime.session(profile="alice")).send("forget me")
    assert reply.text == "ok" and "raised UsageError" in reply.notices[0].message


@pytest.mark.parametrize("wrong", [{"home": ""}, {"model": "gpt-4o"}, {"tools": len}, {"builtin_tools": "patch"}])
def test_a_wrong_argument_of_the_runtime_is_named(wrong):
    with pytest.raises(UsageError, match=f"^{next(iter(wrong))} "):
        Runtime(**wrong)
