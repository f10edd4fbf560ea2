"""The official SDKs against the server, with their own validation of each response switched on."""

import json
from contextlib import contextmanager
from typing import Literal

import anthropic
import httpx
import openai
import pytest
from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel, Field

from stillframe.simulator import Simulator, SimulatorOptions, serve
from tests.support.simulator import assistant, marker, user, words

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CALL = 'call weather {"city": "Zürich\u2028"}\ncall weather {"city": "Oslo"}'
CITIES = [{"city": "Zürich\u2028"}, {"city": "Oslo"}]
CLAUDE = {"model": "claude-opus-5-5", "max_tokens": 2000}
HI = [user("Hi")]

streaming = pytest.mark.parametrize("stream", [False, True])


@contextmanager
def sdks(key="key", **options):
    simulator, strict = Simulator(SimulatorOptions(stream_chunks=5, **options)), {"_strict_response_validation": True}
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(serve(simulator)) as address,
        openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0, **strict) as gpt,
        anthropic.Anthropic(base_url=address, api_key=key, max_retries=0, **strict) as claude,
    ):
        yield gpt, claude


@streaming
def test_the_openai_sdk_runs_a_tool_loop_on_chat_completions(stream):
    def create(messages):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        body = {"model": "gpt-6.2-sol", "messages": messages, "tools": tools}
        if not stream:
            return gpt.chat.completions.create(**body)
        with gpt.chat.completions.stream(**body, stream_options={"include_usage": True}) as events:
            return events.get_final_completion()

    with sdks() as (gpt, _):
        history = [{"role": "system", "content": words(1100)}, user(CALL)]
        first = create(history)
        calls = first.choices[0].message.tool_calls
        assert [json.loads(call.function.arguments) for call in calls] == CITIES
        results = [{"role": "tool", "tool_call_id": call.id, "content": "Rain"} for call in calls]
        second = create([*history, first.choices[0].message, *results])
    assert [reply.choices[0].finish_reason for reply in (first, second)] == ["tool_calls", "stop"]
    assert second.choices[0].message.content == '[simulator] The tool returned "Rain".'
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.prompt_tokens


@streaming
def test_the_openai_sdk_runs_a_tool_loop_with_reasoning_on_responses(stream):
    def create(items):
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
        body = {"model": "gpt-6.2-sol", "instructions": words(1100), "tools": tools, "reasoning": {"effort": "low"}}
        if not stream:
            return gpt.responses.create(input=items, **body)
        with gpt.responses.stream(input=items, **body) as events:
            text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            assert text == events.get_final_response().output_text
            return events.get_final_response()

    with sdks() as (gpt, _):
        first = create([user(CALL)])
        reasoning, *calls = first.output
        assert [json.loads(call.arguments) for call in calls] == CITIES
        results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Rain"} for call in calls]
        second = create([user(CALL), *first.output, *results])
    assert reasoning.summary[0].text.startswith("[simulator]")
    assert second.output_text == '[simulator] The tool returned "Rain".'
    assert second.usage.input_tokens_details.cached_tokens == first.usage.input_tokens


@streaming
def test_the_anthropic_sdk_runs_a_tool_loop_with_thinking(stream):
    def create(messages):
        body = {"system": words(600), "tools": [{"name": "weather", "input_schema": SCHEMA}], "cache_control": marker()}
        if not stream:
            return claude.messages.create(messages=messages, thinking={"type": "adaptive"}, **CLAUDE, **body)
        with claude.messages.stream(messages=messages, thinking={"type": "adaptive"}, **CLAUDE, **body) as events:
            return events.get_final_message()

    with sdks() as (_, claude):
        first = create([user(CALL)])
        thinking, *calls = first.content
        assert [call.input for call in calls] == CITIES
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Rain"} for call in calls]
        second = create([user(CALL), assistant(*first.content), user(*results)])
    assert thinking.thinking.startswith("[simulator]")
    assert (first.stop_reason, second.stop_reason) == ("tool_use", "end_turn")
    assert second.content[1].text == '[simulator] The tool returned "Rain Rain".'
    assert second.usage.cache_read_input_tokens == first.usage.cache_creation_input_tokens > 600


def test_a_forced_tool_is_called_with_arguments_that_fit_its_schema():
    with sdks() as (_, claude):
        tools = [{"name": "other", "input_schema": {"type": "object"}}, {"name": "weather", "input_schema": SCHEMA}]
        reply = claude.messages.create(
            messages=HI, tools=tools, tool_choice={"type": "tool", "name": "weather"}, **CLAUDE
        )
    assert (reply.content[0].name, reply.content[0].input) == ("weather", {"city": "[simulator]"})


class Place(BaseModel):
    city: str


class Stop(Place):
    nights: int = Field(ge=3)
    then: "Stop | None"


class Trip(BaseModel):
    by: Literal["rail", "sea"]
    stops: list[Stop] = Field(min_length=1)


