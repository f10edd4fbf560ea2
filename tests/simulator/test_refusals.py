import json

import pytest

from tests.support.simulator import (
    CHAT,
    MESSAGES,
    RESPONSES,
    VERSION,
    Client,
    Refused,
    assistant,
    marker,
    message,
    result,
    text,
    use,
    user,
    words,
)

HI = user("Hi")
THINK = {"thinking": {"type": "adaptive"}}
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
CALLED = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "lookup", "arguments": "{}"}}]}
ANSWERED = {"role": "tool", "tool_call_id": "c", "content": "found"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("messages", "body", "error"),
    [
        ([user(result("c"))], {}, "unexpected `tool_use_id`"),
        ([HI, assistant(use("c"))], {}, "without `tool_result`"),
        ([HI, assistant(use("c")), user(text("First"), result("c"))], {}, "without `tool_result`"),
        ([HI, assistant(use("c"), use("c"))], {}, "unique"),
        ([HI, assistant(use("c.1")), user(result("c.1"))], {}, "regex"),
        ([HI, assistant({**use("c"), "name": ""}), user(result("c"))], {}, "name"),
        ([user(*[text("x", "5m")] * 5)], {}, "maximum of 4"),
        ([user(*[text("x", "5m")] * 4, text("x"))], {"cache_control": marker()}, "maximum of 4"),
        ([user(*[text("x", "5m")] * 4)], {"system": [text("x", "5m")]}, "maximum of 4"),
        ([user(text("x", "5m"), text("x", "1h"))], {}, "must not come after"),
        ([user(text("x", "1h"))], {"cache_control": marker()}, "another ttl"),
        ([user(text("x", "2h"))], {}, "2h"),
        ([user(" \n")], {}, "non-whitespace"),
        ([HI, assistant(), HI], {}, "non-empty"),
        ([], {}, "messages"),
        ([message("system", "Be kind."), HI], {}, "must follow a user turn"),
        ([HI, message("system", "Be kind."), HI], {}, "precede an assistant"),
        ([HI, message("system", "Be kind.")], {"model": "claude-sonnet-5"}, "takes no role 'system'"),
        ([HI], {"thinking": DROP}, "anthropic-beta"),
        ([HI], {"max_tokens": None}, "max_tokens"),
        ([HI], {"max_tokens": 0, "stream": True}, "max_tokens"),
        ([HI], {"tools": [{"name": "a.b"}]}, "pattern"),
        ([HI], {"tools": [{"name": "a"}], "tool_choice": {"type": "tool", "name": "b"}}, "no tool named"),
        ([HI], {"model": "claude-sonnet-5-5", "tool_choice": {"type": "any"}}, "forced tool"),
        ([HI, assistant({"type": "thinking", "thinking": "", "signature": "made up"}), HI], {}, "Invalid `signature`"),
        ([user(words(1001))], {}, "prompt is too long: 1001 tokens > 1000"),
    ],
)
async def test_messages_refuses_what_anthropic_does(messages, body, error):
    client = Client(context_window=1000)
    for _ in range(2):  # what is remembered of the first must not excuse the second
        with pytest.raises(Refused, match=f"^400 .*invalid_request_error.*{error}"):
            await client.claude(*messages, **body)


