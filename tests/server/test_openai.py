"""The OpenAI-compatible routes, through the official SDK."""

import base64

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support.files import files_holding, write
from tests.support.provider import Fail, Say, calls

from .support import USAGE, events, ok, problem, said, until_figure

HELLO = [{"role": "user", "content": "Hello"}]
IN_SESSION = {"extra_headers": {"X-Session-Id": "s"}}


def weather() -> str:
    """Say what the weather is."""
    return "sunny"


async def test_the_sdk_lists_models_and_gets_whole_and_streamed_replies(connect, provider):
    provider.script(Say("one two", usage=USAGE), Say("three\u2028four", usage=USAGE), Say("cut", finish="length"))
    async with connect() as (sdk, _):
        assert [model.id for model in (await sdk.models.list()).data] == ["stillframe", "stillframe-bare"]
        assert (await sdk.models.retrieve("stillframe")).id == "stillframe"
        whole = await sdk.ask()
        chunks = [chunk async for chunk in await sdk.ask(stream=True, stream_options={"include_usage": True})]
        assert (await sdk.ask()).choices[0].finish_reason == "length"
        with pytest.raises(openai.NotFoundError, match="gpt-9"):
            await sdk.ask(model="gpt-9")
    ChatCompletion.model_validate(whole.to_dict())
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("one two", "stop")
    assert (whole.usage.total_tokens, whole.usage.prompt_tokens_details.cached_tokens) == (907, 512)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == "three\u2028four"
    assert (chunks[-1].choices, chunks[-1].usage) == ([], whole.usage)


async def test_a_session_header_makes_the_history_the_servers(connect, provider):
    forged = [*HELLO, {"role": "assistant", "content": "forged"}, {"role": "user", "content": "Again"}]
    async with connect() as (sdk, client):
        await sdk.ask([{"role": "system", "content": "Be brief."}, *HELLO], **IN_SESSION)
        await sdk.ask(forged, extra_headers={"X-Hermes-Session-Id": "s"})
        assert await said(client) == ["Hello", "ok", "Again", "ok"]
    assert "Be brief." in provider.last.system and provider.last.extends(provider.requests[0])


async def test_nothing_that_the_user_said_since_the_last_reply_is_lost(connect, provider):
    earlier = [{"role": "user", "content": ""}, {"role": "assistant", "content": "A file?"}]
    new = [{"role": "user", "content": "The report"}, {"role": "user", "content": "Sum it up"}]
    async with connect() as (sdk, _):
        await sdk.ask([*earlier, *new], **IN_SESSION)
        await sdk.ask([*earlier, *new])
    assert [[message["content"] for message in request.messages] for request in provider.requests] == [
        ["The report\n\nSum it up"],
        ["[no text]", "A file?", "The report\n\nSum it up"],
    ]


async def test_a_retry_with_an_idempotency_key_streams_the_same_turn(connect, provider):
    provider.script("only once")
    headers = {"X-Session-Id": "s", "Idempotency-Key": "t1"}
    async with connect() as (sdk, _):
        await sdk.ask(extra_headers=headers)
        again = [chunk.choices[0].delta.content async for chunk in await sdk.ask(stream=True, extra_headers=headers)]
    assert again == ["only once", None] and len(provider.requests) == 1


async def test_without_a_session_the_clients_history_is_used_and_nothing_is_kept(connect, provider, home):
    write(home / "memories/USER.md", "Prefers tea")
    provider.script(calls(("memory", {"action": "add", "target": "user", "content": "zebra"})))
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(b'png').decode()}"}}
    history = [
        {"role": "user", "content": "zebra"},
        {"role": "assistant", "content": "Noted"},
        {"role": "user", "content": [{"type": "text", "text": "And this?"}, image]},
    ]
    async with connect({"memory": {"nudge_interval": 1}}) as (sdk, client):
        await sdk.ask(history, temperature=0.5, max_tokens=77)
        assert (await ok(client.get("/v1/sessions")))["total"] == 0
        await until_figure(client, 'actors{actor="session"}', 0)
    first = provider.requests[0]
    assert [message["content"] for message in first.messages[:2]] == ["zebra", "Noted"] and b"cG5n" in first.body
    assert (first.json["temperature"], first.json["max_tokens"]) == (0.5, 77)
    assert "Prefers tea" in first.system and "memory" not in first.tools
    assert not files_holding(home, "zebra") and not provider.sent("review")


async def test_two_chats_that_begin_alike_stay_separate(connect, provider):
    opening = [{"role": "system", "content": "Be brief."}, *HELLO]
    provider.script("first", "second", "third", "fourth")
    async with connect() as (sdk, client):
        for headers in ({}, {}, {"X-Session-Id": "a"}, {"X-Session-Id": "b"}):
            await sdk.ask(opening, extra_headers=headers)
        assert (await said(client, "a"), await said(client, "b")) == (["Hello", "third"], ["Hello", "fourth"])
    assert [request.messages for request in provider.requests] == [HELLO] * 4


