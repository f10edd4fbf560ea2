"""Replies that are repeated, broken, refused, paused or slow: which tools run, and what the caller is given."""

import json

import pytest

from stillframe import ProviderError
from stillframe.events import ReasoningDelta, TextDelta
from tests.providers.test_faults import Backoffs, error, send
from tests.providers.wire import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Canned,
    call_block,
    call_item,
    chat,
    chat_call,
    hosted,
    messages,
    one_backend,
    responses,
    saying,
    sse,
    text_block,
    text_item,
)

FORTY = '{"amount": 40}'


async def payments(dialect, *streams, **settings):
    """What a tool paid after these replies, the turn's reply, and the model."""
    paid = []

    async def pay(amount: int = 1) -> None:
        """Pay."""
        paid.append(amount)

    model = Canned(*streams, saying(dialect, "Done"))
    async with hosted(model, {"api_mode": dialect, **settings}, tools=[pay], clock=Backoffs()) as runtime:
        return paid, await send(runtime), model


def pay(arguments=FORTY, name="pay", **fields):
    return chat_call(name, arguments, **{"index": 0, "id": "a", **fields})


PAY_BLOCK, PAY_ITEM = call_block(FORTY, "pay"), call_item(name="pay", arguments=FORTY)

REPEATS = {
    "at two indexes": (CHAT, chat(pay(), pay('{"amount":40}', index=1)), [40]),
    "twice at one index": (CHAT, chat(pay(), pay()), [40]),
    "cumulative": (CHAT, chat(pay('{"am'), pay('{"amount": 4'), pay()), [40]),
    "in pieces and then whole": (CHAT, chat(pay('{"amount"'), pay(": 40}"), pay()), [40]),
    "announced and then given": (CHAT, chat(pay(""), pay(index=1)), [40]),
    "announced as empty and then given": (CHAT, chat(pay("{}"), pay(index=1)), [40]),
    "announced as empty and then in pieces": (CHAT, chat(pay("{}"), pay('{"amount"'), pay(": 40}")), [40]),
    "cumulative at new indexes": (CHAT, chat(pay('{"am'), pay(index=1)), [40]),
    "an empty block first": (MESSAGES, messages(call_block("{}", "pay"), PAY_BLOCK, stop="tool_use"), [40]),
    "a new index for each piece": (CHAT, chat(pay('{"amount"'), pay(": 40}", None, index=1, id=None)), [40]),
    "two IDs": (CHAT, chat(pay(), pay(index=1, id="b")), [40, 40]),
    "one ID for two calls": (CHAT, chat(pay(), pay('{"amount": 2}', index=1)), [2, 40]),
    "two blocks": (MESSAGES, messages(PAY_BLOCK, PAY_BLOCK, stop="tool_use"), [40]),
    "two items": (RESPONSES, responses({**PAY_ITEM, "id": "f"}, PAY_ITEM), [40]),
}


@one_backend
@pytest.mark.parametrize(("dialect", "stream", "expected"), REPEATS.values(), ids=REPEATS)
async def test_a_call_runs_once_however_often_it_is_streamed(dialect, stream, expected):
    paid, _, model = await payments(dialect, stream)
    assert sorted(paid) == expected and b"Invalid arguments" not in model.requests[-1].body


