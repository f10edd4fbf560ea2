"""The routes behind the inspector."""

import tracemalloc

import pytest

from stillframe import hooks
from tests.support import postgres
from tests.support.provider import Fail, Say

from ..support import ALICE, USAGE, bearer, ok, problem, said, turn
from .support import SUMMARISE_ALL, photo

COLD = {"prompt_tokens": 900, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 0}}
NOTIFY = {"context": {"on_drift": "notify"}}


def remember(client, content):
    return ok(client.post("/v1/memory/user", json={"action": "add", "content": content}))


def get(client, path, key=None, **params):
    return ok(client.get(f"/v1/sessions/{path}", params=params, headers=key and bearer(key)))


@pytest.fixture(params=["sqlite", "ram", "postgres"])
def store(request, long):
    if request.param != "postgres":
        yield {"sessions": {"persist": request.param == "sqlite"}}
    elif not long:
        pytest.skip("needs --long")
    else:
        with postgres.serving() as server:
            yield {"sessions": {"store": server.new_database()}}


async def test_every_request_opens_to_what_was_sent_and_where_it_parted(serve, provider, store):
    async with serve(SUMMARISE_ALL | store | {"memory": {"nudge_interval": 0}}) as client:
        await ok(turn(client, "One", images=[photo()]))
        provider.script(Fail(401))
        assert (await turn(client, "Refused " * 200)).is_error
        await ok(turn(client, "Two"))
        await ok(client.post("/v1/sessions/s/rewind"))
        await ok(turn(client, "Three"))
        await remember(client, "Likes tea")
        await ok(client.post("/v1/sessions/s/refresh"))
        await ok(turn(client, "Four"))
        await ok(client.post("/v1/sessions/s/compress"))
        await ok(turn(client, "Five"))

        bodies = [(await client.get(f"/v1/sessions/s/requests/{n}/body")).content for n in range(1, 8)]
        assert bodies == [request.body for request in provider.requests]
        opened = [await get(client, f"s/requests/{n}") for n in range(1, 8)]
        assert [each["previous"] for each in opened] == [None, 1, 1, 3, 4, 5, 5]
        partings = [each["parting"] and each["parting"]["name"] for each in opened]
        assert partings == [None, None, None, "user", "volatile", None, "summary"]
        assert opened[3]["parting"]["diff"].endswith("-Two\n+Three") and "+Likes tea" in opened[4]["parting"]["diff"]
        assert opened[1]["parts"][-1]["text"].startswith("Refused")
        assert opened[0]["parts"][-1]["attachments"] == [{"media_type": "image/png", "size": 70, "name": None}]

        page = await get(client, "s/requests", offset=3, limit=2)
        assert [(each["number"], each["reply"]) for each in page["requests"]] == [(4, 5), (5, 7)]
        assert [each["trigger"] for each in page["generations"]] == ["rewind", "refresh"]
        standings = [each["standing"] for each in (await get(client, "s/messages"))["messages"]]
        assert standings == ["summarised"] * 2 + ["rewound"] * 2 + ["summarised"] * 4 + ["sent"] * 2
        assert await get(client, "s/messages/0/images/0") == photo()
        layers = await get(client, "s/layers")
        assert [layers[name] for name in ("messages", "archived_messages", "rewound_messages")] == [2, 6, 2]
        assert (len(layers["generations"]), len(layers["receipts"])) == (4, 7)

        for path in ("requests/0", "requests/8", "requests/8/body", "messages/0/images/1", "messages/10/images/0"):
            assert problem(await client.get(f"/v1/sessions/s/{path}")) == (404, "not_found")
        for path in ("requests/x", "requests/-1", f"requests/{10**30}", "messages?limit=201", "layers?limit=0"):
            assert problem(await client.get(f"/v1/sessions/s/{path}")) == (400, "invalid_request")
        for path in ("layers", "messages", "requests", "requests/1"):
            assert problem(await client.get(f"/v1/sessions/absent/{path}")) == (404, "session_not_found")


