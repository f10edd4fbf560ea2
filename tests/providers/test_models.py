"""What each family of models is sent by default, and how `model.reasoning_effort` reaches each dialect."""

import json

import msgspec
import pytest

from stillframe import ConfigError
from stillframe.events import ReasoningDelta
from stillframe.testing import ManualClock
from stillframe_actors.provider.dialects import encode
from stillframe_actors.values.context import Context, Frame
from stillframe_actors.values.snapshot import ModelSpec, Snapshot, ToolSpec
from stillframe_actors.values.transcript import AssistantMessage, ToolCall, ToolResult, ToolResults, UserMessage
from tests.providers.oracles import PARAMETERS, fits
from tests.providers.wire import (
    CHAT,
    CLAUDE,
    GPT,
    MESSAGES,
    RESPONSES,
    Canned,
    Simulated,
    chat,
    hosted,
    one_backend,
    saying,
    weather,
)

SUMMARISED = {"type": "adaptive", "display": "summarized"}
AZURE = {"base_url": "https://team.openai.azure.com/openai/v1"}


def claude(name, **settings):
    return {"provider": "anthropic", "default": f"claude-{name}", **settings}


def gpt(name, **settings):
    return {"provider": "openai", "default": name, **settings}


async def first_request(settings, **options):
    model = Simulated()
    async with hosted(model, settings, **options) as runtime:
        reply = await (await runtime.session()).send("Hello")
    return model.requests[0], model.bodies[0], reply


EFFORTS = [
    (claude("opus-5-5"), "high", {"thinking": SUMMARISED, "output_config": {"effort": "high"}}),
    (claude("opus-5-5"), "none", {"thinking": SUMMARISED, "output_config": {"effort": "low"}}),
    (claude("opus-4-6"), "xhigh", {"thinking": SUMMARISED, "output_config": {"effort": "high"}}),
    (claude("sonnet-5"), "none", {"thinking": {"type": "disabled"}}),
    (claude("haiku-4-5"), "medium", {"thinking": {"type": "enabled", "budget_tokens": 4096}}),
    (claude("haiku-4-5", max_tokens=2000), "max", {"thinking": {"type": "enabled", "budget_tokens": 1999}}),
    (gpt(GPT), "low", {"reasoning": {"effort": "low", "summary": "auto"}}),
    (gpt("gpt-5.6-sol"), "none", {"reasoning": {"effort": "none"}}),
    (gpt(GPT), "none", {"reasoning": {"effort": "low", "summary": "auto"}}),
    (
        gpt(GPT, extra_body={"reasoning": {"summary": None, "mode": "pro"}}),
        "max",
        {"reasoning": {"effort": "max", "mode": "pro"}},
    ),
    (gpt("gpt-5.5", api_mode=CHAT), "high", {"reasoning_effort": "high"}),
]


@one_backend
@pytest.mark.parametrize(("settings", "effort", "fields"), EFFORTS)
async def test_an_effort_goes_in_the_dialects_own_field_in_a_form_that_the_model_takes(settings, effort, fields):
    request, body, _ = await first_request({**settings, "reasoning_effort": effort})
    names = ("thinking", "output_config", "reasoning", "reasoning_effort")
    assert {name: body[name] for name in names if name in body} == fields
    assert fits(body, PARAMETERS[request.settings.api_mode])


async def test_openrouter_has_a_field_of_its_own_for_the_effort():
    _, body, _ = await first_request({"provider": "openrouter", "default": "qwen/qwen3", "reasoning_effort": "low"})
    assert body["reasoning"] == {"effort": "low"} and "reasoning_effort" not in body


async def test_an_unknown_effort_is_refused_with_the_known_ones():
    with pytest.raises(ConfigError, match=r"model.reasoning_effort.*low, max, medium|none, minimal, low"):
        await first_request({"reasoning_effort": "lots"})


async def test_a_new_effort_is_drift():
    async with hosted(Simulated(), gpt(GPT)) as runtime:
        session = await runtime.session()
        await session.send("Hello")
        runtime.configure(None, {"model": {"reasoning_effort": "low"}})
        assert "+reasoning_effort: low" in (await session.drift())[0].diff


