"""The native API."""

import re
from urllib.parse import quote

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stillframe import Agent
from tests.support.files import files_holding
from tests.support.provider import Say, calls

from .support import USAGE, events, figure, ok, problem, said, streaming, turn, until_figure

TEA = {"action": "add", "content": "Prefers tea"}


def lookup(order_id: str) -> str:
    """Find an order."""
    return f"{order_id} has shipped"


async def test_sessions_are_opened_listed_in_pages_and_erased(serve, provider, home):
    async with serve() as client:
        made = await ok(client.post("/v1/sessions", json={"instructions": "Be brief."}))
        assert (await ok(turn(client, "zebra", made["id"])))["text"] == "ok" and "Be brief." in provider.last.system
        await ok(turn(client, session="newer"))
        page = await ok(client.get("/v1/sessions", params={"limit": 1, "offset": 1}))
        assert ([each["id"] for each in page["sessions"]], page["total"]) == ([made["id"]], 2)
        await ok(client.delete(f"/v1/sessions/{made['id']}"))
        assert problem(await client.get(f"/v1/sessions/{made['id']}/history")) == (404, "session_not_found")
    assert not files_holding(home, "zebra")


async def test_any_text_is_an_id_in_a_path_and_in_a_header(serve):
    names = ["a/b", "a%2Fb", "../x?y#z", "お茶 ☕"]
    async with serve() as client:
        for name in names:
            await ok(turn(client, name, quote(name, safe="")))
            body = {"messages": [{"role": "user", "content": "Again"}]}
            await ok(client.post("/v1/chat/completions", json=body, headers={"x-session-id": name.encode()}))
            assert await said(client, quote(name, safe="")) == [name, "ok", "Again", "ok"]
        assert {each.id for each in await client.runtime.sessions()} == set(names)


async def test_the_native_stream_shows_tool_progress(serve, provider):
    provider.script(calls(("lookup", {"order_id": "A1"})), "It has shipped.")
    async with serve(tools=[lookup]) as client:
        response = await turn(client, stream=True)
    found = events(response.content)
    tools = [(event["type"], event.get("text")) for event in found if event["type"].startswith("tool_")]
    assert response.headers["content-type"] == "text/event-stream"
    assert tools == [("tool_started", None), ("tool_finished", "A1 has shipped")]
    assert "".join(event["text"] for event in found if event["type"] == "text_delta") == found[-1]["reply"]["text"]


async def test_a_turn_id_is_taken_once(serve, provider):
    async with serve() as client:
        first, again = await ok(turn(client, turn_id="t")), await ok(turn(client, turn_id="t"))
        assert problem(await turn(client, "Other", turn_id="t")) == (409, "turn_conflict")
    assert first == again and len(provider.requests) == 1


async def test_cancel_ends_the_stream_with_an_interrupted_reply(serve, provider):
    provider.hold()
    async with serve() as client, streaming(client) as lines:
        assert await ok(client.post("/v1/sessions/s/cancel")) == {"cancelled": True}
        reply = (await lines.rest())[-1]["reply"]
        assert (reply["text"].strip(), reply["stop_reason"]) == ("first", "interrupted")
        assert await ok(client.post("/v1/sessions/s/cancel")) == {"cancelled": False}


async def test_a_memory_write_is_drift_until_a_refresh(serve, provider):
    async with serve({"compression": {"protect_last_n": 0}, "memory": {"nudge_interval": 0}}) as client:
        await ok(turn(client, "Hello " * 200))
        assert await ok(client.post("/v1/memory/user", json=TEA)) == {"entries": ["Prefers tea"]}
        assert (await ok(turn(client)))["stale"] == ["USER.md"] and b"Prefers tea" not in provider.last.body
        (drift,) = (await ok(client.get("/v1/sessions/s/drift")))["drift"]
        assert "+Prefers tea" in drift["diff"]
        assert (await ok(client.post("/v1/sessions/s/refresh")))["changed"] == ["USER.md"]
        assert (await ok(turn(client)))["stale"] == [] and "Prefers tea" in provider.last.system
        assert (await ok(client.post("/v1/sessions/s/compress")))["summarised_messages"] > 0
        receipts = (await ok(client.get("/v1/sessions/s/receipts")))["receipts"]
        assert [each["purpose"] for each in receipts] == ["turn", "turn", "turn", "summary"]


async def test_memory_is_replaced_and_removed_and_a_profile_is_erased(serve, home):
    async with serve() as client:

        def edit(**body):
            return client.post("/v1/memory/memory?profile=carol", json=body)

        await ok(client.put("/v1/profiles/carol"))
        assert await ok(client.get("/v1/profiles")) == {"profiles": [None, "carol"]}
        await ok(edit(**TEA))
        await ok(edit(action="replace", old_text="tea", content="Prefers cocoa"))
        assert await ok(client.get("/v1/memory/memory?profile=carol")) == {"entries": ["Prefers cocoa"]}
        assert problem(await edit(action="remove", old_text="tea")) == (422, "memory_refused")
        assert await ok(edit(action="remove", old_text="cocoa")) == {"entries": []}
        await ok(client.delete("/v1/profiles/carol"))
    assert not (home / "profiles/carol").exists()


