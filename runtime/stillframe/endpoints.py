"""Opening the transport for an endpoint. For `simulator` and `local`, that starts the server too."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from stillframe_actors.clock import Clock
from stillframe_actors.kernel import Workers
from stillframe_actors.transport import Endpoint, Transport

if TYPE_CHECKING:
    from stillframe_actors.provider.http import HttpTransport


@asynccontextmanager
async def connect(endpoint: Endpoint, workers: Workers, clock: Clock) -> AsyncIterator[Transport]:
    async with AsyncExitStack() as stack:
        base_url = endpoint.base_url
        if not base_url and endpoint.provider == "simulator":
            base_url = await stack.enter_async_context(await workers.run(_simulator, clock)) + "/v1"
        transport = await workers.run(_http_transport, base_url)
        stack.push_async_callback(transport.aclose)
        yield transport


def _simulator(clock: Clock) -> AbstractAsyncContextManager[str]:
    from .simulator import Simulator  # imported on use, and so in a thread
    from .simulator.server import serve

    return serve(Simulator(clock=clock))


def _http_transport(base_url: str) -> "HttpTransport":
    from stillframe_actors.provider.http import HttpTransport  # slow to import, so not on the event loop

    return HttpTransport(base_url)
