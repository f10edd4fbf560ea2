import json
import threading

import anyio
import pytest

from stillframe import CompressionError, ContextOverflowError
from stillframe.testing import ManualClock
from tests.support.provider import OVERFLOW, Fail, Say, calls, until

NO_REVIEWS = {"memory": {"nudge_interval": 0}}
PARAGRAPH = "word " * 80  # about 100 tokens


def window(tokens, **compression):
    return {**NO_REVIEWS, "model": {"context_length": tokens}, "compression": compression}


def limited(size, text="ok"):
    """A provider whose real window is this many bytes, whatever the configuration says."""
    return lambda request: OVERFLOW if len(request.body) > size else text


def counted(request):
    tokens = len(request.body.decode()) // 4
    return Say(usage={"prompt_tokens": tokens, "completion_tokens": 1})


async def talk(session, turns, text=PARAGRAPH):
    return [await session.send(f"{number} {text}") for number in range(turns)]


async def test_the_threshold_means_what_it_says_on_a_small_window(start, provider):
    provider.defaults["turn"] = counted
    async with start(window(4096)) as runtime:
        session = await runtime.session()
        sizes = [reply.usage.input_tokens for reply in await talk(session, 40)]
        assert len(await session.history()) == 80
    assert 2048 * 0.9 < max(sizes) < 2048 * 1.02
    assert 2 <= len(provider.sent("summary")) <= 6


async def test_nothing_is_compressed_when_compression_is_off(start, provider):
    async with start(window(1000, enabled=False)) as runtime:
        session = await runtime.session()
        await talk(session, 10)
        provider.script(OVERFLOW)
        with pytest.raises(ContextOverflowError):
            await session.send("too much")
    assert not provider.sent("summary")


async def test_a_prompt_that_alone_passes_the_threshold_is_not_summarised_at_every_turn(start, provider):
    async with start(window(8000)) as runtime:
        await talk(await runtime.session(instructions=PARAGRAPH * 42), 40)
    assert 1 <= len(provider.sent("summary")) <= 6
    assert max(len(request.body) for request in provider.requests) < 8000 * 4


async def test_the_summary_request_is_the_cached_prefix_and_carries_earlier_summaries(start, provider):
    provider.script("First summary.", "Second summary.", purpose="summary")
    async with start(window(100_000, protect_last_n=0)) as runtime:
        session = await runtime.session()
        for _ in range(2):
            await session.send("hello")
            await session.compress()
            assert provider.requests[-1].extends(provider.last)
        await session.send("last")
    assert "First summary." in provider.sent("summary")[1].messages[0]["content"]
    assert [message["role"] for message in provider.last.messages] == ["user", "assistant", "user"]
    assert "Second summary." in provider.last.messages[0]["content"] and b"First" not in provider.last.body


async def test_compressing_after_a_reply_starts_no_turn(start, provider):
    async with start(window(100_000, protect_last_n=0)) as runtime:
        session = await runtime.session()
        await session.send("hello")
        await session.compress()
        assert [message.text for message in await session.history()] == ["hello", "ok"]
    assert [request.purpose for request in provider.requests] == ["turn", "summary"]


@pytest.mark.parametrize("failure", [Fail(400), Say(" "), calls(("memory", {})), Say("half", cut=True), "stall"])
async def test_a_failed_summary_leaves_history_whole(start, provider, failure):
    config = window(100_000, protect_last_n=0, timeout=0.3 if failure == "stall" else 60)
    async with start({**config, "agent": {"api_max_retries": 0}}) as runtime:
        session = await runtime.session()
        await session.send("hello")
        provider.hold(purpose="summary") if failure == "stall" else provider.script(failure, purpose="summary")
        with pytest.raises(CompressionError):
            await session.compress()
        await session.send("again")
    assert provider.last.extends(provider.requests[0])


async def test_automatic_summaries_back_off_after_a_failure(start, provider):
    clock = ManualClock()
    provider.defaults["summary"] = Fail(400)
    async with start(window(100_000, threshold=0.01), clock=clock) as runtime:
        session = await runtime.session()
        replies = await talk(session, 12)
        assert sum(notice.source == "compression" for reply in replies for notice in reply.notices) == 1
        for pause, attempts in ((0, 1), (31, 2), (31, 2), (31, 3)):
            clock.advance(pause)
            await session.send("more")
            assert len(provider.sent("summary")) == attempts
    assert provider.last.extends(provider.requests[0])


@pytest.mark.parametrize("protect", range(7))
async def test_cuts_fall_only_between_whole_groups(start, provider, protect):
    async with start(window(100_000, protect_last_n=protect)) as runtime:
        session = await runtime.session()
        for _ in range(2):
            provider.script(calls(("a", {}), ("b", {})), calls(("c", {})))
            await session.send("work")
        assert (await session.compress()).summarised_messages == (6 if protect == 6 else 12)
        await session.send("again")
    provider.last.check_valid()


