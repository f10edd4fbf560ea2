"""One request with a valid key. Handlers reach a profile only through here, which is what keeps profiles apart."""

from contextlib import AsyncExitStack
from typing import TypeVar
from urllib.parse import parse_qsl, unquote_to_bytes

import anyio
import msgspec
from starlette.requests import Request

from .. import arguments
from ..session import Session
from .host import Host
from .keys import Grant
from .problems import Problem, invalid
from .redaction import withhold

T = TypeVar("T")

BODY_SECONDS = 60.0
ELSEWHERE = "-"  # in a path, it stands for the query parameter of the same name, if there is one


class Call:
    def __init__(self, host: Host, request: Request, grant: Grant, parameters: tuple[str, ...]) -> None:
        self.host, self.request, self.grant = host, request, grant
        self.runtime, self.system = host.runtime, host.system()
        self.cleanup = AsyncExitStack()  # closed when the answer has ended
        raw = request.scope["query_string"]
        try:
            self.query = dict(parse_qsl(raw.decode(), keep_blank_values=True, errors="strict")) if raw else {}
        except UnicodeError:
            raise invalid("the query must be percent-encoded UTF-8") from None
        for name in self.query:  # a misspelt `profile` would otherwise reach the root
            if name not in parameters and request.path_params.get(name) != ELSEWHERE:
                raise invalid(f"this route has no query parameter {name[:100]!r}")
        asked = self.query.get("profile")
        if asked is not None and not grant.owner and asked != grant.profile:
            raise Problem(403, "forbidden", "this key is bound to another profile")
        self.profile = self.system.profiles[grant.profile if asked is None else arguments.identifier(asked, "profile")]

    @property
    def session(self) -> Session:
        return Session(self.system, self.profile, self.segment("session_id"))

    def segment(self, name: str) -> str:
        """Read a part of the path. Clients resolve "." and ".." even when encoded, so the query can give it instead."""
        if name in self.query and self.request.path_params[name] == ELSEWHERE:
            return arguments.identifier(self.query[name], name)
        return _identifier(unquote_to_bytes(self.request.path_params[name].encode("latin-1")), name)

    def header(self, name: str) -> str | None:
        value = self.request.headers.get(name)
        return None if value is None else _identifier(value.encode("latin-1"), name)

    async def agents(self) -> list[str]:
        """The agents that this key may name."""
        roles = (each.loaded.role for each in (await self.profile.settings()).loaded.agents.values())
        return [role.name for role in roles if role and (role.public or self.grant.owner)]

    async def agent(self, name: str | None) -> str | None:
        """Check the `agent` of a native route. The owner's mistakes are named by the session."""
        if name and not self.grant.owner and name not in await self.agents():
            raise Problem(403, "forbidden", f"there is no public agent {name[:100]!r}", param="agent")
        return name

    def shown(self, value: T) -> T:
        return value if self.grant.owner else withhold(value)

    async def body(self, kind: type[T]) -> T:
        limit, data = self.host.max_body_bytes, bytearray()
        declared = self.request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise _too_large(limit)
        with anyio.move_on_after(BODY_SECONDS) as wait:
            async for chunk in self.request.stream():
                data += chunk
                if len(data) > limit:
                    raise _too_large(limit)
        if wait.cancelled_caught:
            raise Problem(408, "timeout", f"the body did not arrive within {BODY_SECONDS:g} s")
        try:
            return msgspec.json.decode(data or b"{}", type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise invalid(f"the body is invalid: {error}") from None


def _identifier(raw: bytes, name: str) -> str:
    return arguments.identifier(raw.decode(errors="surrogateescape"), name)


def _too_large(limit: int) -> Problem:
    return Problem(413, "body_too_large", f"the body is limited to {limit:,} bytes")