@pytest.mark.parametrize(
    ("messages", "body", "error"),
    [
        ([HI, ANSWERED], {}, "must be a response to"),
        ([HI, CALLED, HI], {}, "must be followed by"),
        ([HI, CALLED, ANSWERED, ANSWERED], {}, "must be a response to"),
        ([{"role": "robot", "content": "Hi"}], {}, "robot"),
        ([{"role": "user"}], {}, "content"),
        ([user("")], {"model": "claude-opus-5-5", "cache_control": marker()}, "empty"),
        ([HI], {"stream_options": {"include_usage": True}}, "stream_options"),
        ([HI], {"prompt_cache_options": {"ttl": "12h"}}, "/v1/responses"),
        ([HI], {"model": "gpt-6-astra", "tools": [{"type": "function", "function": {"name": "a"}}]}, "/v1/responses"),
        ([user(words(1001))], {}, "context_length_exceeded"),
    ],
)
async def test_chat_completions_refuses_what_openai_does(messages, body, error):
    with pytest.raises(Refused, match=f"^400 .*{error}"):
        await Client(context_window=1000).chat(*messages, **body)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]}, "No tool call found"),
        ({"input": [{"type": "function_call", "call_id": "c", "name": "a", "arguments": ""}, HI]}, "No tool output"),
        ({"input": [{"type": "function_call", "call_id": "c", "name": "a.b", "arguments": ""}]}, "regex"),
        ({"input": [{"type": "reasoning", "summary": [], "encrypted_content": "x"}]}, "invalid_encrypted_content"),
        ({"input": [assistant({"type": "input_text", "text": "x"})]}, "input_text"),
        ({"input": "Hi", "previous_response_id": "resp_1"}, "previous_response_not_found"),
        ({"input": "Hi", "conversation": "conv_1"}, "not simulated"),
    ],
)
async def test_responses_refuses_what_openai_does(body, error):
    with pytest.raises(Refused, match=f"^400 .*{error}"):
        await Client().post(RESPONSES, model="gpt-6.2-sol", **body)


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
@pytest.mark.parametrize(
    "content",
    [b"", b"1}", b'"\xff"', b'"\\ud800"', b"[1]", b"[" * 100_000, b'[{"type":"image","n":%b}]' % (b"9" * 30)],
    ids=["missing", "cut", "not utf-8", "surrogate", "wrong type", "deep", "huge number"],
)
async def test_a_malformed_body_gets_400(path, content):
    items = b'[{"role":"user","content":%b}]' % content
    body = b'{"model":"m","max_tokens":9,"messages":%b,"input":%b}' % (items, items)
    response = await Client().simulator.handle("POST", path, VERSION, body)
    assert response.status == 400
    assert "not valid" in json.loads(await anext(response.body))["error"]["message"]


async def thoughtful(client, **body):
    """Three turns, each answered with thinking."""
    history = []
    for turn in range(3):
        history.append(user(f"Turn {turn}"))
        history.append(assistant(*(await client.claude(*history, system="Be brief.", **THINK, **body))["content"]))
    return [*history, HI]


def without_thinking(history, *turns):
    return [assistant(m["content"][1]) if n % 2 and n // 2 in turns else m for n, m in enumerate(history)]


async def test_thinking_is_bound_to_the_system_prompt_the_tools_and_earlier_messages():
    client = Client()
    history = await thoughtful(client)
    for messages, body in [
        (history, {"system": "Be long."}),
        (history, {"system": "Be brief.", "tools": [{"name": "new"}]}),
        ([user("Edited"), *history[1:]], {"system": "Be brief."}),
        (without_thinking(history, 1), {"system": "Be brief."}),
    ]:
        with pytest.raises(Refused, match="bound to a different conversation"):
            await client.claude(*messages, **body)
    history[1]["content"][0]["thinking"] += "!"
    with pytest.raises(Refused, match="Invalid `signature`"):
        await client.claude(*history, system="Be brief.")


async def test_thinking_survives_markers_settings_a_restart_and_the_omissions_that_are_allowed():
    history = await thoughtful(Client())
    for turns in [(), (0,), (2,), (0, 1, 2)]:
        messages = without_thinking(history, *turns)
        assert await Client().claude(*messages, system=[text("Be brief.", "5m")], tool_choice={"type": "none"})


async def test_stale_thinking_passes_on_older_models_or_if_it_may_be_dropped():
    client, older = Client(), "claude-opus-4-8"
    assert await client.claude(*await thoughtful(client, model=older), system="Other", model=older)
    history = await thoughtful(client)
    client.headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
    dropped = await client.claude(*history, system="Other", thinking=DROP)
    stripped = await client.claude(*without_thinking(history, 0, 1, 2), system="Other", **THINK)
    assert dropped["usage"] == stripped["usage"]
