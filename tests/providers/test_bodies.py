"""Request bodies: the SDKs' types, the exact bytes, and what each server must or must not be sent."""

import base64
import json
from pathlib import Path

import pytest

from stillframe.simulator import Answer, Call
from stillframe_actors.provider.dialects import encode
from stillframe_actors.values.context import Context, Frame
from stillframe_actors.values.snapshot import ModelSpec, Snapshot, ToolSpec
from stillframe_actors.values.transcript import (
    AssistantMessage,
    Injection,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
)
from tests.providers.oracles import PARAMETERS, fits
from tests.providers.wire import (
    CHAT,
    CLAUDE,
    GPT,
    MESSAGES,
    PICTURE,
    RESPONSES,
    Canned,
    Simulated,
    every_dialect,
    hosted,
    one_backend,
    saying,
    weather,
)


def think_and_call(question):
    calls = (Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Zürich"}))
    wanted = question.purpose == "turn" and not question.after_tool
    return Answer("Let me see.", calls=calls if wanted else (), thinking="Hmm.")


@one_backend
@pytest.mark.parametrize(
    ("provider", "name", "dialect", "ttl"),
    [
        ("anthropic", CLAUDE, MESSAGES, "5m"),
        ("anthropic", CLAUDE, MESSAGES, "1h"),
        ("openai", GPT, RESPONSES, "5m"),
        ("openai", "gpt-5.5", RESPONSES, "5m"),
        ("openai", GPT, CHAT, "5m"),
        ("custom", "qwen3", CHAT, "5m"),
    ],
)
async def test_every_request_is_of_the_sdks_parameter_type(provider, name, dialect, ttl):
    model = Simulated(respond=think_and_call if dialect != CHAT else None)
    settings = {"provider": provider, "default": name, "api_mode": dialect, "max_tokens": 2000}
    sections = {"prompt_caching": {"cache_ttl": ttl}, "compression": {"protect_last_n": 4}}
    async with hosted(model, settings, tools=[weather], memory={"nudge_interval": 2}, **sections) as runtime:
        session = await runtime.session(instructions="Be brief.")
        await session.send('call weather {"city": "Oslo"}\ncall weather {}', images=[PICTURE])
        await session.send("", images=[PICTURE])
        await session.send("And tomorrow?")
        await session.compress()
        await session.send("Thanks")
    assert {request.purpose for request in model.requests} == {"turn", "summary", "review"}
    for body in model.bodies:
        assert fits(body, PARAMETERS[dialect])
        assert "prompt_cache_key" not in body
    listed = "input" if dialect == RESPONSES else "messages"
    body[listed][-1]["unheard_of"] = 1
    assert not fits(body, PARAMETERS[dialect])


@pytest.mark.parametrize(
    ("golden", "server", "name", "dialect"),
    [
        ("anthropic", "anthropic", CLAUDE, MESSAGES),
        ("openai-responses", "openai", GPT, RESPONSES),
        ("openai-chat", "openai", GPT, CHAT),
        ("openrouter-claude", "openrouter", "anthropic/claude-opus-5.5", CHAT),
        ("compatible-chat", "", "qwen3", CHAT),
    ],
)
def test_stored_messages_keep_their_wire_bytes(golden, server, name, dialect):
    """Any change here empties the cache of every stored session, and breaks its signed thinking."""
    model = ModelSpec(name, server or "custom", dialect, "", 100, None, "5m", "{}", server)
    tool = ToolSpec("weather", "Say what the weather is.", '{"properties":{},"type":"object"}')
    snapshot = Snapshot(model, (tool,), "Stable.", "Context.", "Volatile.", {})
    history = [
        UserMessage('Ça va? "東京"\u2028', (PICTURE,), (Injection("hook", "hook", "Injected."),)),
        AssistantMessage("Looking.", (ToolCall("a", "weather", '{"z": 1.0, "a":"\\u00e9"}'), ToolCall("b", "x", "{"))),
        ToolResults((ToolResult("a", "weather", ""), ToolResult("b", "x", "No such tool.", is_error=True))),
        AssistantMessage("It is", interrupted=True),
        UserMessage("Go on"),
    ]
    body = encode(Context.of(snapshot, Frame(0, snapshot.digest, 0, "start"), history).prompt())
    assert body + b"\n" == (Path(__file__).parent / f"golden/{golden}.json").read_bytes()


@every_dialect
async def test_an_image_is_sent_whole_and_again_after_a_restart(home, dialect):
    model = Canned(saying(dialect, "A cat."))
    for text, images in [("What is this?", [PICTURE]), ("Sure?", [])]:
        async with hosted(model, {"api_mode": dialect}, home=home) as runtime:
            await (await runtime.session("pictures")).send(text, images=images)
        assert model.requests[-1].body.count(base64.b64encode(PICTURE.data)) == 1


@one_backend
@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({"provider": "custom"}, {"stream_options", "max_tokens"}),
        ({"provider": "custom", "default": GPT}, {"stream_options", "max_tokens"}),
        ({"provider": "custom", "default": CLAUDE}, {"stream_options", "max_tokens"}),
        ({"provider": "openrouter", "default": "qwen/qwen3"}, {"stream_options", "max_tokens"}),
        ({"provider": "openai", "default": "gpt-5.5", "api_mode": CHAT}, {"stream_options", "max_completion_tokens"}),
        ({"provider": "groq"}, {"max_completion_tokens"}),
        ({"provider": "mistral"}, {"max_tokens"}),
    ],
)
async def test_a_server_gets_no_field_or_marker_that_it_does_not_know(settings, fields):
    model = Canned(saying(CHAT, "Hi"))
    async with hosted(model, {**settings, "max_tokens": 50}) as runtime:
        await (await runtime.session()).send("Hello")
    assert model.bodies[0].keys() == {"model", "stream", "tools", "messages"} | fields
    assert b"cache_control" not in model.requests[0].body and b"breakpoint" not in model.requests[0].body


@every_dialect
async def test_extra_fields_are_added_and_can_replace_ours(dialect):
    model, search = Canned(saying(dialect, "Hi")), {"type": "web_search"}
    extra = {"top_k": 3, "temperature": 0.5, "tools": [search]}
    async with hosted(model, {"api_mode": dialect, "temperature": 0, "extra_body": extra}, tools=[weather]) as runtime:
        await (await runtime.session()).send("Hello")
    body = model.bodies[0]
    assert (body["top_k"], body["temperature"], body["tools"][-1]) == (3, 0.5, search)
    assert "weather" in json.dumps(body["tools"])


async def test_a_field_of_ours_can_be_left_out():
    model = Canned(saying(CHAT, "Hi"))
    async with hosted(model, {"extra_body": {"stream_options": None}}) as runtime:
        await (await runtime.session()).send("Hello")
    assert "stream_options" not in model.bodies[0]