def test_structured_output_parses_in_each_dialect():
    with sdks(output_tokens=100) as (gpt, claude):
        chat = gpt.chat.completions.parse(model="m", messages=HI, response_format=Trip).choices[0].message.parsed
        response = gpt.responses.parse(model="m", input="Hi", text_format=Trip).output_parsed
        message = claude.messages.parse(messages=HI, output_format=Place, **CLAUDE).parsed_output
        plain = gpt.chat.completions.create(model="m", messages=HI, response_format={"type": "json_object"})
    assert chat == response == Trip(by="rail", stops=[Stop(city="[simulator]", nights=3, then=None)])
    assert message == Place(city="[simulator]")
    assert json.loads(plain.choices[0].message.content) == {"text": "[simulator]"}


def test_a_response_can_be_continued_by_its_id_unless_it_was_not_stored():
    with sdks() as (gpt, _):
        body = {"model": "gpt-6.2-sol", "tools": [{"type": "function", "name": "weather"}]}
        first = gpt.responses.create(input=f"{words(1100)}\ncall weather", **body)
        answer = [{"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Rain"}]
        second = gpt.responses.create(input=answer, previous_response_id=first.id, store=False, **body)
        with pytest.raises(openai.BadRequestError, match="not found"):
            gpt.responses.create(input="More", previous_response_id=second.id, **body)
    assert second.output_text == '[simulator] The tool returned "Rain".'
    assert second.usage.input_tokens_details.cached_tokens == first.usage.input_tokens


def test_the_sdks_retry_through_faults():
    with sdks(rate_limit_rate=0.5, retry_after_seconds=0.001) as (gpt, claude):
        gpt, claude = (sdk.with_options(max_retries=30) for sdk in (gpt, claude))
        chats = [gpt.chat.completions.with_raw_response.create(model="m", messages=HI) for _ in range(8)]
        messages = [claude.messages.with_raw_response.create(messages=HI, **CLAUDE) for _ in range(8)]
    assert sum(reply.retries_taken for reply in chats) > 0 < sum(reply.retries_taken for reply in messages)


def test_the_sdks_can_list_models_and_count_tokens():
    with sdks() as (gpt, claude):
        assert [model.id for model in gpt.models.list()] == [m.id for m in claude.models.list()] == ["simulator"]
        assert claude.messages.count_tokens(model="m", messages=[user(words(77))]).input_tokens == 77


@pytest.mark.parametrize(
    ("options", "from_openai", "from_anthropic"),
    [
        ({"rate_limit_rate": 1}, (429, "rate_limit_exceeded"), (429, "rate_limit_error")),
        ({"overload_rate": 1}, (503, "server_is_overloaded"), (529, "overloaded_error")),
        ({"context_window": 1}, (400, "context_length_exceeded"), (400, "invalid_request_error")),
        ({"api_key": "another"}, (401, "invalid_api_key"), (401, "authentication_error")),
    ],
)
def test_the_sdks_understand_its_errors(options, from_openai, from_anthropic):
    with sdks(**options) as (gpt, claude):
        with pytest.raises(openai.APIStatusError) as first:
            gpt.chat.completions.create(model="m", messages=HI)
        with pytest.raises(anthropic.APIStatusError) as second:
            claude.messages.create(messages=HI, **CLAUDE)
    assert (first.value.status_code, first.value.code) == from_openai
    assert (second.value.status_code, second.value.body["error"]["type"]) == from_anthropic
    assert "x-stillframe-simulator" in first.value.response.headers


def test_a_cut_stream_breaks_after_its_first_token():
    seen = []
    with sdks(cut_rate=1) as (gpt, _), pytest.raises(Exception, match=r"(?i)connection"):
        for chunk in gpt.chat.completions.create(model="m", messages=HI, stream=True):
            seen.append(chunk.choices[0])
    assert [(choice.delta.content, choice.finish_reason) for choice in seen] == [("", None), ("[simu", None)]


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"x-api-key": "key", "anthropic-version": "2023-06-01"}, {"temperature": 0}, 200),
        ({"authorization": "Bearer key", "anthropic-version": "2026-10-21"}, {}, 200),
        ({"x-api-key": "key", "anthropic-version": "2026-10-21"}, {"temperature": 0}, 400),
        ({"x-api-key": "key", "anthropic-version": "2026-10-21"}, {"top_k": 5}, 400),
        ({"x-api-key": "key"}, {}, 400),
        ({"anthropic-version": "2023-06-01"}, {}, 401),
    ],
)
def test_either_key_header_works_and_the_new_version_refuses_sampling(headers, body, status):
    with sdks(api_key="key") as (gpt, _):
        response = httpx.post(f"{gpt.base_url}messages", headers=headers, json={"messages": HI, **CLAUDE, **body})
    assert response.status_code == status