GOOD_ENDING = sse({"type": "message_delta", "delta": {"stop_reason": "end_turn"}})
BROKEN = {
    "in mid-sentence": (CHAT, chat({"content": "I have p"}, finish="network_error")),
    "before the arguments": (CHAT, chat(pay(""), finish="network_error")),
    "after a whole call": (CHAT, chat(pay(), finish="MALFORMED_FUNCTION_CALL")),
    "without a reason or arguments": (CHAT, chat(pay(""), finish=None)),
    "an error without its wrapper": (CHAT, sse({"choices": [{"delta": pay()}]}, {"message": "Reset"}, "[DONE]")),
    "an error as a detail": (CHAT, sse({"choices": [{"delta": {"content": "I h"}}]}, {"detail": "Reset"}, "[DONE]")),
    "an upstream's error": (CHAT, chat(pay("")).replace(b'"stop"', b'"stop", "native_finish_reason": "network_error"')),
    "messages": (MESSAGES, messages(PAY_BLOCK, stop="upstream_lost")),
    "messages without a reason": (MESSAGES, messages(call_block("", "pay"), stop=None)),
    "a good ending after a bad one": (
        MESSAGES,
        messages(PAY_BLOCK, stop="upstream_lost").replace(b"event: message_stop", GOOD_ENDING + b"event: message_stop"),
    ),
    "an incomplete item": (RESPONSES, responses({**PAY_ITEM, "status": "incomplete"})),
    "an item that never ended": (RESPONSES, responses({**PAY_ITEM, "status": "in_progress", "arguments": ""})),
    "responses": (RESPONSES, responses(PAY_ITEM).replace(b'"status": "completed"', b'"status": "cancelled"')),
}


@one_backend
@pytest.mark.parametrize(("dialect", "stream"), BROKEN.values(), ids=BROKEN)
async def test_an_ending_that_is_not_known_to_be_good_is_no_answer_and_runs_no_tool(dialect, stream):
    paid, reply, _ = await payments(dialect, stream)
    assert (paid, reply.text) == ([], "Done")


@one_backend
@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("STOP", "finished"),
        ("eos", "finished"),
        ("end_turn", "finished"),
        ("MAX_TOKENS", "length"),
        ("SAFETY", "refusal"),
    ],
)
async def test_other_spellings_of_an_ending_mean_the_same(reason, stop):
    _, reply, _ = await payments(CHAT, chat({"content": "Hi"}, finish=reason))
    assert (reply.text, reply.stop_reason) == ("Hi", stop)


def refused(*blocks):
    details = '"refusal", "stop_details": {"category": "cyber", "explanation": "It could do harm."}'
    return messages(*blocks, stop="refusal").replace(b'"refusal"', details.encode())


@one_backend
@pytest.mark.parametrize(
    ("dialect", "stream"),
    [
        (CHAT, chat(pay(), finish="content_filter")),
        (MESSAGES, refused(text_block("Well"), PAY_BLOCK)),
        (RESPONSES, responses(PAY_ITEM, status="incomplete", incomplete_details={"reason": "content_filter"})),
    ],
    ids=[CHAT, MESSAGES, RESPONSES],
)
async def test_a_refused_reply_runs_no_call(dialect, stream):
    paid, reply, model = await payments(dialect, stream)
    assert (paid, reply.stop_reason, len(model.requests)) == ([], "refusal", 1)


@one_backend
@pytest.mark.parametrize(
    ("pieces", "reasoning", "text"),
    [
        (["<think>Sky.</think>Blue."], "Sky.", "Blue."),
        (list("\n<think>a < b</think>\n\nBlue."), "a < b", "Blue."),
        (["<think>Cut off </th"], "Cut off </th", ""),
        (["Write ", "<think>this</think>"], "", "Write <think>this</think>"),
        (["<th", "ing>"], "", "<thing>"),
        (["<"], "", "<"),
        ([[{"type": "text", "text": "<think>Sky.</think>Blue."}]], "Sky.", "Blue."),
    ],
)
async def test_a_think_tag_that_opens_a_reply_is_reasoning(pieces, reasoning, text):
    async with hosted(Canned(saying(CHAT, *pieces)), {}) as runtime, (await runtime.session()).stream("Hi") as events:
        seen = [event async for event in events]
    streamed = ["".join(e.text for e in seen if isinstance(e, kind)) for kind in (ReasoningDelta, TextDelta)]
    assert (*streamed, seen[-1].reply.text) == (reasoning, text, text)


