"""Who may reach what."""

import re

import pytest

from stillframe import ConfigError, Runtime
from stillframe.server import create_app
from tests.support.provider import Fail

from .support import ALICE, BOB, OWNER, bearer, ok, problem, said, turn

SECRET = {"action": "add", "content": "zebra"}


async def test_only_health_and_the_inspectors_files_work_without_a_key(serve):
    async with serve() as client:
        paths = (await ok(client.get("/openapi.json")))["paths"]
        routes = [(method, re.sub(r"{\w+}", "user", path)) for path in paths for method in paths[path]]
        routes.remove(("get", "/health"))
        assert len(routes) > 20
        del client.headers["authorization"]
        for method, path in routes:
            assert problem(await client.request(method, path)) == (401, "invalid_api_key")
        for value in ("Bearer", f"Bearer {OWNER[:-1]}", f"Basic {OWNER}", OWNER, "Bearer é".encode()):
            assert (await client.get("/v1/models", headers={"authorization": value})).status_code == 401
        for path in ("/health", "/inspector", "/inspector.js", "/inspector.css"):
            assert (await client.get(path)).status_code == 200


async def test_a_profiles_key_reaches_that_profile_alone(serve, provider):
    async with serve() as client:
        await ok(client.post("/v1/memory/user", json=SECRET, headers=bearer(ALICE)))
        await ok(turn(client, "zebra", key=ALICE))
        assert await said(client, profile="alice") == ["zebra", "ok"]
        paths = (await ok(client.get("/openapi.json")))["paths"]
        client.headers.update(bearer(BOB))
        assert problem(await client.get("/v1/sessions/s/history")) == (404, "session_not_found")
        assert await ok(client.get("/v1/profiles")) == {"profiles": ["bob"]}
        await ok(turn(client, key=BOB))
        assert b"zebra" not in provider.last.body
        for path, methods in paths.items():
            for method, operation in methods.items():
                takes_profile = any(each["name"] == "profile" for each in operation.get("parameters", ()))
                if takes_profile or "Needs the owner's key" in operation["summary"]:
                    url = path.format(
                        number=1, index=0, session_id="s", target="user", name="alice", model="stillframe"
                    )
                    response = await client.request(method, url, params={"profile": "alice"} if takes_profile else {})
                    assert problem(response) == (403, "forbidden"), url


async def test_only_the_owner_edits_a_curated_user_file(serve):
    async with serve({"memory": {"user_profile_enabled": False}}) as client:
        assert problem(await client.post("/v1/memory/user", json=SECRET, headers=bearer(ALICE))) == (403, "forbidden")
        await ok(client.post("/v1/memory/memory", json=SECRET, headers=bearer(ALICE)))
        await ok(client.post("/v1/memory/user?profile=alice", json=SECRET))


async def test_only_the_owner_reads_the_providers_errors(serve, provider):
    async with serve() as client:
        await ok(turn(client, key=ALICE))
        for key, shown in ((ALICE, False), (OWNER, True)):
            provider.script(Fail(400, {"error": {"message": "account zebra is closed"}}))
            answers = [await turn(client, key=key, params={"profile": "alice"})]
            for route in ("receipts", "layers"):
                answers.append(await client.get(f"/v1/sessions/s/{route}?profile=alice", headers=bearer(key)))
            assert ["zebra" in answer.text for answer in answers] == [shown] * 3


@pytest.mark.parametrize("profile_keys", [{"alice": OWNER}, {"alice": "k", "bob": "k"}, {"alice": ""}, {"a": "b c"}])
def test_a_shared_or_malformed_key_is_refused(profile_keys):
    with pytest.raises(ConfigError, match="a key of profile"):
        create_app(Runtime(), api_key=OWNER, profile_keys=profile_keys)
