"""Typed output: `send(..., output=TYPE)`."""

import json
import sys
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Annotated, Literal

import msgspec
import pytest
from pydantic import BaseModel, Field

from stillframe import OutputError, Runtime, TurnConflictError, UsageError, hooks
from stillframe.output import JsonSchema
from tests.providers.test_attachments import SETTINGS, assert_each_extends_the_last, each_provider
from tests.providers.wire import Simulated, hosted, one_backend, weather
from tests.support.provider import Say, calls


@dataclass
class Ticket:
    topic: Literal["billing", "delivery"]
    due: date | None = None


class Refund(msgspec.Struct):
    cents: Annotated[int, msgspec.Meta(gt=0)]


class Question(BaseModel):
    text: str = Field(alias="asks")


BILLING = '{"topic": "billing", "due": "2030-01-02"}'
TICKET = Ticket("billing", date(2030, 1, 2))


@hooks.approve_tool
async def later(request):
    return hooks.Defer()


@one_backend
async def test_each_kind_of_type_is_read_from_plain_or_fenced_json(start, provider):
    cases = [
        (Ticket, BILLING, TICKET),
        (Refund, 'Here you are:\n```json\n{"cents": 5}\n```\nAnything else?', Refund(5)),
        (Question, '```\n{"asks": "Is ```this``` code?"}\n```', Question(asks="Is ```this``` code?")),
        (list[Ticket | Refund | Question], f'[{{"cents": 5}}, {BILLING}]', [Refund(5), TICKET]),
        (Ticket | None, "null", None),
        (Literal["yes", "no"], "yes", "yes"),
        (JsonSchema({"type": "array", "items": {"pattern": "^a+$"}}), '["aa"]', ["aa"]),
    ]
    async with start() as runtime:
        session = await runtime.session()
        for output, text, value in cases:
            provider.script(text)
            reply = await session.send("Classify", output=output)
            assert (reply.output, reply.text) == (value, text)
        assert (await session.send("Thanks")).output is None
        assert {message.text for message in (await session.history())[::2]} == {"Classify", "Thanks"}
    assert len(provider.requests) == len(cases) + 1


@each_provider
async def test_asking_for_a_type_keeps_the_cached_prefix(dialect):
    model = Simulated()
    async with hosted(model, SETTINGS[dialect], tools=[weather]) as runtime:
        session = await runtime.session(instructions="Be exact. " * 600)
        await session.send("Hello")
        ticket = await session.send('call weather {"city": "Oslo"}', output=Ticket)
        refund = await session.send("And now?", output=Refund)
        plain = await session.send("Thanks")
    assert_each_extends_the_last(model, dialect)
    assert (ticket.output, refund.output) == (Ticket("billing"), Refund(1)) and "You said" in plain.text
    assert {receipt.cache for reply in (ticket, refund, plain) for receipt in reply.receipts} == {"hit"}


async def test_a_reply_that_does_not_fit_goes_back_with_the_cause_within_one_turn(start, provider):
    provider.script("It is about billing.", '{"topic": "tax"}', BILLING)
    async with start() as runtime:
        session = await runtime.session()
        async with session.stream("Classify", output=Ticket) as events:
            *_, finished = [event async for event in events]
        assert finished.reply.output == TICKET and len(finished.reply.receipts) == 3
        assert [info.turns for info in await runtime.sessions()] == [1]
    assert "Invalid enum value 'tax' - at `$.topic`" in provider.last.messages[-1]["content"]
    assert all(later.extends(earlier) for earlier, later in pairwise(provider.requests))


async def test_after_two_corrections_it_is_an_error_which_a_retry_repeats(start, provider):
    provider.script(*['{"cents": 0}'] * 3)
    async with start() as runtime:
        session = await runtime.session()
        for _ in range(2):
            with pytest.raises(OutputError, match=r"\$\.cents") as caught:
                await session.send("Refund", output=Refund, turn_id="1")
            assert caught.value.text == '{"cents": 0}' and len(provider.requests) == 3
        assert (await session.send("Never mind")).text == "ok"


@one_backend
async def test_a_refusal_is_an_error_at_once(start, provider):
    provider.script(Say("No.", finish="content_filter"))
    async with start() as runtime:
        with pytest.raises(OutputError, match="refusal"):
            await (await runtime.session()).send("Refund", output=Refund)
    assert len(provider.requests) == 1