async def test_reasoning_in_tags_goes_back_beside_a_call_and_stays_out_of_the_answer():
    streams = chat({"content": "<think>Pay.</think>"}, pay()), saying(CHAT, "It is paid.\n</think>\n\nPaid.")
    _, reply, model = await payments(CHAT, *streams)
    assert (model.bodies[1]["messages"][2]["content"], reply.text) == ("<think>Pay.</think>\n\n", "Paid.")


async def test_a_paused_reply_is_sent_back_as_it_came_and_ends_as_one_message():
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "rain"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
    model = Canned(
        messages(text_block("Looking. "), [search], stop="pause_turn"), messages([found], text_block("Wet."))
    )
    async with hosted(model, {"api_mode": MESSAGES}) as runtime:
        session = await runtime.session()
        reply = await session.send("Hello")
        await session.send("Thanks")
    assert (reply.text, reply.stop_reason, len(reply.receipts)) == ("Looking. Wet.", "finished", 2)
    asked, paused = model.bodies[1]["messages"]
    assert paused["content"][-1] == search and "cache_control" in asked["content"][-1]
    assert model.bodies[2]["messages"][1]["content"] == [*paused["content"], found, {"type": "text", "text": "Wet."}]


async def test_a_reply_that_never_stops_pausing_is_cut_off():
    async with hosted(Canned(messages(text_block("."), stop="pause_turn")), {"api_mode": MESSAGES}) as runtime:
        reply = await send(runtime)
    assert (reply.text, reply.stop_reason) == ("." * 11, "length")


@one_backend
@pytest.mark.parametrize(
    ("dialect", "stream"),
    [
        (CHAT, chat({"content": "Hi"}, usage={"prompt_tokens": 12.0, "completion_tokens": "5", "total_tokens": "n/a"})),
        (CHAT, chat({"content": "Hi"}, usage={"prompt_tokens": 12, "completion_tokens": 1, "total_tokens": 17})),
        (MESSAGES, messages(text_block("Hi"), usage={"input_tokens": 12.0})),
        (RESPONSES, responses(text_item("Hi"), usage={"input_tokens": 12.0, "output_tokens": 4.9})),
    ],
    ids=["as text", "thinking only in the total", MESSAGES, RESPONSES],
)
async def test_usage_is_read_however_it_is_written(dialect, stream):
    usage = (await payments(dialect, stream))[1].usage
    assert json.dumps([usage.input_tokens, usage.output_tokens]) == "[12, 5]"


@one_backend
@pytest.mark.parametrize(("own_key", "cost"), [(True, 2.25), (False, 0.25)])
async def test_openrouters_cost_includes_what_the_users_own_key_was_charged(own_key, cost):
    usage = {"prompt_tokens": 9, "cost": 0.25, "is_byok": own_key, "cost_details": {"upstream_inference_cost": 2}}
    _, reply, _ = await payments(CHAT, chat({"content": "Hi"}, usage=usage), provider="openrouter")
    assert reply.receipts[0].cost == cost


async def test_a_wait_in_an_errors_body_is_obeyed_and_a_spent_allowance_is_not_retried(start, provider):
    clock, retry_info = Backoffs(), {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "13s"}
    provider.script(error(429, details=[retry_info]), error(429, message="Please try again in 7.5s."))
    provider.script(error(429, code="organization_usage_limit_exceeded"))
    async with start(clock=clock) as runtime:
        with pytest.raises(ProviderError):
            await send(runtime)
    assert len(provider.requests) == 3 and 13 <= clock.sleeps[0] <= 16.25 and 7.5 <= clock.sleeps[1] < 9.4


@one_backend
async def test_a_wait_of_minutes_in_an_errors_body_is_raised_at_once(start, provider):
    provider.script(error(429, message="Please try again in 1m26.5s."))
    async with start() as runtime:
        with pytest.raises(ProviderError) as raised:
            await send(runtime)
    assert (raised.value.retry_after, len(provider.requests)) == (86.5, 1)
