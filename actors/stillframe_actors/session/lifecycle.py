"""Creating, opening, checking and erasing a session. These run in the session's child tasks."""

from functools import partial

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from ..messages import Assemble, Compare, Open, Refresh, Sources
from ..ports.store import Change, Dump, Head, Lease, SessionKey, Setup
from ..ports.tools import ClientTool
from ..values import drift
from ..values.context import Frame
from ..values.errors import OverloadedError, TurnConflictError, UsageError
from ..values.files import check_readable
from ..values.transcript import StoredMessage, UserMessage, as_history, title_of
from .ownership import Ownership
from .reports import Created, Exclusive, Lost
from .state import State

_CALLS_PENDING = "a session cannot be handed to another agent while calls are pending; resolve() them"
_AGENT_GONE = "This call was not run: the agent that made it no longer exists."


async def open_session(ownership: Ownership, message: Open) -> None:
    """Create the session or find it, and store what the caller gave if that differs from what is stored."""
    stored = await _stored_setup(ownership)
    if not stored or stored.agent != message.setup.agent:
        await _check_agent(ownership, message.setup.agent)
    if stored is None and message.create:
        if await _create(ownership, message):
            return
        stored = await _stored_setup(ownership)  # someone else made it meanwhile
    if stored is None:
        raise ownership.not_found()
    if message.history:
        await _check_begins_with(ownership, message.history)
    if (setup := _with_given(stored, message.setup)) == stored:
        return
    if message.from_own_turn:
        raise UsageError("a tool or hook cannot change its own session's cwd, instructions or agent during the turn")
    await ownership.mailbox.tell(Exclusive(partial(_change_setup, ownership, message.setup))).wait()
    if setup.agent != stored.agent:  # if this is cut short, the next request forces it
        await ownership.peers.compressor.ask(Refresh(ownership.profile, ownership.key.id, "handoff"))


def _with_given(stored: Setup, given: Setup) -> Setup:
    """Lay what the caller gave over a stored setup. None keeps a value, and an empty agent or tuple clears it."""
    return replace(
        stored,
        cwd=stored.cwd if given.cwd is None else given.cwd,
        instructions=stored.instructions if given.instructions is None else given.instructions,
        agent=stored.agent if given.agent is None else given.agent or None,
        tools=stored.tools if given.tools is None else given.tools or None,
    )


async def _check_agent(ownership: Ownership, name: str | None) -> None:
    if name and name not in (settings := await ownership.profile.settings()).loaded.agents:
        raise UsageError(settings.no_such_agent(name))


def _check_client_tools(setup: Setup, sources: Sources) -> None:
    for spec in setup.tools or ():
        if (tool := sources.tools.by_name.get(spec.name)) and not isinstance(tool, ClientTool):
            raise UsageError(f"the server has a tool named {spec.name!r}; give the client's another name")


async def _check_begins_with(ownership: Ownership, history: tuple[StoredMessage, ...]) -> None:
    """Let an import be repeated, and refuse one that would be lost."""
    given = list(as_history(history))
    page = await ownership.peers.stores.read(lambda store: store.history(ownership.key, 0, len(given)))
    if not page or page.items != given:
        raise UsageError(f"session {ownership.key.id!r} exists and does not begin with this history; use a new ID")


async def _stored_setup(ownership: Ownership) -> Setup | None:
    if state := await ownership.still_owned():
        return state.setup
    await ownership.profile.look()
    return await ownership.peers.stores.read(lambda store: store.setup(ownership.key))


async def _change_setup(ownership: Ownership, given: Setup) -> None:
    settings = await ownership.profile.settings()
    state = await ownership.own(settings.persist)
    setup = _with_given(state.setup, given)
    if setup.agent != state.setup.agent and state.position.waiting:
        if state.setup.agent is None or state.setup.agent in settings.loaded.agents:
            raise TurnConflictError(_CALLS_PENDING)
        state = await ownership.refuse_waiting(state, _AGENT_GONE)  # without their agent, resolve() cannot end them
    if (setup.agent, setup.tools) != (state.setup.agent, state.setup.tools):
        sources = await ownership.peers.assembler(ownership.profile).ask(Compare(setup, state.context.snapshot))
        _check_client_tools(setup, sources)
    await ownership.commit(state, Change(head=state.head, setup=setup))


async def _create(ownership: Ownership, message: Open) -> bool:
    peers, setup, history = ownership.peers, _with_given(message.setup, message.setup), message.history
    epoch = ownership.profile.epoch
    snapshot, sources = await peers.assembler(ownership.profile).ask(Assemble(setup, look=False))
    _check_client_tools(setup, sources)
    for said in history:
        if isinstance(said, UserMessage):
            check_readable(said, snapshot.model)
    now = peers.clock.now()
    frames, snapshots = [Frame(0, snapshot.digest, now, "start")], {snapshot.digest: snapshot}
    dump = Dump(now, now, setup, Head().then(history), frames, snapshots, list(history), title=title_of(history))
    if origin := message.origin:
        dump = replace(dump, created=origin.created, updated=origin.updated, title=origin.title or dump.title)
    durable = sources.settings.persist and not setup.transient if message.durable is None else message.durable
    lease = await store_new(ownership, ownership.key, replace(dump, parent=setup.root), durable, epoch)
    if lease:
        ownership.mailbox.tell(Created(State(lease, lease, setup, dump.head, dump.position, dump.context())))
    return lease is not None


async def store_new(ownership: Ownership, key: SessionKey, dump: Dump, durable: bool, epoch: int) -> Lease | None:
    """Add a session of this profile to one of the stores. None if its ID is taken there.

    `epoch` is the profile's from before its content was read. If that has risen, it may hold what was erased.
    """
    await anyio.lowlevel.checkpoint_if_cancelled()
    with anyio.CancelScope(shield=True):  # or it could land after the profile's deletion had stopped this actor
        if durable:
            await ownership.profile.create()
        store = ownership.peers.stores.choose(durable)
        if (lease := await store.create(key, dump)) and await ownership.profile.look() != epoch:
            await store.erase(key.profile, key.id)
            raise OverloadedError("another runtime was erasing from this profile, so no session was made; try again")
    return lease


async def check_drift(ownership: Ownership) -> list[drift.Drift]:
    await ownership.profile.look()
    stored = await ownership.peers.stores.read(lambda store: store.peek(ownership.key))
    if stored is None:
        raise ownership.not_found()
    compare = Compare(stored.setup, stored.snapshot, exact=True, look=False)
    sources = await ownership.peers.assembler(ownership.profile).ask(compare)
    describe = partial(drift.describe, stored.snapshot.sources, sources.texts, stored.context().told)
    return await ownership.peers.differs.run_for(ownership.profile.key, describe)


async def erase(ownership: Ownership) -> None:
    if state := ownership.mailbox.state:
        ownership.mailbox.tell(Lost(state.lease))
    with anyio.CancelScope(shield=True):
        for store in ownership.peers.stores.all:
            await store.erase(ownership.key.profile, ownership.key.id)
