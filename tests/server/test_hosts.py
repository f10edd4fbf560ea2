"""Inside someone else's FastAPI app."""

from contextlib import asynccontextmanager

from fastapi import FastAPI

from stillframe.server import create_app

from .support import OWNER, events, listening, ok, problem, said, streaming, turn, until_figure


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
