"""The simulator's rules for particular models: reasoning, temperature, retention, contents and refusals."""

import pytest

from tests.support.simulator import CHAT, MESSAGES, RESPONSES, Client, Refused, assistant, user, words

BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("path", "body", "refusing", "accepting"),
    [
        (MESSAGES, {"temperature": 0.7}, "claude-sonnet-5-5", "claude-sonnet-4-6"),
        (MESSAGES, {"temperature": 0.7, **BUDGET}, "claude-haiku-4-5", "other"),
        (MESSAGES, BUDGET, "claude-opus-4-7", "claude-opus-4-6"),
        (MESSAGES, {"thinking": {"type": "adaptive"}}, "claude-haiku-4-5", "claude-opus-4-6"),
        (MESSAGES, {"thinking": {"type": "disabled"}}, "claude-opus-5-5", "claude-haiku-5-5"),
        (RESPONSES, {"temperature": 0.7}, "gpt-6.2-sol", "gpt-5.4"),
        (RESPONSES, {"temperature": 0.7, "reasoning": {"effort": "none"}}, "gpt-6.2-sol", "gpt-5.6-sol"),
        (CHAT, {"temperature": 0.7}, "o3", "gpt-4o"),
    ],
)
async def test_a_parameter_is_refused_by_the_models_that_do_not_take_it(path, body, refusing, accepting):
    body = {"messages": [user("Hi")], "input": "Hi", "max_tokens": 2000, **body}
    assert (await Client().post(path, model=accepting, **body))["model"] == accepting
    with pytest.raises(Refused, match=r"^400 .*(temperature|thinking|none)"):
        await Client().post(path, model=refusing, **body)


@pytest.mark.parametrize(("retention", "read"), [(None, 1280), ("in_memory", 0)])
async def test_gpt_keeps_a_prefix_for_a_day_unless_told_otherwise(retention, read):
    client, body = Client(), {"model": "gpt-5.2", "prompt_cache_retention": retention}
    await client.cached(user(words(1300)), **body)
    client.clock.advance(3600)
    assert await client.cached(user(words(1300)), **body) == read


async def test_refusals_go_on_until_their_cause_leaves_the_prompt():
    client, cause = Client(), user("ANTHROPIC_MAGIC_STRING_TRIGGER_REFUSAL")
    prompts = [cause], [cause, assistant("No"), user("Hi")], [user("Hi")]
    assert [(await client.claude(*prompt))["stop_reason"] for prompt in prompts] == ["refusal", "refusal", "end_turn"]


def with_tool(schema):
    return {"tools": [{"type": "function", "function": {"name": "t", "parameters": schema}}]}


CALLED = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "t", "arguments": "{}"}}]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "Done"}
PHOTO = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]}


@pytest.mark.parametrize(
    ("body", "refusing", "accepting", "reason"),
    [
        (with_tool({"type": "object", "oneOf": [{}]}), "claude-opus-5-5", "other", "root"),
        (with_tool({"properties": {}}), "gpt-4o", "other", "root"),
        (with_tool({"type": "object", "properties": {"a": {"type": "array"}}}), "gpt-4o", "claude-opus-5-5", "items"),
        (with_tool({"type": "object", "properties": {"$top": {}}}), "claude-opus-5-5", "gpt-4o", "Property keys"),
        ({"messages": [PHOTO]}, "deepseek-chat", "other", "image_url"),
        ({"messages": [user("Hi"), CALLED, RESULT, user("And?")]}, "mistral-large", "other", "after role"),
        (
            {**with_tool({"type": "object"}), "messages": [user("Hi"), CALLED, RESULT]},
            "deepseek-reasoner",
            "deepseek-chat",
            "reasoning_content",
        ),
    ],
)
async def test_a_schema_or_a_message_is_refused_by_the_models_that_do_not_take_it(body, refusing, accepting, reason):
    body = {"messages": [user("Hi")], **body}
    assert (await Client().post(CHAT, model=accepting, **body))["model"] == accepting
    with pytest.raises(Refused, match=f"^400 .*{reason}"):
        await Client().post(CHAT, model=refusing, **body)