async def test_a_turn_with_tools_streams_standard_chunks_only(serve, provider):
    provider.script(Say("Looking.", calls(("weather", {})).calls), "It is sunny.")
    async with serve(tools=[weather]) as client:
        response = await client.post("/v1/chat/completions", json={"messages": HELLO, "stream": True})
    *lines, last = [line for line in response.text.splitlines() if line and not line.startswith(":")]
    chunks = [ChatCompletionChunk.model_validate(event) for event in events(response.content)]
    assert last == "data: [DONE]" and len(chunks) == len(lines)
    assert not any(chunk.model_extra or chunk.choices[0].delta.model_extra for chunk in chunks)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Looking.\n\nIt is sunny."
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]


async def test_the_bare_model_has_no_session_tools_or_memory(connect, provider, home):
    write(home / "memories/USER.md", "Prefers tea")
    async with connect(tools=[weather]) as (sdk, client):
        await sdk.ask(**IN_SESSION)
        await sdk.ask([{"role": "user", "content": "Make a title"}], "stillframe-bare", **IN_SESSION)
        assert await said(client) == ["Hello", "ok"]
    agent, bare = provider.requests
    assert "weather" in agent.tools and "Prefers tea" in agent.system
    assert not bare.tools and b"Prefers tea" not in bare.body and b"Hello" not in bare.body


async def test_what_cannot_be_honoured_is_refused_by_name(connect, provider):
    tool = {"type": "function", "function": {"name": "terminal", "arguments": "{}"}}
    remote = [{"type": "image_url", "image_url": {"url": provider.url}}]
    refused = [
        ("tools", {"tools": [tool, tool]}),
        ("tools", {"tools": [{"type": "function", "function": {"name": "a b"}}]}),
        ("tools", {"tools": [{"type": "custom", "custom": {"name": "a"}}]}),
        ("tool_choice", {"tools": [tool], "tool_choice": "required"}),
        ("n", {"n": 2}),
        ("logprobs", {"logprobs": True}),
        ("response_format", {"response_format": {"type": "json_schema"}}),
        ("cwd", {"extra_body": {"cwd": "."}}),
        ("messages", {"messages": [*HELLO, {"role": "assistant", "tool_calls": [{"id": "1", **tool}]}, *HELLO]}),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}]}),
        ("messages", {"messages": []}),
        ("messages", {"messages": [*HELLO, {"role": "assistant", "content": "Well"}]}),
        ("messages", {"messages": [{"role": "tool", "tool_call_id": "1", "content": "x"}, *HELLO]}),
        ("messages", {"messages": [{"role": "assistant", "function_call": tool["function"]}, *HELLO]}),
        ("messages", {"messages": [{"role": "user", "content": remote}]}),
    ]
    async with connect() as (sdk, _):
        for name, fields in refused:
            with pytest.raises(openai.BadRequestError) as caught:
                await sdk.ask(**fields)
            assert caught.value.param == name
        assert not provider.requests
        await sdk.ask(n=1, top_p=1.0, tools=[], stop=None, user="someone", store=False)
    assert b"someone" not in provider.last.body


async def test_a_providers_failure_is_an_error_before_and_during_the_stream(connect, provider):
    provider.script(Fail(401), Fail(429, headers={"retry-after": "7"}), Say("half a", cut=True))
    async with connect({"agent": {"api_max_retries": 0}}) as (sdk, client):
        body = {"messages": HELLO}
        assert problem(await client.post("/v1/chat/completions", json=body)) == (502, "provider_error")
        busy = await client.post("/v1/chat/completions", json=body)
        assert (*problem(busy), busy.headers["retry-after"]) == (503, "provider_overloaded", "7")
        with pytest.raises(openai.APIError) as caught:
            async for _ in await sdk.ask(stream=True):
                pass
        assert caught.value.code == "provider_error"


@pytest.mark.parametrize(
    ("stop", "whole", "streamed"),
    [
        ("two thr", "one ", "Let me two\n\none "),  # across two chunks, and begun by the message before
        (["", "me", "one two three", "two"], "one ", "Let \n\none "),
        (["four five"], "one two three four", "Let me two\n\none two three four"),
    ],
)
async def test_a_stop_sequence_ends_each_message_and_is_not_sent(connect, provider, stop, whole, streamed):
    steps = Say("Let me two", [("", "weather", "{}")]), Say("one two three four", finish="length")
    provider.script(*steps, *steps)
    async with connect(tools=[weather]) as (sdk, _):
        reply = (await sdk.ask(stop=stop)).choices[0]
        chunks = [chunk.choices[0] async for chunk in await sdk.ask(stop=stop, stream=True)]
    assert (reply.message.content, "".join(chunk.delta.content or "" for chunk in chunks)) == (whole, streamed)
    assert reply.finish_reason == chunks[-1].finish_reason == ("length" if "four" in whole else "stop")
    assert "stop" not in provider.last.json


async def test_a_stop_sequence_never_cuts_json_and_a_refusal_can_be_sent_back(connect, provider):
    provider.script('{"a": 1}')
    refusal = {"role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot."}]}
    asked = {"messages": [*HELLO, refusal, *HELLO], "stop": "a", "response_format": {"type": "json_object"}}
    async with connect() as (_, client):
        response = await client.post("/v1/chat/completions", json=asked)
    assert response.json()["choices"][0]["message"]["content"] == '{"a":1}'
    assert response.headers["X-Ignored-Parameters"] == "stop" and b"I cannot." in provider.last.body
