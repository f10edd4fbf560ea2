"""What a turn leaves behind when it fails, is cancelled, or has its settings changed under it."""

import os

import anyio
import pytest

from stillframe import Image, ProviderError, Runtime
from tests.session.support import Shop, calling, meanwhile
from tests.support.files import files_holding
from tests.support.provider import Fail, Say, calls, until


async def test_a_message_that_fails_again_and_again_is_stored_once_at_most(home, provider):
    photo = Image(b"\x89PNG\r\n\x1a\n" + os.urandom(2**20), "image/png")
    provider.script(*[Fail(503, headers={"retry-after": "0"})] * 8)
    async with Runtime(home, config=provider.config(agent={"api_max_retries": 1})) as runtime:
        session = await runtime.session()
        for _ in range(4):
            with pytest.raises(ProviderError):
                await session.send("What is this?", images=[photo])
        assert (await session.history(), len(await session.receipts())) == ([], 8)
    assert (home / "stillframe.db").stat().st_size < 2 * 2**20


@pytest.mark.parametrize("written", ["", "first second"])
async def test_a_cancelled_reply_says_whether_its_message_was_kept(start, provider, written):
    provider.hold(written)
    async with start() as runtime:
        session = await runtime.session()
        async with session.stream("Hello") as events:
            await (anext(events) if written else until(provider.sent))
            await session.cancel()
            reply = [event async for event in events][-1].reply
        assert reply.interrupted and reply.kept == bool(written) == bool(await session.history())


async def test_the_prefix_of_a_cancelled_first_turn_is_a_hit_for_the_second(start, provider):
    usage = {"prompt_tokens": 2000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 1990}}
    provider.hold("")
    provider.script(Say(usage=usage))
    async with start() as runtime:
        session = await runtime.session()
        async with meanwhile(session.send, "Hello"):
            await until(provider.sent)
            await session.cancel()
        [receipt] = (await session.send("Hello")).receipts
    assert (receipt.cache, receipt.miss_cause) == ("hit", None)


async def test_a_turn_ends_normally_if_memory_goes_off_just_before_a_compression(start, provider, home):
    shop = Shop()
    shop.gate = anyio.Event()
    provider.script("one", "two", calling(("l1", "lookup", "A1 " * 2000)), "Found.")
    config = {"model": {"context_length": 8000}, "compression": {"protect_last_n": 2}}
    async with start(config, **shop.options) as runtime:
        await runtime.memory().add("user", "Lives in Leeds")
        session = await runtime.session()
        for text in ("first " * 600, "second " * 600):
            await session.send(text)
        async with meanwhile(session.send, "Find A1") as sent:
            await until(lambda: shop.lookups)
            assert not provider.sent("summary")
            runtime.configure(None, {"memory": {"memory_enabled": False}})
            shop.gate.set()
    assert (sent[0].text, sent[0].stop_reason) == ("Found.", "finished") and provider.sent("summary")
    assert "Leeds" not in provider.last.system and not files_holding(home, "Found.")


async def test_a_review_reports_its_write_even_if_the_result_is_cut(start, provider):
    provider.script(calls(("memory", {"action": "add", "target": "user", "content": "Tea " * 100})), purpose="review")
    async with start({"memory": {"nudge_interval": 1}, "limits": {"tool_result_chars": 100}}) as runtime:
        session = await runtime.session()
        await session.send("I like tea")
        await until(lambda: len(provider.sent("review")) == 2)
        async with session.stream("And?") as stream:
            events = [event async for event in stream]
    assert "cut" in provider.sent("review")[1].messages[-1]["content"]
    assert [event.source for event in events if event.type == "memory_saved"] == ["USER.md"]
