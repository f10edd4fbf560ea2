"""Corrections that join a running turn, and retries that wait for one."""

import anyio
import pytest

from stillframe import ProviderError, SupersededError
from stillframe.runtime import system_of
from stillframe_actors.ports.store import SessionKey
from tests.session.support import Shop, calling, contents, each_extends_the_last, meanwhile, said
from tests.support.provider import Fail, until


async def queued(runtime):
    """Wait until a correction from another runtime is in the store's queue."""
    store = system_of(runtime).peers.stores.durable
    with anyio.fail_after(20):
        while not await store.corrections((await store.standing(SessionKey("", "s"))).lease):
            await anyio.sleep(0.005)


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_correction_joins_after_the_tool_results(start, provider, elsewhere):
    shop = Shop()
    shop.gate = anyio.Event()
    provider.script(calling(("l1", "lookup", "A1")), "B2 it is.")
    async with start(**shop.options) as a, start() as b:
        here, there = await a.session("s"), await (b if elsewhere else a).session("s")
        async with meanwhile(here.send, "Find A1") as sent:
            await until(lambda: shop.lookups)
            async with meanwhile(there.steer, "I meant B2") as steered:
                await (queued(a) if elsewhere else anyio.wait_all_tasks_blocked())
                shop.gate.set()
        assert [info.turns for info in await a.sessions()] == [1]
    assert sent == steered and sent[0].text == "B2 it is."
    assert contents(provider.last)[-2:] == ["found A1", "I meant B2"] and each_extends_the_last(provider.sent())


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_correction_joins_after_the_message_that_is_being_written(start, provider, elsewhere):
    go_on = provider.hold("About A1.")
    provider.script("About B2.")
    async with start() as a, start() as b:
        here, there = await a.session("s"), await (b if elsewhere else a).session("s")
        async with meanwhile(here.send, "Tell me") as sent:
            await until(provider.sent)
            async with meanwhile(there.steer, "I meant B2") as steered:
                await (queued(a) if elsewhere else anyio.wait_all_tasks_blocked())
                go_on.set()
    assert sent == steered and sent[0].text == "About B2."
    assert contents(provider.last) == ["Tell me", "About A1.", "I meant B2"]


async def test_a_correction_with_no_turn_to_join_is_a_turn(start, provider):
    async with start() as runtime:
        session = await runtime.session()
        assert (await session.steer("one")).text == "ok"
        provider.hold("")
        async with meanwhile(session.send, "never answered") as sent:
            await until(lambda: len(provider.requests) == 2)
            async with meanwhile(session.steer, "two") as steered:
                await anyio.wait_all_tasks_blocked()
                await session.cancel()
        assert (sent[0].interrupted, sent[0].kept, steered[0].text, steered[0].kept) == (True, False, "ok", True)
        assert await said(session) == ["one", "two"]


async def test_a_retry_on_another_runtime_waits_for_the_turn_for_as_long_as_it_lives(start, provider, monkeypatch):
    monkeypatch.setattr("stillframe.store.leases.RENEW_SECONDS", 0.05)
    shop = Shop()
    shop.gate = anyio.Event()
    provider.script(calling(("l1", "lookup", "A1")), "Found.")
    async with start(**shop.options) as a, start(**shop.options) as b:
        session = await a.session("s")
        async with meanwhile(session.send, "Find A1", turn_id="t") as first:
            await until(lambda: shop.lookups)
            async with meanwhile((await b.session("s")).send, "Find A1", turn_id="t") as second:
                await anyio.sleep(0.2)
                shop.gate.set()
    assert first == second and first[0].text == "Found." and shop.lookups == ["A1"]


async def test_a_retry_takes_over_from_an_owner_that_has_stopped_showing_life(start, provider, monkeypatch):
    monkeypatch.setattr("stillframe.store.leases.RENEW_SECONDS", 3600)
    monkeypatch.setattr("stillframe.store.leases.ALIVE_SECONDS", 0.2)
    shop = Shop()
    shop.gate = anyio.Event()
    provider.script(calling(("l1", "lookup", "A1")))

    async def lose():
        with pytest.raises(SupersededError):
            await (await a.session("s")).send("Find A1", turn_id="t")

    async with start(**shop.options) as a, start(**shop.options) as b, meanwhile(lose):
        await until(lambda: shop.lookups)
        reply = await (await b.session("s")).send("Find A1", turn_id="t")
        shop.gate.set()
    assert reply.interrupted and shop.lookups == ["A1"] and len(provider.requests) == 1


async def test_a_retry_goes_on_from_the_result_of_a_tool_that_has_run(start, provider):
    shop = Shop()
    provider.script(calling(("l1", "lookup", "A1")), Fail(400), "Found.")
    async with start(**shop.options) as runtime:
        with pytest.raises(ProviderError):
            await (await runtime.session("s")).send("Find A1", turn_id="t")
    async with start(**shop.options) as runtime:
        reply = await (await runtime.session("s")).send("Find A1", turn_id="t")
    assert (reply.text, len(reply.receipts), shop.lookups) == ("Found.", 3, ["A1"])
    assert provider.last.body == provider.requests[1].body


async def test_a_new_message_closes_the_turn_that_failed(start, provider):
    provider.script(calling(("l1", "lookup", "A1")), Fail(400))
    async with start(**Shop().options) as runtime:
        session = await runtime.session()
        with pytest.raises(ProviderError):
            await session.send("Find A1", turn_id="t")
        await session.send("Never mind")
        assert (await session.send("Find A1", turn_id="t")).interrupted
    assert contents(provider.last)[-3:] == ["found A1", "[interrupted]", "Never mind"]
