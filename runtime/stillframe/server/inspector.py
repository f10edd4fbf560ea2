"""The inspector: its static files, and the one route that shows a session's three layers together."""

from importlib.resources import files

from msgspec import Struct
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from stillframe_actors.messages import Compare
from stillframe_actors.values.caching import cache_seconds
from stillframe_actors.values.drift import Drift, describe
from stillframe_actors.values.events import Notice
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.text import digest, estimate_tokens

from .call import Call
from .operations import Operation
from .sessions import SESSION

RECEIPTS = 200

_FILES = {
    "/inspector": ("inspector.html", "text/html"),
    "/inspector.css": ("inspector.css", "text/css"),
    "/inspector.js": ("inspector.js", "text/javascript"),
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class Source(Struct):
    name: str
    text: str  # as it is now
    version: str | None  # null if it is gone
    frozen_version: str | None  # null if the snapshot lacks it


class Tier(Struct):
    name: str
    text: str
    estimated_tokens: int


class Generation(Struct):
    generation: int
    at: float
    trigger: str
    changed: tuple[str, ...]


class Layers(Struct, kw_only=True):
    """Durable state, model context and provider cache, at one moment."""

    now: float
    sources: list[Source]
    drift: list[Drift]
    notices: list[Notice]
    model: str
    snapshot: str
    tiers: list[Tier]
    tools: list[str]
    summary: str | None
    messages: int  # those that the model is sent
    archived_messages: int
    generations: list[Generation]
    cache_expires: float | None  # expected; null if this prefix has not been sent yet
    requests: int
    receipts: list[Receipt]  # the latest of them


async def get_layers(call: Call) -> Layers:
    """Show disk, model context and provider cache for one session. This claims nothing."""
    dump = await call.system.dump(call.profile, call.segment("session_id"))
    frame, last = dump.frames[-1], dump.head.last
    snapshot = dump.snapshots[frame.digest]
    told = dump.context().told
    sources = await call.system.assemblers(call.profile).ask(Compare(dump.setup, snapshot, exact=True))
    texts, tiers = (
        sources.texts,
        {"stable": snapshot.stable, "context": snapshot.context, "volatile": snapshot.volatile},
    )
    return Layers(
        now=call.system.peers.clock.now(),
        sources=[
            Source(name, texts.get(name, ""), digest(texts[name])[:12] if name in texts else None, frozen)
            for name, frozen in (dict.fromkeys(texts) | snapshot.versions).items()
        ],
        drift=describe(snapshot.sources, texts, told),
        notices=[call.shown(notice) for notice in sources.notices],
        model=snapshot.model.name,
        snapshot=snapshot.digest,
        tiers=[Tier(name, text, estimate_tokens(text)) for name, text in tiers.items()],
        tools=[tool.name for tool in snapshot.tools],
        summary=next((item.text for item in frame.lead if item.kind == "summary"), None),
        messages=sum(number >= frame.cut for number, _ in dump.kept()),
        archived_messages=sum(number < frame.cut for number, _ in dump.kept()),
        generations=[Generation(each.generation, each.at, each.trigger, each.changed) for each in dump.frames],
        cache_expires=last.at + cache_seconds(snapshot.model)
        if last and last.generation >= frame.prefix_since
        else None,
        requests=len(dump.requests),
        receipts=[call.shown(request.receipt) for request in dump.requests[-RECEIPTS:]],
    )


def static_routes() -> list[Route]:
    """They hold no data, so they need no key."""
    folder = files(__package__) / "static"
    pages = {path: Response((folder / name).read_bytes(), 200, _HEADERS, kind) for path, (name, kind) in _FILES.items()}
    return [Route(path, page, methods=["GET"]) for path, page in {"/": RedirectResponse("inspector"), **pages}.items()]


OPERATIONS = (Operation("GET", f"{SESSION}/layers", get_layers),)