async def test_a_miss_names_all_that_changed_since_the_last_request(serve, provider, home):
    async def next_miss():
        provider.script(Say(usage=COLD))
        return (await ok(turn(client)))["receipts"][0]["miss_detail"]

    async with serve(SUMMARISE_ALL) as client:
        provider.script(Say(usage=USAGE))
        await ok(turn(client))
        await remember(client, "Likes tea")
        await ok(client.post("/v1/sessions/s/compress"))
        await ok(client.post("/v1/memory/memory", json={"action": "add", "content": "Shut on Sundays"}))
        for _ in range(2):
            await ok(client.post("/v1/sessions/s/refresh"))
    async with serve(SUMMARISE_ALL) as client:
        assert await next_miss() == "trigger: compress, refresh; changed: USER.md, MEMORY.md"
        await remember(client, "Hates tea")
        await ok(client.post("/v1/sessions/s/refresh"))
        await ok(client.post("/v1/memory/user", json={"action": "remove", "old_text": "Hates tea"}))
        await ok(client.post("/v1/memory/memory", json={"action": "remove", "old_text": "Shut on Sundays"}))
        await ok(client.post("/v1/sessions/s/refresh"))
        assert await next_miss() == "trigger: refresh; changed: MEMORY.md"


async def test_the_layers_agree_with_the_session_on_what_the_model_was_told(serve):
    async def told(session="s"):
        drift = (await get(client, f"{session}/layers"))["drift"]
        assert drift == (await get(client, f"{session}/drift"))["drift"]
        return drift[0]["told"]

    async with serve(NOTIFY) as client:
        await ok(turn(client))
        await remember(client, "Likes tea")
        assert not await told()
        await ok(turn(client))
        await ok(client.post("/v1/sessions/s/fork", json={"id": "copy"}))
        assert await told() and await told("copy")
        await ok(client.post("/v1/sessions/s/rewind"))
        assert not await told()
        await remember(client, "Likes cake")
        assert not await told("copy")


async def test_a_poll_loads_no_photo_and_a_page_of_messages_returns_none(serve):
    async with serve(NOTIFY) as client:
        await ok(turn(client, images=[photo(2_000_000)]))
        await remember(client, "Likes tea")
        await ok(turn(client))
        tracemalloc.start()
        try:
            assert (await get(client, "s/layers", limit=20))["drift"][0]["told"]
            assert (await get(client, "s/requests"))["total"] == 2
            assert len((await get(client, "s/messages", offset=1))["messages"]) == 3
            assert tracemalloc.get_traced_memory()[1] < 2_000_000
        finally:
            tracemalloc.stop()
        for path in ("messages", "requests/2"):
            assert len((await client.get(f"/v1/sessions/s/{path}")).content) < 20_000


async def test_a_profiles_key_is_not_shown_what_the_host_injected(serve):
    @hooks.pre_llm_call
    async def risk(turn):
        return hooks.Inject("zebra")

    async with serve(hooks=[risk]) as client:
        await ok(turn(client, "One", key=ALICE))
        await ok(turn(client, "Two", key=ALICE))
        await ok(client.post("/v1/sessions/s/rewind", headers=bearer(ALICE)))
        await ok(turn(client, "Three", key=ALICE))
        for path in ("s/messages", "s/requests/3"):
            own, owners = str(await get(client, path, ALICE)), str(await get(client, path, profile="alice"))
            assert "Three" in own and "zebra" not in own and "zebra" in owners
        assert problem(await client.get("/v1/sessions/s/requests/1/body", headers=bearer(ALICE))) == (403, "forbidden")


async def test_sessions_are_found_by_part_of_an_id_or_title(serve, monkeypatch):
    async def found(text, **params):
        page = await ok(client.get("/v1/sessions", params={"q": text, **params}))
        return [each["id"] for each in page["sessions"]], page["next"]

    monkeypatch.setattr("stillframe.server.sessions.SEARCH_STEP", 2)
    async with serve() as client:
        for session, text in {"a": "Die Straße", "b": "100% sure", "c": "Other", "strasse-2": "Hi", "d": "Hi"}.items():
            await ok(turn(client, text, session))
        await ok(turn(client, "Straße", "hers", key=ALICE))
        first, cursor = await found("STRASSE", limit=1)
        assert first == ["strasse-2"] and await found("STRASSE", after=cursor) == (["a"], None)
        assert await found("%") == (["b"], None) and await found("absent") == ([], None)


async def test_the_query_can_give_an_id_that_a_path_cannot(serve):
    async with serve() as client:
        await ok(turn(client, "Dots", "-", params={"session_id": ".."}))
        await ok(turn(client, "Dash", "-"))
        assert (await said(client, "-", session_id=".."), await said(client, "-")) == (["Dots", "ok"], ["Dash", "ok"])
        assert problem(await client.delete("/v1/sessions/s?session_id=..")) == (400, "invalid_request")
        assert problem(await client.delete("/v1/sessions/-?session_id=")) == (400, "invalid_request")
