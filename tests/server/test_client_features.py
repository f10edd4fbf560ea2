"""What a client can ask for on the chat and native routes: its own tools, agents, formats, files and sampling."""

import base64

import openai
import pydantic
import pytest

from stillframe import Agent
from tests.session.support import Shop, calling, contents, each_extends_the_last
from tests.support.files import files_holding
from tests.support.provider import Say, calls

from .support import ALICE, bearer, ok, problem, said, turn, until_figure

HELLO = [{"role": "user", "content": "Hello"}]
IN_SESSION = {"extra_headers": {"X-Session-Id": "s"}}
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}}
IGNORED = "x-ignored-parameters"


def tool(name):
    return {"type": "function", "function": {"name": name, "description": "Tracks", "parameters": ORDER}}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


@pytest.mark.parametrize("where", [{}, IN_SESSION])
async def test_a_clients_tools_are_called_whole_and_streamed_on_one_prefix(connect, provider, where):
    provider.script(calling(("a", "track", "A1"), ("b", "track", "B2")), calling(("c", "track", "C3")), "All sent.")
    tools = [tool("track"), tool("cancel")]
    async with connect() as (sdk, _):
        first = (await sdk.ask(tools=tools, **where)).choices[0]
        messages = [*HELLO, first.message, result("b", "late"), result("a", "sent")]
        async with sdk.chat.completions.stream(model="stillframe", messages=messages, tools=tools, **where) as stream:
            second = (await stream.get_final_completion()).choices[0]
        messages += [second.message, result("c", "lost"), {"role": "user", "content": "Be brief"}]
        third = (await sdk.ask(messages, tools=tools[::-1], **where)).choices[0]
    assert [choice.finish_reason for choice in (first, second, third)] == ["tool_calls", "tool_calls", "stop"]
    assert [call.function.arguments for call in second.message.tool_calls] == ['{"order": "C3"}']
    assert contents(provider.last) == ["Hello", "", "sent", "late", "", "lost", "Be brief"]
    assert len(provider.requests) == 3 and each_extends_the_last(provider.requests)


async def test_other_tools_rebuild_at_once_and_an_unanswered_call_is_closed(connect, provider):
    provider.script(calling(("a", "track", "A1")))
    async with connect() as (sdk, client):
        await sdk.ask(tools=[tool("track")], **IN_SESSION)
        await sdk.ask(tools=[tool("cancel")], **IN_SESSION)
        assert "cancel" in provider.last.tools and "track" not in provider.last.tools
        assert "went on without its result" in contents(provider.last)[-2]
        assert await ok(client.get("/v1/sessions/s/pending")) == {"pending": []}
        with pytest.raises(openai.BadRequestError, match="no call 'a' is waiting"):
            await sdk.ask([result("a", "sent")], tools=[tool("cancel")], **IN_SESSION)


async def test_a_client_cannot_take_the_name_of_a_servers_tool(connect, provider):
    async with connect(**Shop().options) as (sdk, _):
        await sdk.ask(**IN_SESSION)
        for where in ({}, IN_SESSION, {"extra_headers": {"X-Session-Id": "new"}}):
            with pytest.raises(openai.BadRequestError, match="the server has a tool named 'refund'"):
                await sdk.ask(tools=[tool("refund")], **where)
        await sdk.ask(**IN_SESSION)
    assert len(provider.requests) == 2 and each_extends_the_last(provider.requests)


async def test_a_profiles_key_answers_its_own_tools_and_none_of_the_hosts(serve, provider):
    shop = Shop()
    provider.script(calling(("t", "track", "A1"), ("r", "refund", "A1"), ("q", "ask_user", "A1")), "Done.")
    async with serve(**shop.options) as client:

        def resolve(key=ALICE, **body):
            return client.post("/v1/sessions/s/resolve?profile=alice", json=body, headers=bearer(key))

        opening = {"id": "s", "tools": [tool("track")["function"]]}
        await ok(client.post("/v1/sessions", json=opening, headers=bearer(ALICE)))
        await ok(turn(client, key=ALICE))
        assert problem(await resolve(call_id="r", allow=True)) == (403, "forbidden")
        assert problem(await resolve(call_id="q", result="yes")) == (403, "forbidden")
        chat = {"messages": [result("q", "yes")], "tools": [tool("track")]}
        forged = await client.post("/v1/chat/completions", json=chat, headers={"X-Session-Id": "s", **bearer(ALICE)})
        assert problem(forged) == (403, "forbidden")
        assert len((await ok(resolve(call_id="t", result="sent")))["pending"]) == 2 and not shop.refunds


