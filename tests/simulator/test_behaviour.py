"""Replies, latency and faults."""

import json
from collections import Counter

import pytest

from stillframe import Runtime, StillframeError
from stillframe.simulator import Answer, Call, SimulatorOptions
from tests.support.simulator import CHAT, Client, SkippingClock, assistant, message, result, use, user, words

FAULTS = {"rate_limit_rate": 0.1, "overload_rate": 0.1, "stall_rate": 0.1, "cut_rate": 0.1}


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def outcome(client, content):
    client.clock.sleeps.clear()
    response = await client.open(CHAT, model="simulator", stream=True, messages=[user(content)])
    try:
        body = b"".join([chunk async for chunk in response.body])
    except StillframeError:
        return "cut"
    assert body.endswith(b"[DONE]\n\n") == (response.status == 200)
    return "stall" if client.clock.sleeps == [30] else response.status


async def test_faults_follow_their_rates_and_the_seed_but_not_the_order_of_requests():
    async def run(prompts, seed):
        client = Client(SkippingClock(), seed=seed, **FAULTS)
        return {prompt: await outcome(client, prompt) for prompt in prompts}

    prompts = [f"Message {n}" for n in range(1000)]
    outcomes = await run(prompts, seed=1)
    assert outcomes == await run(prompts[::-1], seed=1) != await run(prompts, seed=2)
    assert Counter(outcomes.values()) == pytest.approx({200: 600, 429: 100, 503: 100, "stall": 100, "cut": 100}, abs=35)


async def test_a_retry_draws_again():
    client = Client(SkippingClock(), **FAULTS)
    assert len({await outcome(client, "The same") for _ in range(100)}) == 5


async def test_latency_follows_uncached_and_output_tokens_in_two_sleeps():
    latency = {"first_token_seconds": 1, "seconds_per_input_token": 0.01, "seconds_per_output_token": 0.1}
    client = Client(SkippingClock(), output_tokens=50, **latency)
    for uncached in (1000, 8):
        await outcome(client, words(1000))
        assert client.clock.sleeps == pytest.approx([1 + uncached * 0.01, 5])


async def test_a_reply_is_cut_at_max_tokens():
    reply = await Client(output_tokens=100).chat(user("Hi"), max_completion_tokens=10)
    [choice] = reply["choices"]
    assert (choice["finish_reason"], len(choice["message"]["content"])) == ("length", 40)
    assert reply["usage"]["completion_tokens"] == 10


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ("Hello\nthere", 'You said "Hello there"'),
        ("What is my name?", 'My prompt says "Her name is Ada."'),
        ("Why?", 'You said "Why?"'),
        ("call missing {}", "I have no tool named missing."),
        ("call lookup {oops}", "The arguments for lookup are not JSON."),
    ],
)
async def test_the_default_reply_comes_from_the_request(said, answer):
    system, tools = (
        message("system", "Be kind.\nHer name is Ada.\nToday"),
        [{"type": "function", "function": {"name": "lookup"}}],
    )
    reply = await Client().chat(system, user(said), tools=tools)
    assert reply["choices"][0]["message"]["content"] == f"[simulator] {answer}"


async def test_respond_sees_the_request_and_decides_the_reply():
    questions = []

    def respond(question):
        questions.append(question)
        return Answer("Done.", tokens=40) if question.after_tool else Answer(calls=(Call("lookup", {"id": 7}),))

    client, body = Client(respond=respond), {"system": "Be kind.", "tools": [{"name": "lookup"}]}
    [block] = (await client.claude(user("Find it"), **body))["content"]
    assert (block["name"], block["input"]) == ("lookup", {"id": 7})
    reply = await client.claude(user("Find it"), assistant(use("a"), use("b")), user(result("a"), result("b")), **body)
    assert reply["content"][0]["text"].startswith("[simulator] Done.")
    assert reply["usage"]["output_tokens"] == 40
    assert [(q.system, q.tools, q.text, q.messages, q.tool_rounds) for q in questions] == [
        ("Be kind.", ("lookup",), "Find it", 1, 0),
        ("Be kind.", ("lookup",), "found\nfound", 3, 1),
    ]


async def test_an_image_counts_as_a_fixed_size_and_not_as_its_bytes():
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 400_000}}
    assert (await Client().claude(user(image)))["usage"]["input_tokens"] == pytest.approx(1024, abs=3)


async def test_a_schema_without_an_end_gets_a_reply_of_bounded_size():
    schema = {"properties": {name: {"$ref": "#"} for name in "abc"}, "required": list("abc")}
    reply = await Client().chat(user("Hi"), response_format={"type": "json_schema", "json_schema": {"schema": schema}})
    assert list(json.loads(reply["choices"][0]["message"]["content"])) == list("abc")
    assert reply["usage"]["completion_tokens"] < 50_000


async def test_huge_numbers_in_a_model_name_or_a_schema_are_answered():
    output = {"type": "json_schema", "json_schema": {"schema": {"const": 10**30}}}
    for maker in ("claude", "gpt"):
        reply = await Client().chat(user("Hi"), model=f"{maker}-{'9' * 5000}", response_format=output)
        assert reply["choices"][0]["message"]["content"] == str(10**30)


async def test_a_rate_limit_says_how_long_to_wait():
    response = await Client(rate_limit_rate=1, retry_after_seconds=1.5).open(CHAT, model="m", messages=[user("Hi")])
    assert (response.headers["retry-after"], response.headers["retry-after-ms"]) == ("2", "1500")
    assert json.loads(await anext(response.body))["error"]["code"] == "rate_limit_exceeded"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"block_tokens": 0}, "block_tokens"),
        ({"stall_seconds": float("nan")}, "stall_seconds"),
        ({"cut_rate": 0.6, "stall_rate": 0.6}, "add up to 1.2"),
        ({"cache": "vllm"}, "auto, blocks or off"),
    ],
)
def test_a_wrong_option_is_named(options, error):
    with pytest.raises(StillframeError, match=error):
        SimulatorOptions(**options)


async def test_a_summary_is_not_an_echo_of_its_request_when_it_comes_over_http(tmp_path):
    config = {"model": {"provider": "simulator"}, "compression": {"protect_last_n": 0}}
    async with Runtime(config=config) as runtime:
        session = await runtime.session()
        for _ in range(3):
            await session.send("Hello. " * 100)
        await session.compress()
        await runtime.export(tmp_path / "export")
    assert "[simulator] This stands for a summary" in (tmp_path / "export").read_text()