@pytest.mark.parametrize("settings", [claude("sonnet-5-5"), gpt(GPT)], ids=["claude", "gpt"])
async def test_a_model_that_reasons_unasked_shows_its_reasoning_unasked(settings):
    async with hosted(Simulated(), settings) as runtime, (await runtime.session()).stream("Hello") as events:
        assert "Thinking" in "".join([event.text async for event in events if isinstance(event, ReasoningDelta)])


@one_backend
@pytest.mark.parametrize(("name", "limit"), [("sonnet-5-5", 64_000), ("haiku-4-5", 16_384)])
async def test_claude_has_room_to_think_and_streams_a_calls_arguments(name, limit):
    _, body, _ = await first_request(claude(name), tools=[weather])
    assert (body["max_tokens"], "thinking" in body) == (limit, limit == 64_000)
    assert all(tool["eager_input_streaming"] for tool in body["tools"])


@one_backend
@pytest.mark.parametrize("api_mode", [CHAT, RESPONSES])
async def test_gpt_has_breakpoints_at_azure_and_openrouter_as_at_openai(api_mode):
    for settings in ({"provider": "openai"}, AZURE, {"provider": "openrouter", "default": f"openai/{GPT}"}):
        request, _, _ = await first_request({"default": GPT, "api_mode": api_mode, **settings})
        assert request.body.count(b"prompt_cache_breakpoint") == 2


@one_backend
@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({**AZURE, "default": GPT}, "/responses"),
        ({**AZURE, "default": "llama"}, "/chat/completions"),
        ({"base_url": "https://team.openai.azure.com/openai/deployments/x?a=1", "default": GPT}, "/chat/completions"),
    ],
)
async def test_azure_speaks_responses_where_the_model_needs_it_and_the_address_has_it(settings, path):
    assert (await first_request(settings))[0].path == path


@one_backend
@pytest.mark.parametrize(
    ("settings", "window"),
    [
        (claude("sonnet-5-6"), 1_000_000),
        (claude("haiku-4-9"), 200_000),
        (claude("lyric-6"), 200_000),
        (gpt("gpt-6.4-sol"), 1_050_000),
    ],
)
async def test_a_model_that_is_newer_than_the_price_list_has_its_familys_window(settings, window):
    assert (await first_request(settings))[0].settings.context_length == window