async def test_bad_input_is_named_and_changes_nothing(serve, provider):
    turns = "/v1/sessions/s/turns"
    cases = [
        (turns, b"{", "body"),
        (turns, b'{"text": "\xff"}', "body"),
        (turns, b'{"text": 1}', "text"),
        (turns, b'{"text": " "}', "empty"),
        (turns, b'{"text": "x", "turn_id": ""}', "turn_id"),
        (turns, b'{"text": "x", "tools": ["terminal"]}', "tools"),
        (f"{turns}?profile=", b'{"text": "x"}', "profile"),
        (f"{turns}?profile=%ff", b'{"text": "x"}', "query"),
        (f"{turns}?profle=alice", b'{"text": "x"}', "profle"),
        ("/v1/sessions/%ff/turns", b'{"text": "x"}', "session_id"),
        ("/v1/sessions", b'{"cwd": "."}', "cwd"),
        ("/v1/memory/soul", b'{"action": "add"}', "target"),
        ("/v1/chat/completions", b'{"metadata":' + b"[" * 100_000, "body"),
    ]
    async with serve() as client:
        for path, body, name in cases:
            response = await client.post(path, content=body)
            assert problem(response) == (400, "invalid_request") and name in response.json()["error"]["message"]
        assert problem(await client.get("/v1/sessions?limit=-1")) == (400, "invalid_request")
        assert problem(await client.get("/v1/nothing")) == (404, "no_route")
        assert problem(await client.get(turns)) == (405, "no_route")
        assert await client.runtime.sessions() == [] and not provider.requests


async def test_the_description_resolves_and_matches_a_reply(serve):
    async with serve() as client:
        response, reply = await client.get("/openapi.json"), await ok(turn(client))
    description = response.json()
    schemas = description["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', response.text)) == set(schemas)
    answers = description["paths"]["/v1/sessions/{session_id}/turns"]["post"]["responses"]["200"]["content"]
    assert set(answers) == {"application/json", "text/event-stream"}
    assert set(schemas["Reply"]["properties"]) == set(reply)


async def test_metrics_count_turns_tokens_and_rebuilds(serve, provider):
    provider.script(Say(usage=USAGE), Say(usage=USAGE))
    expected = {
        'turns_total{stop_reason="finished"}': 2,
        'tokens_total{kind="cache_read"}': 1024,
        'cache_misses_total{cause="first_request"}': 2,
        'rebuilds_total{trigger="refresh"}': 1,
        'mailbox_depth{actor="session"}': 0,
        'actors{actor="session"}': 2,
    }
    async with serve() as client:
        await ok(turn(client, session="a"))
        await ok(turn(client, session="b"))
        await ok(client.post("/v1/sessions/a/refresh"))
        assert {series: await figure(client, series) for series in expected} == expected
        assert await figure(client, "loop_lag_seconds_count") is not None
        await until_figure(client, "open_requests", 0)


async def test_spans_continue_the_callers_trace_and_hold_no_text(serve, provider):
    exporter, tracing, trace_id = InMemorySpanExporter(), TracerProvider(), "ab" * 16
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    provider.script(calls(("lookup", {"order_id": "zebra"})), Say("zebra", usage=USAGE))
    async with serve(tools=[lookup], tracer_provider=tracing) as client:
        client.headers["traceparent"] = f"00-{trace_id}-{'cd' * 8}-01"
        await ok(turn(client, "zebra"))
    *children, agent = spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == ["chat mock", "execute_tool lookup", "chat mock", "invoke_agent stillframe"]
    assert agent.context.trace_id == int(trace_id, 16) and all(span.parent == agent.context for span in children)
    assert agent.attributes["gen_ai.conversation.id"] == "s"
    assert children[-1].attributes["gen_ai.usage.cache_read.input_tokens"] == 512
    assert not any("zebra" in span.to_json() for span in spans)


async def test_a_turns_span_names_its_agent(serve):
    exporter, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    async with serve(agents={"billing": Agent()}, tracer_provider=tracing) as client:
        for given in ({}, {"agent": "billing"}, {}, {"agent": ""}):
            await ok(turn(client, **given))
    turns = [span for span in exporter.get_finished_spans() if span.name.startswith("invoke_agent")]
    names = ["stillframe", "billing", "billing", "stillframe"]
    assert [(span.name, span.attributes["gen_ai.agent.name"]) for span in turns] == [
        (f"invoke_agent {name}", name) for name in names
    ]
