from contextlib import asynccontextmanager

import openai
import pytest

from stillframe.server import create_app

from .support import ALICE, BOB, OWNER, listening


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def serve(start, anyio_backend):
    """`async with serve(config, tools=[...], max_requests=1) as client`. The app's lifespan enters the runtime."""

    @asynccontextmanager
    async def serve(config=None, tools=(), hooks=(), agents=None, **options):
        runtime = start(config, tools=tools, hooks=hooks, agents=agents)
        app = create_app(runtime, api_key=OWNER, profile_keys={"alice": ALICE, "bob": [BOB]}, **options)
        async with listening(app, anyio_backend) as client:
            client.runtime = runtime
            yield client

    return serve


@pytest.fixture
def connect(serve):
    """Like `serve`, with the official SDK beside the client."""

    @asynccontextmanager
    async def connect(*arguments, **options):
        async with serve(*arguments, **options) as client:
            url = str(client.base_url.join("v1"))
            sdk = openai.AsyncOpenAI(base_url=url, api_key=OWNER, max_retries=0, _strict_response_validation=True)
            async with sdk:
                sdk.ask = lambda messages=({"role": "user", "content": "Hello"},), model="stillframe", **fields: (
                    sdk.chat.completions.create(model=model, messages=messages, **fields)
                )
                yield sdk, client

    return connect
