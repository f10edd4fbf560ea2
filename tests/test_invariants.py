"""The nine invariants of docs/architecture.md, each seen on the wire."""

import threading

import anyio
import pytest

from stillframe import OverloadedError, ProviderError, SupersededError, hooks
from stillframe.events import TextDelta
from tests.support.files import write
from tests.support.provider import Fail, calls, until


async def test_only_a_rebuild_replaces_a_snapshot(start, home, provider):
    user = write(home / "memories/USER.md", "Named Ada")
    provider.script(calls(("memory", {"action": "add", "target": "user", "content": "Likes tea"})))
    async with start() as runtime:
        await (await runtime.session("s")).send("one")
    assert user.read_text() == "Named Ada\n§\nLikes tea"
    write(user, "Named Grace")
    async with start() as runtime:
        session = await runtime.session("s")
        assert (await session.send("two")).stale == ["USER.md"]
        assert len({request.system for request in provider.requests}) == 1
        await session.refresh()
        assert (await session.send("three")).stale == []
    assert "Grace" in provider.last.system and "Ada" not in provider.last.system


async def test_each_request_extends_the_last_byte_for_byte(start, provider):
    def echo(value: float) -> float:
        return value

    @hooks.pre_llm_call
    async def remind(turn):
        return hooks.Inject(f"context for {turn.text}")

    provider.script(calls(("echo", '{ "value" : 1.0 }')), "done")
    for text in ("one", "two", "three"):
        async with start(tools=[echo], hooks=[remind]) as runtime:
            await (await runtime.session("s")).send(text)
    assert len(provider.requests) == 4
    for earlier, later in zip(provider.requests, provider.requests[1:], strict=False):
        assert later.extends(earlier)
    assert provider.last.messages[0]["content"] == "one\n\ncontext for one"


async def test_a_rebuild_keeps_a_turn_that_arrived_during_its_summary(start, provider):
    async with start({"compression": {"protect_last_n": 2}}) as runtime:
        session = await runtime.session("s")
        for text in ("one", "two", "three"):
            await session.send(text)
        summary = provider.hold("Counted up.", purpose="summary")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.compress)
            await until(lambda: provider.sent("summary"))
            await session.send("four")
            summary.set()
        await session.send("five")
        said = [message.text for message in await session.history() if message.role == "user"]
    assert said == ["one", "two", "three", "four", "five"]
    assert provider.sent("summary")[0].extends(provider.sent()[2])
    lead, *kept = [message["content"] for message in provider.last.messages if message["role"] == "user"]
    assert "Counted up." in lead
    assert kept == ["three", "four", "five"]


async def test_a_finished_turn_is_in_the_store_before_its_reply_returns(start, provider):
    async with start() as writer, start() as reader:
        await (await writer.session("s")).send("one")
        await (await reader.session("s", create=False)).send("two")
    assert [message["content"] for message in provider.last.messages] == ["one", "ok", "two"]


async def test_history_stays_valid_through_failures_and_cancels(start, provider):
    running = anyio.Event()

    async def hang() -> None:
        running.set()
        await anyio.sleep_forever()

    async with start(tools=[hang]) as runtime:
        session = await runtime.session()
        provider.script(Fail(400), calls(("hang", {})))
        with pytest.raises(ProviderError):
            await session.send("refused")
        assert await session.history() == []

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.send, "use the tool")
            await running.wait()
            tasks.cancel_scope.cancel()
        provider.hold("partial text")
        async with session.stream("talk") as events:
            assert isinstance(await anext(events), TextDelta)
        await session.send("go on")
    contents = [message["content"] for message in provider.last.messages]
    assert "interrupted" in contents[2]
    assert contents[-2].startswith("partial") and "[interrupted]" in contents[-2]


async def test_a_superseded_owner_reloads_between_turns_and_fails_during_one(start, provider):
    async with start() as a, start() as b:
        here, there = await a.session("s"), await b.session("s")
        await here.send("one")
        await there.send("two")
        await here.send("three")
        assert provider.last.extends(provider.requests[1])

        async def lose():
            with pytest.raises(SupersededError):
                await here.send("lost")

        reply = provider.hold()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lose)
            await until(lambda: len(provider.requests) == 4)
            await there.send("four")
            reply.set()
        await here.send("five")
    said = [message["content"] for message in provider.last.messages if message["role"] == "user"]
    assert said == ["one", "two", "three", "four", "five"]


async def test_profiles_see_nothing_of_each_other(start, provider):
    names = [None, "alice", "Alice", "default", "../alice"]
    async with start() as runtime:
        for number, name in enumerate(names):
            await runtime.memory(name).add("user", f"secret-{number}")
        for number, name in enumerate(names):
            await (await runtime.session("same", profile=name)).send(f"secret-{number}")
            assert provider.last.body.count(b"secret-") == provider.last.body.count(b"secret-%d" % number) == 2
            assert [info.turns for info in await runtime.sessions(profile=name)] == [1]


async def test_an_unreadable_source_is_reported_and_not_taken_for_empty(start, home, provider):
    user = write(home / "memories/USER.md", "Named Ada")
    async with start() as runtime:
        session = await runtime.session()
        write(user, b"Ren\xe9")
        await session.refresh()
        reply = await session.send("hello")
    assert [notice.source for notice in reply.notices] == ["USER.md"]
    assert "Named Ada" in provider.last.system


async def test_waiting_turns_are_bounded_and_the_mailbox_still_answers(start, provider):
    async with start({"limits": {"queued_turns": 1}}) as runtime:
        session = await runtime.session()
        reply = provider.hold()
        async with session.stream("running") as running, session.stream("waiting") as waiting:
            with pytest.raises(OverloadedError):
                await session.send("one too many")
            assert await session.drift() == []
            reply.set()
            assert [event.type async for event in running][-1] == "turn_finished"
            assert [event.type async for event in waiting][-1] == "turn_finished"
    assert [request.messages[-1]["content"] for request in provider.requests] == ["running", "waiting"]


async def test_leaving_the_block_leaves_no_task_or_thread(start, provider):
    def sync_tool() -> str:
        return "done"

    tasks = len(anyio.get_running_tasks())
    provider.script(calls(("sync_tool", {})))
    with pytest.raises(KeyError):  # as it is, not in a group
        async with start(tools=[sync_tool]) as runtime:
            await (await runtime.session()).send("hello")
            raise KeyError
    assert len(anyio.get_running_tasks()) == tasks
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("stillframe", "AnyIO"))]
