"""A route that needs a key. Its handler's annotations say what to decode, and feed the OpenAPI description."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .call import Call
from .delivery import Delivery
from .host import Host
from .large_answers import json_answer
from .problems import Problem, explain


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]  # takes a `Call`, and `body` if there is one
    owner_only: bool = False
    limited: bool = True  # False for what must get through an overload
    query: tuple[str, ...] = ("profile",)
    headers: tuple[str, ...] = ()
    body: Any = None  # the JSON request, where the handler decodes it itself
    reply: Any = None  # the JSON answer, where the handler's annotation does not say
    events: Any = None  # the data of each event, if it can stream

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.handler)


class Endpoint:
    """Serves one operation. It is plain ASGI, so that a request holds its place until its stream ends."""

    def __init__(self, host: Host, operation: Operation) -> None:
        self._host, self._operation = host, operation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host, request = self._host, Request(scope, receive)
        grant = None
        try:
            if (grant := await host.keys.grant(request.headers.get("authorization", ""))) is None:
                raise Problem(401, "invalid_api_key", "send a valid key as `Authorization: Bearer KEY`")
            if self._operation.owner_only and not grant.owner:
                raise Problem(403, "forbidden", "this route needs the owner's key")
            async with host.admitted(grant) if self._operation.limited else nullcontext(lambda: None) as pass_on:
                call = Call(host, request, grant, self._operation.query)
                async with call.cleanup:
                    await self._answer(call, send, pass_on)
        except ClientDisconnect:
            pass  # before its body was whole, so nothing has been done
        except Exception as error:
            problem = explain(error, owner=grant is not None and grant.owner)
            host.metrics.errors.labels(problem.detail.code).inc()
            await problem.response()(scope, receive, send)

    async def _answer(self, call: Call, send: Send, pass_on: Callable[[], None]) -> None:
        handler, kind = self._operation.handler, self._operation.hints.get("body")
        answer = await (handler(call, await call.body(kind)) if kind else handler(call))
        if isinstance(answer, Delivery):
            pass_on()
            await answer.run(send)
            return
        if answer is None:
            answer = Response(status_code=204)
        elif not isinstance(answer, Response):
            answer = json_answer(answer)
        await answer(call.request.scope, call.request.receive, send)