async def test_a_long_run_of_tool_calls_is_compressed_within_its_turn(start, provider):
    def read(page: int) -> str:
        return f"page {page} {PARAGRAPH * 3}"

    provider.script(*(calls(("read", {"page": page})) for page in range(20)), "finished")
    async with start(window(4096), tools=[read]) as runtime:
        session = await runtime.session()
        assert (await session.send("read it all")).text == "finished"
        assert len(await session.history()) == 42
    assert provider.sent("summary") and max(len(request.body) for request in provider.sent()) < 4096 * 3
    for page, request in enumerate(provider.sent()[1:]):
        assert request.messages[-1]["content"].startswith(f"page {page} ")


async def test_an_overflow_is_answered_by_a_summary_made_in_pieces(start, provider):
    async with start(NO_REVIEWS) as runtime:
        session = await runtime.session()
        await talk(session, 30)
        provider.defaults |= {"turn": limited(6000), "summary": limited(6000, "So far.")}
        assert (await session.send("go on")).text == "ok"
    pieces = [request for request in provider.sent("summary") if len(request.body) <= 6000]
    assert len(pieces) > 1 and not any(piece.tools for piece in pieces)
    assert all("So far." in piece.messages[0]["content"] for piece in pieces[1:])
    everything = json.dumps([request.messages for request in (*pieces, provider.last)])
    assert all(f"{number} word" in everything for number in range(30))


async def test_a_request_that_can_never_fit_fails_after_bounded_attempts_and_the_session_goes_on(start, provider):
    provider.defaults["turn"] = limited(20_000)
    async with start(NO_REVIEWS) as runtime:
        session = await runtime.session()
        await talk(session, 20)
        with pytest.raises(ContextOverflowError):
            await session.send("x" * 30_000)
        attempts = [len(request.body) for request in provider.sent()[20:]]
        assert (await session.send("something short")).text == "ok"
        assert len(await session.history()) == 42
    assert 2 <= len(attempts) <= 4 and attempts == sorted(set(attempts), reverse=True)


async def test_a_refresh_during_a_summary_does_not_waste_it(start, provider):
    async with start(window(100_000, protect_last_n=0)) as runtime:
        session = await runtime.session()
        await session.send("hello")
        summary = provider.hold("The gist.", purpose="summary")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.compress)
            await until(lambda: provider.sent("summary"))
            assert (await session.refresh()).generation == 1
            summary.set()
        assert (await session.send("again")).receipts[0].generation == 2
    assert len(provider.sent("summary")) == 1 and b"The gist." in provider.last.body


async def test_a_rebuild_waits_for_the_open_request(start, provider):
    async with start(NO_REVIEWS) as runtime:
        session = await runtime.session()
        reply, order = provider.hold(), []

        async def refresh():
            await session.refresh()
            order.append(len(await session.history()))

        async with session.stream("hello") as events, anyio.create_task_group() as tasks:
            await anext(events)
            tasks.start_soon(refresh)
            await anyio.sleep(0.05)
            order.append("released")
            reply.set()
    assert order == ["released", 2]


async def test_a_message_larger_than_the_window_costs_the_session_none_of_its_context(start, provider):
    provider.defaults["turn"] = limited(32_000)
    async with start(window(8000)) as runtime:
        session = await runtime.session()
        await talk(session, 5)
        with pytest.raises(ContextOverflowError):
            await session.send(PARAGRAPH * 100)
        await session.send("something short")
    assert provider.last.extends(provider.requests[4])


async def test_a_summary_made_in_pieces_reads_all_of_a_long_message(start, provider):
    provider.defaults["summary"] = limited(6000, "So far.")
    async with start(window(100_000, protect_last_n=0)) as runtime:
        session = await runtime.session()
        await session.send("ж" * 5000)
        await session.compress()
    assert sum(r.messages[0]["content"].count("ж") for r in provider.sent("summary") if len(r.body) <= 6000) == 5000


async def test_a_summary_is_asked_to_fit_max_tokens_and_one_that_is_cut_off_is_reported(start, provider):
    provider.script(Say("The first half", finish="length"), purpose="summary")
    async with start({**NO_REVIEWS, "model": {"max_tokens": 400}, "compression": {"protect_last_n": 0}}) as runtime:
        session = await runtime.session()
        await session.send("hello")
        assert "cut off" in (await session.compress()).notices[0].message
    assert b"at most 225 words" in provider.requests[-1].body


async def test_compress_waits_for_a_review_that_is_already_running(start, provider):
    save = calls(("memory", {"action": "add", "target": "user", "content": "Prefers tea"}))
    save.hold = threading.Event()
    provider.script(save, purpose="review")
    async with start({"memory": {"nudge_interval": 1}, "compression": {"protect_last_n": 0}}) as runtime:
        session = await runtime.session()
        await session.send("hello")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.compress)
            await until(lambda: provider.sent("summary"))
            await anyio.sleep(0.05)
            save.hold.set()
        assert await runtime.memory().entries("user") == ["Prefers tea"] and await session.drift() == []


async def test_the_results_of_parallel_calls_fit_the_window_together(start, provider):

    async def read(words: int) -> str:
        return "word " * words

    provider.defaults["turn"] = limited(32_000)
    provider.script(calls(*[("read", {"words": words}) for words in (4000,) * 6 + (100,)]))
    async with start(window(8000), tools=[read]) as runtime:
        reply = await (await runtime.session()).send("read them all")
    assert reply.text == "ok" and provider.last.messages[-1]["content"] == "word " * 100