@one_backend
@pytest.mark.parametrize(
    ("settings", "step"), [(gpt(GPT, api_mode=CHAT), 272_000), (claude("haiku-5-5", api_mode=CHAT), 100_000)]
)
@pytest.mark.parametrize("threshold", [None, 0.5])
async def test_compression_starts_before_the_price_rises_unless_a_threshold_is_set(settings, step, threshold):
    def reply(tokens):
        return chat({"content": "Hi"}, usage={"prompt_tokens": tokens, "completion_tokens": 1})

    model = Canned(reply(step // 2), reply(step - 5000), reply(100))
    async with hosted(model, settings, compression={"threshold": threshold, "protect_last_n": 0}) as runtime:
        session = await runtime.session()
        for _ in range(3):
            await session.send("word " * 4000)
    summaries = [number for number, request in enumerate(model.requests) if request.purpose == "summary"]
    assert summaries == ([] if threshold else [2])


@one_backend
@pytest.mark.parametrize("where", [{"provider": "deepseek"}, {"base_url": "https://gateway.test/v1"}])
async def test_deepseek_gets_its_reasoning_field_on_every_reply_after_a_summary(where):
    model = Simulated()
    async with hosted(model, {"default": "deepseek-reasoner", **where}, compression={"protect_last_n": 0}) as runtime:
        session = await runtime.session()
        await session.send("Hello")
        await session.compress()
        await session.send("Again")
    assert [m["reasoning_content"] for m in model.bodies[-1]["messages"] if m["role"] == "assistant"] == [""]


async def test_a_model_without_tools_still_has_its_memory_in_the_prompt():
    model = Canned(saying(CHAT, "Tea"))
    async with hosted(model, {"extra_body": {"tools": None}}, tools=[weather]) as runtime:
        await runtime.memory().add("user", "Likes tea")
        reply = await (await runtime.session()).send("What do I like?")
    system = model.bodies[0]["messages"][0]["content"]
    assert "tools" not in model.bodies[0] and "Likes tea" in system and "memory tool" not in system
    assert (reply.stale, reply.notices) == ([], [])


@pytest.mark.parametrize(
    ("server", "name", "dialect"),
    [("anthropic", CLAUDE, MESSAGES), ("azure", GPT, RESPONSES), ("openrouter", GPT, CHAT), ("deepseek", "d", CHAT)],
)
def test_a_snapshot_from_before_these_defaults_is_stored_listed_and_sent_without_them(server, name, dialect):
    fields = {"name": name, "provider": server, "dialect": dialect, "endpoint": "e", "max_tokens": None}
    fields |= {"temperature": 0.5, "cache_ttl": "5m", "extra_body": "{}", "server": server}
    model = msgspec.convert(fields, ModelSpec)
    snapshot = Snapshot(model, (ToolSpec("t", "T.", "{}"),), "Stable.", "", "", {})
    history = [UserMessage("One"), AssistantMessage("Two"), UserMessage("Three")]
    body = encode(Context.of(snapshot, Frame(0, snapshot.digest, 0, "start"), history).prompt())
    assert msgspec.json.encode(model) == msgspec.json.encode(fields)
    assert model.listing == msgspec.structs.replace(model, revision=1).listing
    assert model.listing.splitlines() == [f"{key}: {value}" for key, value in fields.items()]
    assert b'"temperature":0.5' in body
    assert not [word for word in (b"thinking", b"reasoning", b"eager", b"breakpoint", b"64000") if word in body]


@pytest.mark.parametrize(("name", "between"), [("devstral-small", ["assistant"]), ("qwen3", [])])
def test_mistrals_models_get_a_reply_between_a_tools_result_and_a_users_message(name, between):
    snapshot = Snapshot(ModelSpec(name, "custom", CHAT, "", None, None, "5m", "{}", ""), (), "Stable.", "", "", {})
    called = AssistantMessage("", (ToolCall("a", "t", "{}"),)), ToolResults((ToolResult("a", "t", "Done"),))
    body = json.loads(encode(Context.bare(snapshot).prompt(UserMessage("Go"), *called, UserMessage("Stop"))))
    assert [message["role"] for message in body["messages"][3:]] == ["tool", *between, "user"]


@one_backend
@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        (gpt("gpt-5.2"), 24 * 3600),
        (gpt("gpt-5.2", extra_body={"prompt_cache_retention": "in_memory"}), 300),
        ({"provider": "groq", "default": "m"}, 2 * 3600),
        ({"provider": "deepseek", "default": "m"}, 12 * 3600),
    ],
)
async def test_a_miss_is_put_down_to_time_only_after_the_providers_own_lifetime(settings, seconds):
    usage = {"prompt_tokens": 5000, "prompt_tokens_details": {"cached_tokens": 0}}
    clock, model, causes = ManualClock(), Canned(chat({"content": "Hi"}, usage=usage)), []
    async with hosted(model, {**settings, "api_mode": CHAT}, clock=clock, limits={"idle_seconds": 10**6}) as runtime:
        session = await runtime.session()
        for pause in (0, seconds - 1, seconds + 1):
            clock.advance(pause)
            causes.append((await session.send("Hello")).receipts[0].miss_cause)
    assert causes == ["first_request", "evicted", "ttl_expired"]


async def test_gpt_5_chat_does_not_reason_and_so_keeps_its_temperature():
    model = Canned(saying(RESPONSES, "Hi"))
    async with hosted(model, gpt("gpt-5-chat-latest", temperature=0.2)) as runtime:
        await (await runtime.session()).send("Hello")
    assert model.bodies[0]["temperature"] == 0.2 and "reasoning" not in model.bodies[0]


@one_backend
@pytest.mark.parametrize(
    ("provider", "name", "address", "rest"),
    [
        ("azure", GPT, "https://team.openai.azure.com", "/openai/v1/responses"),
        ("azure", GPT, "https://team.cognitiveservices.azure.com/openai/v1", "/responses"),
        ("foundry", CLAUDE, "https://team.services.ai.azure.com/anthropic/v1", "/messages"),
        ("bedrock", CLAUDE, "https://bedrock-mantle.us-east-1.api.aws/anthropic", "/v1/messages"),
    ],
)
async def test_a_clouds_address_in_base_url_has_the_models_dialect_and_window(provider, name, address, rest):
    request, _, _ = await first_request({"provider": provider, "default": name, "base_url": address})
    assert request.settings.base_url + request.path == address + rest
    assert request.settings.context_length >= 1_000_000
