"""Forks and rewinds, which go on from a prefix that the provider has already seen."""

import pytest

from stillframe import SessionNotFoundError, TurnConflictError, UsageError
from tests.session.support import Shop, calling, contents, meanwhile, said
from tests.store.test_contract import search
from tests.support.provider import Say, until

QUIET = {"memory": {"nudge_interval": 0}, "compression": {"protect_last_n": 2}}


async def talk(session, *texts):
    for text in texts:
        await session.send(text, turn_id=text)


async def test_a_rewind_goes_on_from_the_last_kept_turn_in_any_runtime(start, provider):
    async with start(QUIET) as runtime:
        session = await runtime.session("s")
        await talk(session, "one", "heron", "three")
        assert len(await search(runtime, "heron")) == 1
        await session.rewind(2)
        assert await said(session) == ["one"] and await search(runtime, "heron") == []
        await talk(session, "four")
        assert provider.last.extends(provider.requests[0]) and contents(provider.last) == ["one", "ok", "four"]
    async with start(QUIET) as runtime:
        session = await runtime.session("s")
        await talk(session, "five", "one")
        assert contents(provider.last) == ["one", "ok", "four", "ok", "five"]
        with pytest.raises(TurnConflictError, match="rewound"):
            await talk(session, "three")
        await session.rewind(3)
        await talk(session, "anew")
        assert [(info.turns, info.title) for info in await runtime.sessions()] == [(1, "anew")]
    assert contents(provider.last) == ["anew"]


@pytest.mark.parametrize("how", ["rewind", "fork"])
async def test_the_prefix_from_before_a_compression_comes_back_and_is_a_hit(start, provider, how):
    def cached(request):
        tokens = len(request.body)
        return Say(usage={"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": tokens - 100}})

    provider.defaults["turn"] = cached
    async with start(QUIET) as runtime:
        session = await runtime.session()
        await talk(session, "one", "two", "three")
        await runtime.memory().add("user", "Likes tea")
        await session.compress()
        await talk(session, "four", "five")
        for dropped, extended in ((1, 3), (2, 1)):
            if how == "fork":
                session = await session.fork(drop_turns=dropped)
            else:
                await session.rewind(dropped)
            probe = await session.fork()
            reply = await probe.send("next")
            assert provider.last.extends(provider.sent()[extended]) and reply.receipts[0].cache == "hit"
        assert (await session.send("next")).stale == ["USER.md"] and await said(session) == ["one", "two", "next"]
        assert provider.last.body == provider.sent()[-2].body


async def test_memory_stays_off_after_a_rewind_to_when_it_was_on(start, provider):
    async with start({"sessions": {"persist": True}}) as runtime:
        await runtime.memory().add("user", "Likes tea")
        session = await runtime.session()
        await talk(session, "one")
        runtime.configure(None, {"memory": {"memory_enabled": False}})
        await talk(session, "two")
        await session.rewind()
        await talk(session, "three")
    assert [b"Likes tea" in request.body for request in provider.sent()] == [True, False, False]


async def test_a_rewind_past_the_start_or_during_a_turn_changes_nothing(start, provider):
    async with start() as a, start() as b:
        session = await a.session("s")
        await talk(session, "one")
        for turns in (2, 0, "1"):
            with pytest.raises(UsageError, match="turns"):
                await session.rewind(turns)
        go_on = provider.hold()
        async with meanwhile(talk, session, "two"):
            await until(lambda: len(provider.requests) == 2)
            for handle in (session, await b.session("s")):
                with pytest.raises(TurnConflictError, match="while a turn is running"):
                    await handle.rewind()
            assert await said(await session.fork()) == ["one"]
            go_on.set()
        assert await said(session) == ["one", "two"]


async def test_waiting_calls_are_neither_copied_nor_kept_by_a_rewind_that_drops_them(start, provider):
    shop = Shop()
    provider.script(calling(("r1", "refund", "A1")), calling(("r2", "refund", "B2")))
    async with start(**shop.options) as runtime:
        session = await runtime.session()
        await talk(session, "Refund A1", "Refund B2")
        copy = await session.fork()
        assert await copy.pending() == [] and (await copy.send("Well?", turn_id="Refund A1")).text == "ok"
        await session.rewind()
        assert [call.call_id for call in await session.pending()] == ["r1"]
        with pytest.raises(TurnConflictError, match="rewound"):
            await session.resolve("r2", allow=True)
        await session.resolve("r1", allow=True)
    assert [order for order, _ in shop.refunds] == ["A1"]


async def test_a_fork_outlives_its_parent_and_then_forgets_its_name(start, provider):
    async with start() as runtime:
        session = await runtime.session("parent", instructions="Be brief.")
        await talk(session, "one", "two")
        copy = await session.fork("child", drop_turns=1)
        with pytest.raises(UsageError, match="exists already"):
            await session.fork("child")
        with pytest.raises(UsageError, match="drop_turns is 3"):
            await session.fork(drop_turns=3)
        assert [(i.id, i.parent, i.title) for i in await runtime.sessions(limit=1)] == [("child", "parent", "one")]
        await session.delete()
        with pytest.raises(SessionNotFoundError):
            await session.fork()
        assert await copy.receipts() == [] and [info.parent for info in await runtime.sessions()] == [None]
        await copy.send("three")
    assert provider.last.extends(provider.requests[0])


async def test_the_fork_of_a_session_in_ram_stays_in_ram(start):
    async with start() as runtime:
        runtime.configure(None, {"sessions": {"persist": False}})
        session = await runtime.session()
        await talk(session, "private")
        runtime.configure(None, None)
        await session.fork()
        assert [info.stored for info in await runtime.sessions()] == [False, False]
