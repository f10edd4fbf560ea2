"""Pausing, steering, watching, forking and paging over the native routes."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest

from tests.session.support import Shop, calling, meanwhile

from .support import ALICE, Lines, bearer, events, ok, problem, said, streaming, turn, until_figure

SESSION = "/v1/sessions/s"


@pytest.fixture
def shop():
    return Shop()


class Reader:
    """A client of server-sent events that remembers what it has read, as a browser does."""

    def __init__(self):
        self.events, self.last_id = [], ""

    @asynccontextmanager
    async def connected(self, client, method, path, **options):
        async with client.stream(method, SESSION + path, headers={"Last-Event-ID": self.last_id}, **options) as answer:
            assert answer.status_code == 200
            self._lines = Lines(answer)
            yield

    async def read_through(self, kind):
        while True:
            fields = dict(line.split(": ", 1) for line in (await self._lines.next()).splitlines())
            if "data" in fields:
                self.events.append(json.loads(fields["data"]))
                self.last_id = fields["id"]
                if self.events[-1]["type"] == kind:
                    return

    @property
    def story(self):
        """The text and the tool events, with the text's pieces joined."""
        marks = {"tool_started": "<", "tool_finished": ">", "reset": "!", "turn_finished": "$"}
        return "".join(e["text"] if e["type"] == "text_delta" else marks.get(e["type"], "") for e in self.events)


async def test_only_the_owner_approves_a_call_and_it_runs_once(serve, provider, shop):
    provider.script(calling(("r1", "refund", "A1")), "Refunded.")
    approval, alice = {"call_id": "r1", "allow": True}, {"profile": "alice"}
    async with serve(**shop.options) as client:
        paused = await ok(turn(client, "Refund A1", key=ALICE))
        waiting = await ok(client.get(f"{SESSION}/pending", headers=bearer(ALICE)))
        assert paused["stop_reason"] == "paused" and paused["pending"] == waiting["pending"]
        assert [(call["call_id"], call["needs"]) for call in waiting["pending"]] == [("r1", "approval")]
        refused = await client.post(f"{SESSION}/resolve", json=approval, headers=bearer(ALICE))
        assert problem(refused) == (403, "forbidden") and not shop.refunds

        stream = await client.post(f"{SESSION}/resolve", json={**approval, "stream": True}, params=alice)
        again = await ok(client.post(f"{SESSION}/resolve", json=approval, params=alice))
        assert events(stream.content)[-1]["reply"] == again and again["text"] == "Refunded."
        other = await client.post(f"{SESSION}/resolve", json={**approval, "allow": False}, params=alice)
        assert problem(other) == (409, "turn_conflict")
    assert shop.refunds == [("A1", None)]


@pytest.mark.parametrize(("result", "sent"), [({"size": 42}, '{"size":42}'), ("Large", "Large")])
async def test_an_external_tools_result_is_any_json(serve, provider, shop, result, sent):
    provider.script(calling(("q1", "ask_user", "A1")), "Thanks.")
    async with serve(**shop.options) as client:
        await ok(turn(client))
        assert (await ok(client.post(f"{SESSION}/resolve", json={"call_id": "q1", "result": result})))["pending"] == []
    assert provider.last.messages[-1]["content"] == sent


async def test_a_bad_request_is_named_and_changes_nothing(serve, provider):
    cases = [
        ("POST", "/resolve", {"call_id": "nobody", "allow": True}, "nobody"),
        ("POST", "/resolve", {"call_id": "r1"}, "allow"),
        ("POST", "/rewind", {"turns": 2}, "turn"),
        ("POST", "/rewind", {"turns": 0}, "turns"),
        ("POST", "/fork", {"id": "s"}, "'s'"),
        ("POST", "/fork", {"drop_turns": 2}, "turn"),
        ("POST", "/steer", {"text": ""}, "empty"),
        ("GET", "/events?turn_id=never", None, "never"),
        ("GET", "/history?limit=-1", None, "limit"),
        ("GET", "/receipts?offset=--1", None, "offset"),
    ]
    async with serve() as client:
        await ok(turn(client))
        for method, path, body, name in cases:
            answer = await client.request(method, SESSION + path, json=body)
            assert answer.status_code == 400 and name in answer.json()["error"]["message"], path
        assert problem(await client.get("/v1/sessions?after=nan:s")) == (400, "invalid_request")
        for method, path in [("POST", "resolve"), ("GET", "pending"), ("GET", "events")]:
            answer = await client.request(method, f"/v1/sessions/other/{path}", json={"call_id": "r", "allow": True})
            assert problem(answer) == (404, "session_not_found")
        assert await said(client) == ["Hello", "ok"] and len(await client.runtime.sessions()) == 1