async def test_without_a_session_a_call_that_would_wait_for_the_host_is_refused(connect, provider):
    shop = Shop()
    provider.script(
        calling(("r", "refund", "A1"), ("q", "ask_user", "A1")), "I cannot.", calling(("r", "refund", "A1"))
    )
    async with connect(**shop.options) as (sdk, _):
        assert (await sdk.ask()).choices[0].message.content == "I cannot." and not shop.refunds
        waiting = (await sdk.ask(**IN_SESSION)).choices[0]
    assert (waiting.finish_reason, waiting.message.tool_calls) == (
        "stop",
        None,
    ) and "waiting" in waiting.message.content


async def test_a_model_names_an_agent_and_a_profiles_key_names_only_public_ones(connect, provider):
    agents = {"help": Agent(instructions="You help.", public=True), "admin": Agent(instructions="You rule.")}
    async with connect(agents=agents) as (sdk, client):
        await sdk.ask(model="admin")
        assert "You rule." in provider.last.system and len((await sdk.models.list()).data) == 4
        sdk.api_key = ALICE
        assert [model.id for model in (await sdk.models.list()).data][2:] == ["help"]
        with pytest.raises(openai.NotFoundError):
            await sdk.ask(model="admin")
        assert problem(await turn(client, key=ALICE, agent="admin")) == (403, "forbidden")
        opened = await client.post("/v1/sessions", json={"agent": "admin"}, headers=bearer(ALICE))
        assert problem(opened) == (403, "forbidden")
        assert problem(await turn(client, agent="nobody")) == (400, "invalid_request")
        await sdk.ask(model="help", **IN_SESSION)
        await ok(turn(client, key=ALICE, agent="help"))
        await sdk.ask(**IN_SESSION)
    assert "You help." in provider.last.system and each_extends_the_last(provider.requests[1:])


async def test_a_delegate_of_a_request_without_a_session_leaves_nothing(connect, provider, home):
    provider.script(calls(("clerk", {"task": "Find the zebra"})), "A zebra.", "Found.")
    async with connect(agents={"lead": Agent(delegates=["clerk"]), "clerk": Agent()}) as (sdk, client):
        assert (await sdk.ask(model="lead")).choices[0].message.content == "Found."
        await until_figure(client, 'actors{actor="session"}', 0)
    assert contents(provider.last)[-1] == "A zebra." and not files_holding(home, "zebra")
    assert "memory" not in provider.requests[1].tools


class Ticket(pydantic.BaseModel):
    urgent: bool


async def test_a_response_format_is_held_to_and_leaves_the_prefix_alone(connect, provider):
    provider.script("ok", '{"urgent": "very"}', '```json\n{"urgent": true}\n```', "Sure!", '{"a": 1}', *["no"] * 3)
    async with connect() as (sdk, _):
        await sdk.ask(**IN_SESSION)
        parsed = await sdk.chat.completions.parse(
            model="stillframe", messages=HELLO, response_format=Ticket, **IN_SESSION
        )
        assert parsed.choices[0].message.parsed == Ticket(urgent=True) and each_extends_the_last(provider.requests)
        stream = await sdk.ask(response_format={"type": "json_object"}, stream=True)
        assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == '{"a":1}'
        with pytest.raises(openai.InternalServerError, match="502 - the reply does not fit"):
            await sdk.ask(response_format={"type": "json_object"})


