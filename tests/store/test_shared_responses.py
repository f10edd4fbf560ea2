"""Two servers on one store, which are both asked to go on from one response."""

from contextlib import AsyncExitStack

import pytest

from stillframe.server import create_app
from tests.server.support import OWNER, listening, ok, said
from tests.session.support import meanwhile
from tests.support.provider import Fail

pytestmark = pytest.mark.usefixtures("each_store_once")


async def test_only_one_goes_on_in_its_session_and_a_failure_frees_that(start, provider, anyio_backend, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")

    def ask(client, text, after=None):
        return client.post("/v1/responses", json={"input": text, "previous_response_id": after and after["id"]})

    async with AsyncExitStack() as stack:
        apps = [create_app(start(), api_key=OWNER) for _ in range(2)]
        one, other = [await stack.enter_async_context(listening(app, anyio_backend)) for app in apps]
        first = await ok(ask(one, "Hello"))
        provider.script(Fail(401))
        assert (await ask(one, "Fails", first)).is_error
        async with meanwhile(ok, ask(one, "Left", first)):
            await ok(ask(other, "Right", first))
        sessions = (await ok(one.get("/v1/sessions")))["sessions"]
        histories = sorted([await said(one, each["id"]) for each in sessions])
    assert histories == [["Hello", "ok", "Left", "ok"], ["Hello", "ok", "Right", "ok"]]
