"""A runtime on the real model, whose replies are kept on disk so that no request is computed twice."""

import hashlib
import tempfile
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from stillframe import Runtime
from stillframe.testing import ManualClock
from stillframe_actors.ports.transport import WireResponse
from stillframe_actors.provider.http import HttpTransport

from .. import homes
from ..workload import require


class Replies:
    """A transport that asks the server only for a request that it has no reply to in `folder`."""

    def __init__(self, url, folder):
        self.url, self._folder = url, folder
        folder.mkdir(parents=True, exist_ok=True)

    @asynccontextmanager
    async def post(self, request):
        file = self._folder / hashlib.sha256(request.body).hexdigest()
        if not file.exists():
            async with aclosing(HttpTransport(self.url)) as server, server.post(request) as response:
                body = b"".join([chunk async for chunk in response.body])
            require(response.status == 200, f"llama.cpp answered {response.status}: {body[:300]!r}")
            (unfinished := file.with_suffix(".part")).write_bytes(body)
            unfinished.rename(file)

        async def chunks():
            yield file.read_bytes()

        yield WireResponse(200, {"content-type": "text/event-stream"}, chunks())


@asynccontextmanager
async def running(transport, max_tokens, config, **options):
    """Give a runtime at temperature 0, and its new home. Its clock stands still, since the prompt holds the date."""
    model = homes.model_config(transport.url) | {"temperature": 0, "max_tokens": max_tokens}
    with tempfile.TemporaryDirectory() as home:
        async with Runtime(
            home, config={"model": model, **config}, model=transport, clock=ManualClock(), **options
        ) as runtime:
            yield runtime, Path(home)


def saved_text(home):
    return "\n".join(file.read_text() for file in sorted(home.glob("memories/*.md"))).strip()
