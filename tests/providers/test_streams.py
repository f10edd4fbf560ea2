"""Ways of writing a reply that the recordings lack, and how each ends a turn."""

import pytest

from stillframe.events import ReasoningDelta, TextDelta
from tests.providers.wire import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Canned,
    call_block,
    call_item,
    chat,
    chat_call,
    every_dialect,
    hosted,
    messages,
    one_backend,
    responses,
    saying,
    sse,
    text_block,
    text_item,
    weather,
)

HI = {"choices": [{"delta": {"content": "Hi"}}]}
STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
COUNTED = {"choices": [], "usage": {"prompt_tokens": 9}}
COMPLETED = {"type": "response.completed", "response": {"output": [text_item("Hi there")]}}
REFUSAL = {"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}

ENDINGS = {
    "no closing event": (CHAT, sse({"choices": []}, HI, STOP), "Hi", "finished"),
    "no finish reason": (CHAT, sse(HI, "[DONE]"), "Hi", "finished"),
    "nothing but usage": (CHAT, sse(COUNTED, "[DONE]"), "", "finished"),
    "data on two lines": (CHAT, sse(HI, STOP).replace(b'"delta":', b'"delta":\ndata:'), "Hi", "finished"),
    "a byte order mark": (CHAT, b"\xef\xbb\xbf" + sse(HI, STOP), "Hi", "finished"),
    "a line separator": (CHAT, saying(CHAT, "a-b").replace(b"a-b", "a\u2028b".encode()), "a\u2028b", "finished"),
    "a lone surrogate": (MESSAGES, saying(MESSAGES, "a\ud83d"), "a\ufffd", "finished"),
    "an unknown event": (MESSAGES, sse({"type": "news"}) + saying(MESSAGES, "Hi"), "Hi", "finished"),
    "no deltas": (RESPONSES, sse(COMPLETED), "Hi there", "finished"),
    "lost deltas": (
        RESPONSES,
        sse({"type": "response.output_text.delta", "delta": "there"}, COMPLETED),
        "Hi there",
        "finished",
    ),
    "chat limit": (CHAT, chat({"content": "Hi"}, finish="length"), "Hi", "length"),
    "messages limit": (MESSAGES, messages(text_block("Hi"), stop="max_tokens"), "Hi", "length"),
    "responses limit": (RESPONSES, responses(text_item("Hi"), status="incomplete"), "Hi", "length"),
    "chat refusal": (CHAT, chat({"refusal": "No"}), "No", "refusal"),
    "messages refusal": (MESSAGES, messages(stop="refusal"), "", "refusal"),
    "responses refusal": (RESPONSES, responses(REFUSAL), "No", "refusal"),
}


@one_backend
@pytest.mark.parametrize(("dialect", "stream", "text", "stop"), ENDINGS.values(), ids=ENDINGS)
async def test_a_reply_has_its_text_and_stop_reason_and_the_session_goes_on(dialect, stream, text, stop):
    async with hosted(Canned(stream, saying(dialect, "More")), {"api_mode": dialect}) as runtime:
        session = await runtime.session()
        reply = await session.send("Hello")
        assert (reply.text, reply.stop_reason, len(reply.receipts)) == (text, stop, 1)
        assert (await session.send("Go on")).text == "More"


async def test_calls_are_told_apart_when_a_server_repeats_ids_or_indexes():
    pieces = [("a", '{"city": '), ("a", '"Oslo"}'), ("b", '{"city": "Bern"}')]
    stream = chat(*(chat_call(arguments=arguments, id=id, index=0) for id, arguments in pieces))
    async with hosted(Canned(stream, saying(CHAT, "Wet")), {}, tools=[weather]) as runtime:
        session = await runtime.session()
        await session.send("Hello")
        results = [(m.tool_call_id, m.text) for m in await session.history() if m.role == "tool"]
    assert results == [("a", "Rain in Oslo."), ("b", "Rain in Bern.")]


@pytest.mark.parametrize(
    ("dialect", "stream"),
    [
        (CHAT, chat({"reasoning_content": "Hmm"}, {"content": "Hi"})),
        (CHAT, chat({"content": [{"thinking": [{"text": "Hmm"}]}, {"text": "Hi"}]})),
        (MESSAGES, messages([{"type": "thinking"}, {"thinking": "Hmm"}, {"signature": "s"}], text_block("Hi"))),
        (RESPONSES, sse({"type": "response.reasoning_summary_text.delta", "delta": "Hmm"}) + saying(RESPONSES, "Hi")),
    ],
    ids=["chat", "parts", "messages", "responses"],
)
async def test_reasoning_streams_apart_from_the_text(dialect, stream):
    async with (
        hosted(Canned(stream), {"api_mode": dialect}) as runtime,
        (await runtime.session()).stream("Hello") as events,
    ):
        deltas = [event async for event in events if isinstance(event, TextDelta | ReasoningDelta)]
    assert deltas == [ReasoningDelta("Hmm"), TextDelta("Hi")]


@one_backend
@every_dialect
async def test_a_made_up_tool_name_goes_back_in_a_form_that_providers_take(dialect):
    def calling(name):
        if dialect == CHAT:
            return chat(chat_call(name))
        return messages(call_block(name=name)) if dialect == MESSAGES else responses(call_item(name=name))

    model = Canned(*map(calling, ["browser.open<|x|>", "", "n" * 300]), saying(dialect, "Sorry"))
    async with hosted(model, {"provider": "simulator", "api_mode": dialect}) as runtime:
        await (await runtime.session()).send("Go")
    for name in ("browser_open__x__", "_", "n" * 64):
        assert f'"name":"{name}"'.encode() in model.requests[-1].body
