from contextlib import asynccontextmanager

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
    async def serve(config=None, tools=(), hooks=(), **options):
        runtime = start(config, tools=tools, hooks=hooks)
        app = create_app(runtime, api_key=OWNER, profile_keys={"alice": ALICE, "bob": [BOB]}, **options)
        async with listening(app, anyio_backend) as client:
            client.runtime = runtime
            yield client

    return serve