async def test_a_retry_in_another_runtime_gives_the_same_value_and_another_type_is_a_conflict(start, provider):
    provider.script(BILLING)
    for _ in range(2):
        async with start() as runtime:
            session = await runtime.session("s")
            assert (await session.send("Classify", output=Ticket, turn_id="1")).output == TICKET
            with pytest.raises(TurnConflictError):
                await session.send("Classify", output=Refund, turn_id="1")
            async with session.watch("1") as events:
                assert [event async for event in events][-1].reply.output == TICKET
    assert len(provider.requests) == 1


@pytest.mark.parametrize("imported", [True, False])
async def test_a_paused_turn_keeps_its_type_in_another_runtime(start, provider, monkeypatch, imported):
    """A process that has not imported the type still holds the model to its schema, and gives plain JSON."""
    provider.script(calls(("weather", {"city": "Oslo"})), '[{"topic": "tax"}]', f"[{BILLING}]")
    async with start(tools=[weather], hooks=[later]) as runtime:
        paused = await (await runtime.session("s")).send("Classify", output=list[Ticket | Refund], turn_id="1")
    assert (paused.stop_reason, paused.output) == ("paused", None)
    async with start(tools=[weather], hooks=[later]) as runtime:
        session = await runtime.session("s")
        with monkeypatch.context() as patch:
            if not imported:
                patch.delattr(sys.modules[__name__], "Ticket")
            for _ in range(2):
                reply = await session.resolve(paused.pending[0].call_id, allow=True)
                assert reply.output == [TICKET if imported else json.loads(BILLING)]
        assert (await session.send("Classify", output=list[Ticket | Refund], turn_id="1")).output == [TICKET]
    assert len(provider.requests) == 3


async def test_a_call_that_is_resolved_after_later_messages_still_gives_its_turns_output(start, provider):
    provider.script(calls(("weather", {"city": "Oslo"})), "Not yet.", BILLING)
    async with start(tools=[weather], hooks=[later]) as runtime:
        session = await runtime.session("s")
        paused = await session.send("Classify", output=Ticket)
        assert (await session.send("Any news?")).output is None
    async with start(tools=[weather], hooks=[later]) as runtime:
        assert (await (await runtime.session("s")).resolve(paused.pending[0].call_id, allow=True)).output == TICKET
    assert all(later.extends(earlier) for earlier, later in pairwise(provider.requests))


@one_backend
async def test_a_reply_that_was_cut_off_is_not_taken_for_a_value(start, provider):
    provider.script(Say("12", finish="length"), "1234")
    async with start() as runtime:
        assert (await (await runtime.session()).send("How many?", output=int)).output == 1234


@one_backend
async def test_an_output_that_cannot_be_asked_for_is_refused_before_any_request(start, provider):
    wrong = {
        "must be a type": TICKET,
        "Runtime has no JSON form": Runtime,
        "'text' is not valid": JsonSchema({"type": "text"}),
        "not valid RE2": JsonSchema({"pattern": "(?=a)"}),
    }
    async with start() as runtime:
        session = await runtime.session()
        for cause, output in wrong.items():
            with pytest.raises(UsageError, match=cause):
                await session.send("Classify", output=output)
    assert provider.requests == []


@dataclass
class Mood:
    mood: Literal["happy", "sad"]


@one_backend
@pytest.mark.parametrize("memory", [False, True])
async def test_llama_cpp_enforces_the_schema_and_still_reads_the_prefix_from_cache(llama, memory):
    """With tools on offer, the first answer is left free so that the model can call them."""
    model = {"provider": "llamacpp", "default": "smollm2", "base_url": llama, "temperature": 0, "max_tokens": 24}
    async with Runtime(config={"model": model, "memory": {"memory_enabled": memory}}) as runtime:
        session = await runtime.session()
        first = await session.send("I won a prize today.")
        reply = await session.send("What is my mood?", output=Mood)
    assert isinstance(reply.output, Mood) and len(reply.receipts) <= 1 + memory
    for earlier, later in pairwise([*first.receipts, *reply.receipts]):
        assert later.usage.cache_read_tokens >= 0.98 * earlier.usage.input_tokens > 0
