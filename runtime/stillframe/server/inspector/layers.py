"""The route that shows a session's three layers together. The page polls it, so it reads no message."""

from collections.abc import Mapping

from msgspec import Struct

from stillframe_actors.messages import Compare, Sources
from stillframe_actors.values.caching import cache_seconds
from stillframe_actors.values.context import within
from stillframe_actors.values.drift import Drift, describe
from stillframe_actors.values.events import Notice, PendingCall
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.text import digest, estimate_tokens
from stillframe_actors.values.versions import versions

from ...store import inspection
from ..call import Call
from ..operations import Operation
from ..sessions import SESSION, query_number
from .reading import LONGEST_PAGE, read
from .requests import Generation, generations


class Source(Struct):
    name: str
    text: str  # as it is now; if it is unreadable, as the snapshot has it
    version: str | None  # null if it is gone
    frozen_version: str | None  # null if the snapshot lacks it
    unreadable: bool


class Tier(Struct):
    name: str
    text: str
    estimated_tokens: int


class Layers(Struct, kw_only=True):
    """Durable state, model context and provider cache, at one moment."""

    now: float
    title: str
    agent: str | None
    parent: str | None
    running: bool  # a turn of a stored session is at work, in any process
    pending: list[PendingCall]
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
    rewound_messages: int
    protected_messages: int  # compression keeps up to this many of the latest
    revision: str  # while it stays the same, messages are only added
    generations: list[Generation]
    cache_expires: float | None  # expected; null if this prefix has not been sent yet
    requests: int
    receipts: list[Receipt]  # the latest of them


async def get_layers(call: Call) -> Layers:
    """Show disk, model context and provider cache for one session. This claims nothing."""
    found = await read(call, inspection.overview, query_number(call, "limit", 1, LONGEST_PAGE), LONGEST_PAGE)
    standing = await call.system.read(call.profile, call.session.id, lambda store, key: store.standing(key))
    frame, snapshot, requests = found.frame, found.snapshot, found.timeline.requests
    sources = await call.system.assemblers(call.profile).ask(Compare(found.setup, snapshot, exact=True))
    texts, told = sources.texts, await _told(call, found, sources)
    tiers = {"stable": snapshot.stable, "context": snapshot.context, "volatile": snapshot.volatile}
    used = _last_use(found)
    return Layers(
        now=call.system.peers.clock.now(),
        title=found.title,
        agent=found.setup.agent,
        parent=found.parent,
        running=standing.running is not None,
        pending=standing.position.pending,
        sources=[
            Source(
                name,
                texts.get(name, ""),
                digest(texts[name])[:12] if name in texts else None,
                frozen,
                name in sources.unreadable,
            )
            for name, frozen in (dict.fromkeys((*texts, *sources.unreadable)) | snapshot.versions).items()
        ],
        drift=await call.system.source_cache.workers.run(describe, snapshot.sources, texts, told),
        notices=[call.shown(notice) for notice in sources.notices],
        model=snapshot.model.name,
        snapshot=snapshot.digest,
        tiers=[Tier(name, text, estimate_tokens(text)) for name, text in tiers.items()],
        tools=[tool.name for tool in snapshot.tools],
        summary=next((item.text for item in frame.lead if item.kind == "summary"), None),
        messages=found.kept - found.archived,
        archived_messages=found.archived,
        rewound_messages=found.end - found.kept,
        protected_messages=sources.settings.compression.protect_last_n,
        revision=found.revision,
        generations=generations(found.timeline.frames),
        cache_expires=None if used is None else used + cache_seconds(snapshot.model),
        requests=requests.total,
        receipts=[call.shown(request.receipt) for request in requests.items],
    )


def _last_use(found: inspection.Overview) -> float | None:
    """When the current prefix was last sent, by a turn or by a keep-alive ping."""
    last, since = found.head.last, found.frame.prefix_since
    if last is None or last.generation < since:
        return None
    receipts = (request.receipt for request in found.timeline.requests.items)
    return max(
        [last.at, *(r.at for r in receipts if r.purpose == "keep_alive" and r.generation >= since and not r.error)]
    )


async def _told(call: Call, found: inspection.Overview, sources: Sources) -> Mapping[str, str]:
    """The stale sources that the model knows as they are now, with their texts.

    The latest request that is still part of the context records that. Only without one, as in a new fork, are the
    drift notes looked for among the messages.
    """
    frame, texts = found.frame, sources.texts
    if found.snapshot.sources == texts or found.end <= frame.inherited:
        return {}
    for request in reversed(found.timeline.requests.items):
        receipt, sent = request.receipt, request.sent
        latest = (sent.end or 0) - 1
        if receipt.purpose != "turn" or receipt.error or latest < frame.inherited or within(frame.rewound, latest):
            continue
        if receipt.told and sent.stale is None:  # format 1 did not record the versions
            break
        now, then = versions(receipt.told, texts), sent.stale or {}
        return {name: texts.get(name, "") for name in receipt.told if then.get(name) == now[name]}
    if sources.settings.context.on_drift != "notify":
        return {}
    resumed = await call.system.read(call.profile, call.session.id, lambda store, key: store.peek(key))
    return resumed.context().told


OPERATIONS = (Operation("GET", f"{SESSION}/layers", get_layers, query=("profile", "limit")),)
