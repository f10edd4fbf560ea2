"""Inside someone else's FastAPI app."""

from contextlib import asynccontextmanager

from fastapi import FastAPI

from examples import fastapi_app
from stillframe.server import create_app
from tests.support.provider import Fail, calls

from .support import OWNER, bearer, events, listening, ok, problem, said, streaming, turn, until_figure


async def test_the_app_works_mounted_under_a_prefix_and_a_middleware(start, provider, anyio_backend):
    runtime = start()

    @asynccontextmanager
    async def lifespan(app):
        async with runtime:
            yield

    host = FastAPI(lifespan=lifespan)
    host.mount("/my/agent", create_app(runtime, api_key=OWNER))
    host.middleware("http")(lambda request, call_next: call_next(request))
    async with listening(host, anyio_backend, "/my/agent") as client:
        assert events((await turn(client, session="a%2Fb", stream=True)).content)[-1]["reply"]["text"] == "ok"
        assert await said(client, "a%2Fb") == ["Hello", "ok"]
        assert (await ok(client.get("/openapi.json")))["servers"] == [{"url": "/my/agent"}]
        assert (await client.get("/", follow_redirects=True)).url.path == "/my/agent/inspector"
        provider.hold()
        async with streaming(client):
            pass
        await until_figure(client, "open_requests", 0)


async def test_a_mounted_app_whose_runtime_was_not_entered_says_so(start, anyio_backend):
    host = FastAPI()
    host.mount("/", create_app(start(), api_key=OWNER))
    async with listening(host, anyio_backend) as client:
        assert problem(await client.get("/health")) == problem(await turn(client)) == (503, "closed")


async def test_the_example_passes_deps_and_cancels_when_the_browser_leaves(start, provider, anyio_backend):
    runtime = start(tools=[fastapi_app.lookup])
    hello = {"url": "/chats/c", "json": {"text": "Where is A1?"}}
    async with listening(fastapi_app.build(runtime), anyio_backend) as client:
        assert (await client.post(**hello)).status_code == 401
        for token, result in (("bob-token", "no such order"), ("alice-token", "shipped")):
            client.headers.update(bearer(token))
            provider.script(calls(("lookup", {"order_id": "A1"})), "Here it is.")
            assert (await client.post(**hello)).text == "Here it is."
            assert provider.last.messages[-1]["content"] == result
        provider.hold()
        async with client.stream("POST", **hello):
            pass
        assert (await client.post(**hello)).text == "ok"  # it would wait for the held turn, had that gone on
        history = await (await runtime.session("c", profile="alice")).history()
        assert history[-3].interrupted
        provider.script(Fail(400))
        assert (await client.post(**hello)).status_code == 503
        assert (await client.post("/chats/c", json={"text": ""})).status_code == 400
