"""A keys file that changes, a host's own tokens, and pages from other origins."""

import pytest

from stillframe import Runtime, ToolContext, UsageError
from stillframe.server import create_app, keys
from tests.support.files import write
from tests.support.provider import calls

from .support import ALICE, BOB, OWNER, bearer, listening, ok, problem, said, turn

PAGE = "https://app.example.com"


async def test_the_keys_file_is_read_again_and_a_broken_one_keeps_the_last_keys(
    start, home, anyio_backend, monkeypatch, caplog
):
    monkeypatch.setattr(keys, "RELOAD_SECONDS", 0)
    file = write(home / "keys.yaml", f"alice: {ALICE}")

    async def working():
        return [key for key in (OWNER, ALICE, BOB) if (await client.get("/v1/models", headers=bearer(key))).is_success]

    async with listening(create_app(start(), api_key=OWNER, profile_keys=file), anyio_backend) as client:
        assert await working() == [OWNER, ALICE]
        write(file, f"alice: []\nbob: {BOB}")
        assert await working() == [OWNER, BOB]
        for broken in ("bob: [", f"alice: {ALICE}\nbob: {OWNER}", "bob: 7", "just text"):
            write(file, broken)
            assert await working() == [OWNER, BOB]
        file.unlink()
        assert await working() == [OWNER, BOB]
        write(file, "# nobody")
        assert await working() == [OWNER]
    assert caplog.text.count("the last good keys stay in use") == 5 and OWNER not in caplog.text


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_hosts_token_gets_its_profile_and_deps_and_never_the_owners_powers(serve, provider, is_async):
    def authenticate(token):
        return {"carol": ("carol", "gold"), "dave": "dave", "root": (None, "gold"), "true": True}.get(token)

    async def later(token):
        return authenticate(token)

    def plan(ctx: ToolContext[str]) -> str:
        return f"{ctx.profile} has {ctx.deps}"

    provider.script(calls(("plan", {})), "ok", calls(("plan", {})))
    async with serve(tools=[plan], authenticate=later if is_async else authenticate) as client:
        await ok(turn(client, key="carol"))
        assert "carol has gold" in await said(client, profile="carol")
        chat = {"messages": [{"role": "user", "content": "Hello"}]}
        await ok(client.post("/v1/chat/completions", json=chat, headers=bearer("dave")))
        assert provider.last.messages[-1]["content"] == "dave has None"
        assert problem(await turn(client, key="carol", params={"profile": "dave"})) == (403, "forbidden")
        assert problem(await turn(client, key="unknown")) == (401, "invalid_api_key")
        for mistake in ("root", "true"):
            assert problem(await turn(client, key=mistake)) == (500, "config_error")


async def test_only_named_origins_get_cors_headers(serve):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,x-session-id"}
    allowed = "access-control-allow-origin"
    async with serve(cors_origins=[PAGE]) as client:
        before = await client.options("/v1/chat/completions", headers={"origin": PAGE, **asking})
        assert (before.status_code, before.headers[allowed]) == (200, PAGE)
        refused = await client.get("/v1/models", headers={"origin": PAGE, **bearer("wrong")})
        assert (refused.status_code, refused.headers[allowed]) == (401, PAGE)
        assert allowed not in (await client.get("/v1/models", headers={"origin": "https://other.example"})).headers
    async with serve() as client:
        assert allowed not in (await client.get("/v1/models", headers={"origin": PAGE})).headers


@pytest.mark.parametrize("origins", [PAGE, ["*"], [f"{PAGE}/"], ["app.example.com"]])
def test_an_origin_that_no_browser_sends_is_refused(origins):
    with pytest.raises(UsageError, match="origin"):
        create_app(Runtime(), api_key=OWNER, cors_origins=origins)
