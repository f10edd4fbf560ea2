"""Watching a turn that someone else takes."""

import anyio
import pytest

from stillframe import ProviderError, SessionNotFoundError, TurnConflictError, UsageError
from tests.session.support import Shop, calling, meanwhile
from tests.support.provider import Fail, Say, until


def text_of(events):
    """What a screen shows after these events."""
    text = ""
    for event in events:
        text = "" if event.type == "reset" else text + (event.text if event.type == "text_delta" else "")
    return text


async def test_a_watcher_gets_the_running_turn_from_its_start_and_leaving_cancels_nothing(start, provider):
    go_on = provider.hold("one two three")
    async with start() as runtime:
        session = await runtime.session()
        async with session.watch() as early, meanwhile(session.send, "Count") as sent:
            assert (await anext(early)).text == "one "
            async with session.watch() as leaving:
                assert (await anext(leaving)).text == "one "
            async with session.watch() as late:
                go_on.set()
                events = [event async for event in late]
    assert text_of(events) == "one two three" and events[-1].reply == sent[0] and not sent[0].interrupted


async def test_a_reader_goes_on_from_any_id_with_nothing_missed_or_repeated(start, provider):
    provider.script("one two three")
    async with start() as runtime:
        session = await runtime.session()
        async with session.stream("Count", turn_id="t") as stream:
            read = [(event, stream.last_id) async for event in stream]
        for count, (_, last_id) in enumerate(read, 1):
            async with session.watch("t", after=last_id) as rest:
                events = [event for event, _ in read[:count]] + [event async for event in rest]
            assert text_of(events) == "one two three"
            assert [e.type for e in events if e.type != "text_delta"] == ["request_finished", "turn_finished"]


async def test_another_runtime_gives_a_reset_and_then_what_was_committed(start, provider):
    shop = Shop()
    shop.gate = anyio.Event()
    provider.script(calling(("l1", "lookup", "A1")), "Found it.")
    async with start(**shop.options) as a, start() as b:
        here, there = await a.session("s"), await b.session("s")
        async with here.stream("Find A1", turn_id="t") as stream:
            await until(lambda: shop.lookups)
            async with there.watch("t", after=stream.last_id) as watched:
                assert [(await anext(watched)).type for _ in range(2)] == ["reset", "tool_started"]
                shop.gate.set()
                events = [event async for event in watched]
            reply = [event async for event in stream][-1].reply
    assert [event.type for event in events] == ["tool_finished", "text_delta", "turn_finished"]
    assert events[-1].reply == reply and text_of(events) == "Found it."


async def test_the_next_turn_is_seen_even_if_another_runtime_takes_it_and_one_more(start, provider):
    provider.script("before", "first", "second")
    async with start() as a, start() as b:
        here, there = await a.session("s"), await b.session("s")
        await here.send("zero")
        async with there.watch() as watched:
            reply = await here.send("one")
            await here.send("two")
            events = [event async for event in watched]
    assert text_of(events) == "first" and events[-1].reply == reply


async def test_a_watcher_does_not_stop_a_retry_and_is_told_to_start_again(start, provider):
    provider.script(Say("a false start", cut=True), "the answer")
    async with start() as runtime:
        session = await runtime.session()
        async with session.watch() as watched:
            assert (await session.send("Hello")).text == "the answer"
            events = [event async for event in watched]
    assert "reset" in [event.type for event in events] and text_of(events) == "the answer"


async def test_a_watcher_hears_of_a_failure_and_of_a_sender_who_left(start, provider):
    provider.script(Fail(400))
    provider.hold("partial text")
    async with start() as runtime:
        session = await runtime.session()
        async with session.watch() as watched:
            with pytest.raises(ProviderError):
                await session.send("Hello")
            with pytest.raises(ProviderError):
                [event async for event in watched]
        async with session.watch() as watched:
            async with session.stream("Hello") as stream:
                await anext(stream)
            assert [event async for event in watched][-1].reply.text == "partial "
        with pytest.raises(UsageError, match="no turn with turn_id 'absent'"):
            await session.watch("absent").__aenter__()


async def told(session, *turn_id, **after):
    async with session.watch(*turn_id, **after) as events:
        return [event async for event in events]


async def test_an_ended_turn_is_told_as_another_runtime_has_since_left_it(start, provider):
    shop = Shop()
    provider.script(calling(("r1", "refund", "A1")), "Refunded.", "Second.", "Grace is here.", "Fourth.")
    async with start(**shop.options) as a, start(**shop.options) as b:
        here, there = await a.session("s"), await b.session("s")
        await here.send("Refund A1", turn_id="paused")
        await there.resolve("r1", allow=True)
        assert text_of(await told(here, "paused")) == "Refunded."

        await here.send("Two", turn_id="rewound")
        await there.rewind()
        with pytest.raises(TurnConflictError, match="rewound"):
            await told(here, "rewound")

        await here.send("Three", turn_id="forgotten")
        await b.forget("Grace")
        assert "is here" in (text := text_of(await told(here, "forgotten"))) and "Grace" not in text

        await here.send("Four", turn_id="deleted")
        await there.delete()
        with pytest.raises(SessionNotFoundError):
            await told(here, "deleted")


async def test_another_runtime_does_not_show_a_waiting_call_as_started(start, provider):
    shop = Shop()
    provider.script(calling(("r1", "refund", "A1"), ("l1", "lookup", "A1")))
    async with start(**shop.options) as a, start() as b:
        here, there = await a.session("s"), await b.session("s")
        for text in ("Refund A1", "Meanwhile"):
            await here.send(text, turn_id=text)
            shown = [(event.type, event.call_id) for event in await told(there, "Refund A1") if "tool" in event.type]
            assert shown == [("tool_started", "l1"), ("tool_finished", "l1")]
