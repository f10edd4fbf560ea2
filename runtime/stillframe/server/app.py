"""Putting the app together."""

import os
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from urllib.parse import quote

from opentelemetry.trace import TracerProvider
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from stillframe_actors.values.errors import ClosedError, UsageError

from .. import arguments
from ..runtime import Runtime
from . import compatible, conversation, inspector, openapi, profiles, sessions, usage
from .call import Call
from .compatible.asking import IGNORED
from .host import MAX_BODY_BYTES, MAX_PROFILE_REQUESTS, MAX_REQUESTS, Host
from .keys import Authenticate, Keys, ProfileKeys
from .operations import Endpoint, Operation
from .problems import Problem, explain
from .spans import Spans


def create_app(
    runtime: Runtime,
    *,
    api_key: str | None = None,
    profile_keys: ProfileKeys | os.PathLike[str] | str | None = None,
    authenticate: Authenticate | None = None,
    cors_origins: Iterable[str] = (),
    max_requests: int = MAX_REQUESTS,
    max_profile_requests: int = MAX_PROFILE_REQUESTS,
    max_body_bytes: int = MAX_BODY_BYTES,
    tracer_provider: TracerProvider | None = None,
) -> Starlette:
    """Make an ASGI app that serves `runtime`, on asyncio or trio.

    Its lifespan enters the runtime unless that is running already. A host that mounts the app enters it itself.

    Args:
        api_key: The owner's key; by default $STILLFRAME_API_KEY. With no key of any kind, one is made and printed.
        profile_keys: For each profile, the key or keys that reach it and no other. Or the path of a YAML file of
            them, which is read again when it changes.
        authenticate: A function, sync or async, for a bearer token that is none of those keys. It returns the token's
            profile, or a pair of that and the `deps` for its turns, or None to refuse it.
        cors_origins: The origins, such as `https://app.example.com`, whose pages may call the API.
        max_requests: How many requests may be open at once. More get 503.
        max_profile_requests: How many of them the keys of one profile may hold. More get 429.
        max_body_bytes: A larger body gets 413.
        tracer_provider: Where spans go; by default OpenTelemetry's global provider.
    """
    if min(max_requests, max_profile_requests, max_body_bytes) < 1:
        raise UsageError("max_requests, max_profile_requests and max_body_bytes must each be at least 1")
    if authenticate is not None and not callable(authenticate):
        raise UsageError(f"authenticate must be a function of a token, not {type(authenticate).__name__}")
    cors, keys = _cors(cors_origins), Keys(api_key, profile_keys or {}, authenticate)
    host = Host(runtime, keys, Spans(tracer_provider), max_requests, max_profile_requests, max_body_bytes)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            try:
                host.system()
            except ClosedError:
                await stack.enter_async_context(runtime)
                host.system()
            yield

    async def health(request: Request) -> Response:
        try:
            host.system()
        except ClosedError as error:
            return explain(error, owner=False).response()
        return JSONResponse({"status": "ok"})

    routes = [Route(each.path, Endpoint(host, each), methods=[each.method]) for each in OPERATIONS]
    app = Starlette(
        routes=[*routes, Route("/health", health), *inspector.static_routes()],
        middleware=[*cors, Middleware(_RouteByRawPath)],
        exception_handlers={HTTPException: _no_route},
        lifespan=lifespan,
    )
    app.router.redirect_slashes = False
    return app


def _cors(origins: Iterable[str]) -> list[Middleware]:
    """Check the origins, and make the middleware for them.

    Browsers compare an origin exactly, so one that is spelt in another way would silently never match.
    """
    allowed = arguments.items(origins, "cors_origins")
    for origin in allowed:
        if not isinstance(origin, str) or not re.fullmatch(r"[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+", origin):
            raise UsageError(f"an origin is in lower case with no path, as https://app.example.com is; got {origin!r}")
    exposed = ["Retry-After", IGNORED]
    policy = Middleware(CORSMiddleware, allowed, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed)
    return [policy] if allowed else []


class _RouteByRawPath:
    """Routes on the encoded path, since an ID can hold a slash. `Call` decodes each part."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not (scope["path"].isascii() and b"%" not in (scope.get("raw_path") or b"%")):
            raw = (scope.get("raw_path") or quote(scope["path"]).encode()).decode("latin-1").partition("?")[0]
            root = scope.get("root_path", "")
            if root and scope["path"].startswith(f"{root}/"):
                raw = f"{root}/{raw.split('/', root.count('/') + 1)[-1]}"
            scope = {**scope, "path": raw}
        await self._app(scope, receive, send)


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = Problem(error.status_code, "no_route", "no such route or method; /openapi.json lists them").response()
    response.headers.update(error.headers or {})
    return response


async def get_metrics(call: Call) -> Response:
    """Read the figures for Prometheus."""
    text = call.host.metrics.render(call.system, call.host.open_requests)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def get_description(call: Call) -> dict[str, Any]:
    """Read this description."""
    return openapi.describe(OPERATIONS, call.request.scope.get("root_path", ""))


OPERATIONS = (
    *compatible.OPERATIONS,
    *conversation.OPERATIONS,
    *sessions.OPERATIONS,
    *inspector.OPERATIONS,
    *profiles.OPERATIONS,
    *usage.OPERATIONS,
    Operation("GET", "/metrics", get_metrics, owner_only=True, limited=False, query=()),
    Operation("GET", "/openapi.json", get_description, query=()),
)
