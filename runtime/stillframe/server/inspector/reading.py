"""What the inspector's routes share: the way to the store, and the numbers in their URLs."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, cast

from stillframe_actors.ports.store import SessionKey

from ...store.engine import Sql
from ...store.sql import SqlStore
from ..call import Call
from ..problems import Problem, invalid
from ..sessions import FURTHEST, query_number

P = ParamSpec("P")
T = TypeVar("T")

PAGE = 50
LONGEST_PAGE = 200


async def read(
    call: Call, query: Callable[Concatenate[Sql, SessionKey, P], T | None], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Run a query about the call's session, on a thread of the store that has it."""
    return await call.system.read(
        call.profile, call.session.id, lambda store, key: cast(SqlStore, store).query(query, key, *args, **kwargs)
    )


def page(call: Call) -> tuple[int, int]:
    """The offset and limit that were asked for. With no offset, it is the last page."""
    limit = query_number(call, "limit", 1, LONGEST_PAGE) or PAGE
    offset = query_number(call, "offset", -FURTHEST, FURTHEST)
    return -limit if offset is None else offset, limit


def path_number(call: Call, name: str) -> int:
    text = call.segment(name)
    if not text.isdecimal() or int(text) > FURTHEST:
        raise invalid(f"{name} must be a whole number up to {FURTHEST:,}", name)
    return int(text)


def absent(what: str) -> Problem:
    return Problem(404, "not_found", f"the session has no {what}")
