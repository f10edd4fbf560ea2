"""The routes that list a session's requests, and open one to what the model was sent."""

from collections.abc import Iterable

from msgspec import Raw, Struct

from stillframe_actors.ports.store import LoggedRequest
from stillframe_actors.provider.dialects import encode
from stillframe_actors.values.context import Frame
from stillframe_actors.values.receipts import Receipt

from ...store import inspection
from ..call import Call
from ..operations import Operation
from ..problems import Problem
from ..sessions import PAGED, SESSION
from .parts import Part, Parting, compare, parts_of
from .reading import absent, page, path_number, read


class Generation(Struct):
    generation: int
    at: float
    trigger: str
    changed: tuple[str, ...]


class Listed(Struct):
    number: int  # from 1, as `stillframe sessions explain` counts
    receipt: Receipt
    reply: int | None  # the number of the message that answered it


class RequestPage(Struct):
    requests: list[Listed]
    generations: list[Generation]  # the rebuilds that came before and between them
    total: int


class OpenedRequest(Struct):
    number: int
    receipt: Receipt
    parts: list[Part]  # none for a probe, whose prompt is not kept
    previous: int | None = None  # the request that it was expected to extend
    shared: int = 0  # how many of the parts are the same in both
    parting: Parting | None = None


async def list_requests(call: Call) -> RequestPage:
    """List a page of the session's requests, the latest by default, with the rebuilds between them."""
    found = await read(call, inspection.timeline, *page(call))
    listed = [
        Listed(number, call.shown(each.receipt), _reply(each))
        for number, each in enumerate(found.requests.items, found.first + 1)
    ]
    return RequestPage(listed, generations(found.frames[1:]), found.requests.total)


async def get_request(call: Call) -> OpenedRequest:
    """Read what a request carried, without the data of attachments, and where it parted from the one before."""
    this, *earlier = await _carried(call, with_previous=True)
    number, receipt, owner = this.index + 1, call.shown(this.request.receipt), call.grant.owner

    def opened() -> OpenedRequest:
        if receipt.purpose == "probe":
            return OpenedRequest(number, receipt, [])
        parts = parts_of(this.prompt, owner)
        for previous in earlier:
            shared, parting = compare(parts_of(previous.prompt, owner), parts)
            return OpenedRequest(number, receipt, parts, previous.index + 1, shared, parting)
        return OpenedRequest(number, receipt, parts)

    return await call.system.source_cache.workers.run(opened)


async def get_request_body(call: Call) -> Raw:
    """Read a request's body, exactly as it was sent."""
    [this] = await _carried(call, with_previous=False)
    if this.request.receipt.purpose == "probe":
        raise Problem(404, "not_found", "that was a probe for what the provider refuses, and its body is not kept")
    return Raw(await call.system.source_cache.workers.run(encode, this.prompt))


def generations(frames: Iterable[Frame]) -> list[Generation]:
    return [Generation(each.generation, each.at, each.trigger, each.changed) for each in frames]


def _reply(request: LoggedRequest) -> int | None:
    return request.sent.end if request.receipt.purpose == "turn" and not request.receipt.error else None


async def _carried(call: Call, with_previous: bool) -> list[inspection.Carried]:
    number = path_number(call, "number")
    if not (found := await read(call, inspection.carried, number - 1, with_previous)):
        raise absent(f"request {number}; they are counted from 1")
    return found


OPERATIONS = (
    Operation("GET", f"{SESSION}/requests", list_requests, query=PAGED),
    Operation("GET", f"{SESSION}/requests/{{number}}", get_request),
    Operation("GET", f"{SESSION}/requests/{{number}}/body", get_request_body, owner_only=True),
)