async def test_files_reach_the_model_by_either_route(connect, provider):
    pdf, table = (base64.b64encode(data).decode() for data in (b"%PDF-1.4 bill", b"a,b\n1,2"))
    files = [
        {"filename": "bill.pdf", "file_data": f"data:application/pdf;base64,{pdf}"},
        {"filename": "t.csv", "file_data": table},
    ]
    provider.script("ok", '{"sum": 3}')
    async with connect() as (sdk, client):
        await sdk.ask([{"role": "user", "content": [{"type": "file", "file": file} for file in files]}])
        assert pdf.encode() in provider.last.body and 'type="text/csv">\na,b' in contents(provider.last)[0][-1]["text"]
        schema = {"type": "object", "properties": {"sum": {"type": "integer"}}}
        reply = await ok(
            turn(client, files=[{"data": table, "media_type": "text/csv", "name": "t.csv"}], output=schema)
        )
        assert reply["output"] == {"sum": 3} and "a,b" in contents(provider.last)[0]
        assert problem(await turn(client, output={"type": "thing"})) == (400, "invalid_request")
        assert await said(client) == ["Hello", '{"sum": 3}']


async def test_sampling_is_honoured_unless_it_would_change_the_prefix_and_then_it_is_named(serve, provider):
    async def ignored(headers=None, **fields):
        response = await client.post("/v1/chat/completions", json={"messages": HELLO, **fields}, headers=headers)
        assert response.status_code == 200
        return response.headers.get(IGNORED)

    session = IN_SESSION["extra_headers"]
    async with serve(agents={"deep": Agent(config={"model": {"default": "gpt-6.2-sol"}})}) as client:
        assert await ignored(top_p=0.5, seed=7, logit_bias={"1": 5}, top_k=3) == "logit_bias, top_k"
        assert [provider.last.json.get(name) for name in ("top_p", "seed", "logit_bias")] == [0.5, 7, None]
        assert await ignored(model="deep", temperature=0, top_p=0.5, max_tokens=99) == "temperature, top_p"
        assert not {"temperature", "top_p"} & set(provider.last.json)
        assert await ignored(session, temperature=0.2) is None is await ignored(session, temperature=0.2)
        assert (
            await ignored(session, temperature=0.9, max_completion_tokens=5, stream=True)
            == "max_completion_tokens, temperature"
        )
    assert provider.last.json["temperature"] == 0.2 and each_extends_the_last(provider.requests[2:])


async def test_open_webuis_request_after_a_tool_that_returned_an_image(serve, provider):
    """The fields of its utils/payload.py, and the messages that its utils/misc.py makes of an earlier step."""
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
    called = {"id": "c1", "index": 0, "type": "function", "function": {"name": "view", "arguments": "{}"}}
    body = {
        "model": "stillframe",
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [
            {"role": "system", "content": "Be kind."},
            *HELLO,
            {"role": "assistant", "content": "", "reasoning_content": "Look first.", "tool_calls": [called]},
            result("c1", "Read."),
            {"role": "user", "content": [{"type": "text", "text": "The tool's images."}, picture]},
        ],
        "tools": [tool("view")],
        "temperature": 0.8,
        "top_p": 0.9,
        "min_p": 0.05,
        "max_tokens": 128,
        "frequency_penalty": 1.1,
        "presence_penalty": 0.0,
        "reasoning_effort": "medium",
        "seed": 0,
        "logit_bias": {"5": 1},
    }
    async with serve() as client:
        response = await client.post("/v1/chat/completions", json=body)
    assert (
        response.text.endswith("data: [DONE]\n\n")
        and response.headers[IGNORED] == "logit_bias, min_p, reasoning_effort"
    )
    assert contents(provider.last)[2] == "Read." and b"cG5n" in provider.last.body and provider.last.tools == ["view"]


async def test_librechats_request_to_a_custom_endpoint(serve, provider):
    """The fields that its endpoints/openai/llm.ts sets from the parameters panel."""
    provider.script(Say("Hello there"))
    body = {
        "model": "stillframe",
        "user": "65f0",
        "stream": True,
        "messages": [{"role": "user", "name": "Ada", "content": [{"type": "text", "text": "Hello"}]}],
        "temperature": 1,
        "top_p": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
        "stop": [],
        "max_tokens": 512,
        "reasoning": {"effort": "low", "summary": "auto"},
        "verbosity": "low",
    }
    async with serve() as client:
        response = await client.post("/v1/chat/completions", json=body)
    assert "there" in response.text and response.headers[IGNORED] == "reasoning, verbosity"
    assert provider.last.json["max_tokens"] == 512