async def test_a_correction_joins_the_running_turn(serve, provider, shop):
    shop.gate = anyio.Event()
    provider.script(calling(("l1", "lookup", "A1")), "B2 it is.")
    async with serve(**shop.options) as client, streaming(client, "Find A1") as lines:
        async with meanwhile(client.post, f"{SESSION}/steer", json={"text": "I meant B2"}) as steered:
            await until_figure(client, 'actor_tasks{actor="session"}', 2)
            shop.gate.set()
        assert (await lines.rest())[-1]["reply"] == steered[0].json()
    assert provider.last.messages[-1]["content"] == "I meant B2" and len(provider.requests) == 2


@pytest.mark.parametrize("route", ["turns", "events"])
@pytest.mark.parametrize("ended", [False, True])
async def test_a_client_that_reconnects_misses_nothing_and_gets_nothing_twice(serve, provider, shop, route, ended):
    shop.gate, reader = anyio.Event(), Reader()
    provider.script(calling(("l1", "lookup", "A1")), "It is on its way.")
    first = ("POST", "/turns"), {"json": {"text": "Find A1", "turn_id": "t", "stream": True}}
    again = first if route == "turns" else (("GET", "/events"), {"params": {"turn_id": "t"}})
    async with serve(**shop.options) as client:
        async with reader.connected(client, *first[0], **first[1]):
            await reader.read_through("tool_started")
        if ended:
            shop.gate.set()
            await ok(turn(client, "Find A1", turn_id="t"))
        async with reader.connected(client, *again[0], **again[1]):
            shop.gate.set()
            await reader.read_through("turn_finished")
        rest = await client.get(f"{SESSION}/events?turn_id=t", headers={"Last-Event-ID": reader.last_id})
    assert reader.story == "<>It is on its way.$" and rest.status_code == 204 and shop.lookups == ["A1"]


@pytest.mark.parametrize("route", ["turns", "events"])
async def test_on_another_replica_a_client_gets_a_reset_and_what_was_committed(serve, provider, shop, route):
    shop.gate, reader = anyio.Event(), Reader()
    provider.script(calling(("l1", "lookup", "A1")), "It is on its way.")
    first = ("POST", "/turns"), {"json": {"text": "Find A1", "turn_id": "t", "stream": True}}
    again = first if route == "turns" else (("GET", "/events"), {"params": {"turn_id": "t"}})
    async with serve(**shop.options) as one, serve(**shop.options) as other:
        async with reader.connected(one, *first[0], **first[1]):
            await reader.read_through("tool_started")
        async with reader.connected(other, *again[0], **again[1]):
            await reader.read_through("tool_started")
            shop.gate.set()
            await reader.read_through("turn_finished")
    assert reader.story == "<!<>It is on its way.$" and shop.lookups == ["A1"]


async def test_a_watcher_that_names_no_turn_finishes_the_one_it_left_and_then_gets_the_next(serve, provider, shop):
    shop.gate, reader = anyio.Event(), Reader()
    provider.script(calling(("l1", "lookup", "A1")), "Found.", "Bye.")
    async with serve(**shop.options) as client:
        await ok(client.post("/v1/sessions", json={"id": "s"}))
        async with meanwhile(turn, client, "Find A1"):
            async with reader.connected(client, "GET", "/events"):
                await reader.read_through("tool_started")
            shop.gate.set()
        async with reader.connected(client, "GET", "/events"):
            await reader.read_through("turn_finished")
        async with reader.connected(client, "GET", "/events"):
            await ok(turn(client, "Bye"))
            await reader.read_through("turn_finished")
    assert reader.story == "<>Found.$!Bye.$"


async def test_a_profiles_key_forks_and_rewinds_within_its_profile(serve, provider):
    async with serve() as client:
        client.headers.update(bearer(ALICE))
        for text in ("One", "Two"):
            await ok(turn(client, text, key=ALICE))
        made = await ok(client.post(f"{SESSION}/fork", json={"id": "copy", "drop_turns": 1}))
        assert made == {"id": "copy", "profile": "alice"}
        assert (await ok(client.post(f"{SESSION}/rewind")))["trigger"] == "rewind"
        for session in ("copy", "s"):
            await ok(turn(client, "Three", session, key=ALICE))
            assert await said(client, session) == ["One", "ok", "Three", "ok"]
            assert provider.last.extends(provider.requests[0])


async def test_sessions_history_and_receipts_come_in_pages(serve):
    async with serve() as client:
        for session, text in [("a:b", "x"), ("c", "x"), ("s", "One"), ("s", "Two")]:
            await ok(turn(client, text, session))
        first = await ok(client.get("/v1/sessions?limit=2"))
        last = await ok(client.get("/v1/sessions", params={"limit": 1, "after": first["next"]}))
        assert [each["id"] for each in first["sessions"] + last["sessions"]] == ["s", "c", "a:b"]
        assert (last["next"], last["total"], first["sessions"][0]["title"]) == (None, 3, "One")
        assert await said(client, offset=-2, limit=1) == ["Two"]
        receipts = await ok(client.get(f"{SESSION}/receipts?offset=1"))
        assert (len(receipts["receipts"]), receipts["total"]) == (1, 2)
