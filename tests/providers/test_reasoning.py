"""What a provider wants back untouched, and what becomes of it at a rebuild or under another model."""

import itertools
import json

import pytest

from stillframe.simulator import Answer, Call
from tests.providers.wire import (
    CHAT,
    CLAUDE,
    GPT,
    MESSAGES,
    RESPONSES,
    Canned,
    Simulated,
    call_block,
    call_item,
    chat,
    chat_call,
    hosted,
    messages,
    one_backend,
    responses,
    saying,
    text_block,
    text_item,
    weather,
)

MODELS = {
    MESSAGES: {"provider": "anthropic", "default": CLAUDE},
    RESPONSES: {"provider": "openai", "default": GPT},
    CHAT: {"provider": "deepseek", "default": "deepseek-flash"},
}


def thinking(question):
    """The simulator signs this, and refuses it after any other prefix."""
    wanted = question.purpose == "turn" and not question.after_tool
    return Answer("Well.", calls=(Call("weather", {"city": "Oslo"}),) * wanted, thinking=f"By {question.model}.")


def signed(body):
    return [block for message in body["messages"] for block in message["content"] if block["type"] == "thinking"]


async def replayed(dialect, stream, **settings):
    """The messages of the request that follows a reply with a tool call."""
    model = Canned(stream, saying(dialect, "Done."))
    async with hosted(model, {"api_mode": dialect, **settings}, tools=[weather]) as runtime:
        await (await runtime.session()).send("Weather?")
    return model.bodies[1]["input" if dialect == RESPONSES else "messages"]


@pytest.mark.parametrize("rebuild", ["refresh", "compress"])
async def test_signed_thinking_is_replayed_until_a_rebuild_changes_the_prefix(home, rebuild):
    model = Simulated(respond=thinking)
    options = {"home": home, "tools": [weather], "compression": {"protect_last_n": 4}}
    async with hosted(model, MODELS[MESSAGES], **options) as runtime:
        await (await runtime.session("k7")).send("One")
    before = signed(model.bodies[-1])
    async with hosted(model, MODELS[MESSAGES], **options) as runtime:
        session = await runtime.session("k7")
        await session.refresh()  # which finds nothing to change
        await session.send("Two")
        assert before[0]["signature"] and signed(model.bodies[-1])[:1] == before
        assert len(signed(model.bodies[-1])) == 3

        if rebuild == "refresh":
            await runtime.memory().add("user", "Likes rain")
        await getattr(session, rebuild)()
        await session.send("Three")
    first, second = model.bodies[-2:]
    assert signed(first) == [] and "Rain in Oslo." in json.dumps(first)
    assert len(signed(second)) == 1


@one_backend
@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(MODELS, 2)))
async def test_a_session_moves_to_another_dialect_with_its_calls_and_without_its_reasoning(old, new):
    model = Simulated(respond=thinking)
    async with hosted(model, MODELS[old], tools=[weather]) as runtime:
        session = await runtime.session()
        await session.send("One")
        runtime.configure(None, {"model": MODELS[new]})
        reply = await session.send("Two")
    assert [receipt.model for receipt in reply.receipts] == [MODELS[new]["default"]] * 2
    assert reply.receipts[0].generation == 1
    assert model.requests[2].path != model.requests[1].path
    thought = f"By {MODELS[old]['default']}.".encode()
    assert thought in model.requests[1].body and thought not in model.requests[2].body
    assert b"Rain in Oslo." in model.requests[2].body


async def test_another_model_of_the_same_provider_is_drift_until_a_rebuild():
    model = Simulated(respond=thinking)
    async with hosted(model, MODELS[MESSAGES], tools=[weather]) as runtime:
        session = await runtime.session()
        await session.send("One")
        runtime.configure(None, {"model": {"default": "claude-sonnet-5-5"}})
        assert (await session.send("Two")).stale == ["model"]
        await session.refresh()
        await session.send("Three")
    assert [body["model"] for body in model.bodies] == [CLAUDE] * 4 + ["claude-sonnet-5-5"] * 2
    assert signed(model.bodies[4]) == []


async def test_claudes_blocks_go_back_in_their_order_even_with_empty_thinking():
    empty = [{"type": "thinking", "thinking": ""}, {"type": "signature_delta", "signature": "s1"}]
    redacted = {"type": "redacted_thinking", "data": "d1"}
    stream = messages(empty, text_block("One", "."), [redacted], call_block(), text_block("Two."), stop="tool_use")
    assert (await replayed(MESSAGES, stream))[1]["content"] == [
        {"type": "thinking", "thinking": "", "signature": "s1"},
        {"type": "text", "text": "One."},
        redacted,
        {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}},
        {"type": "text", "text": "Two."},
    ]


async def test_openais_reasoning_goes_back_before_its_items_with_their_phase():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e1"}
    stream = responses(reasoning, text_item("Looking.", id="msg_1", phase="commentary"), call_item(id="fc_1"))
    thought, said, called, _ = (await replayed(RESPONSES, stream))[2:]
    assert (thought, said["id"], said["phase"], called) == (reasoning, "msg_1", "commentary", call_item(id="fc_1"))


@pytest.mark.parametrize(
    ("provider", "field", "kept"),
    [("deepseek", "reasoning_content", True), ("ollama", "reasoning", True), ("groq", "reasoning", False)],
)
async def test_reasoning_text_goes_back_in_its_own_field_to_servers_that_take_it(provider, field, kept):
    stream = chat({field: "Let me "}, {field: "look."}, chat_call(index=0, id="a"))
    assert (await replayed(CHAT, stream, provider=provider))[2].get(field) == ("Let me look." if kept else None)


async def test_openrouters_reasoning_details_go_back_as_whole_blocks():
    block = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    pieces = [{"text": "Let me "}, {"text": "look."}, {"signature": "s1"}]
    stream = chat(*({"reasoning_details": [block | piece]} for piece in pieces), chat_call(index=0, id="a"))
    reply = (await replayed(CHAT, stream, provider="openrouter"))[2]
    assert reply["reasoning_details"] == [block | {"text": "Let me look.", "signature": "s1"}]


async def test_geminis_calls_have_no_index_and_go_back_with_their_signature():
    signature = {"google": {"thought_signature": "s1"}}
    stream = chat(chat_call(id="", extra_content=signature), chat_call(id="", arguments='{"city": "Bern"}'))
    reply, *results = (await replayed(CHAT, stream, provider="gemini"))[2:]
    assert [call.get("extra_content") for call in reply["tool_calls"]] == [signature, None]
    assert [result["content"] for result in results] == ["Rain in Oslo.", "Rain in Bern."]
