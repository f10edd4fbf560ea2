"""Opening the transport for an endpoint. For `simulator` and `local`, that starts the server too."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager
from typing import TYPE_CHECKING

from stillframe_actors.kernel import Workers
from stillframe_actors.ports.clock import Clock
from stillframe_actors.ports.transport import Endpoint, Transport

from .local import LocalModel

if TYPE_CHECKING:
    from stillframe_actors.provider.http import HttpTransport


@asynccontextmanager
async def connect(endpoint: Endpoint, workers: Workers, clock: Clock) -> AsyncIterator[Transport]:
    async def open_http(url: str) -> "HttpTransport":
        return await workers.run(_http_transport, url)

    base_url = endpoint.base_url
    async with AsyncExitStack() as stack:
        if not base_url and endpoint.provider == "local":
            local = LocalModel(endpoint.model, endpoint.context_length, workers, open_http)
            stack.push_async_callback(local.aclose)
            await local.start()
            yield local
            return
        if not base_url and endpoint.provider == "simulator":
            base_url = await stack.enter_async_context(await workers.run(_simulator, clock)) + "/v1"
        yield await stack.enter_async_context(aclosing(await open_http(base_url)))


def _simulator(clock: Clock) -> AbstractAsyncContextManager[str]:
    from ..simulator import Simulator, serve  # imported on use, and so in a thread

    return serve(Simulator(clock=clock))


def _http_transport(base_url: str) -> "HttpTransport":
    from stillframe_actors.provider.http import HttpTransport  # slow to import, so not on the event loop

    return HttpTransport(base_url)
