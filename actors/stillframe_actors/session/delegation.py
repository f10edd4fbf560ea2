"""Calls to delegates. Each runs a child session, which is an ordinary session that only its parent can reach.

A child that pauses makes the parent's call wait, with the child's waiting calls inside it. So the parent's stored
position alone says what is pending at any depth, and a decision goes down the same way as the task did.
"""

import secrets
from collections.abc import Callable
from functools import partial

import anyio
import msgspec
from msgspec.structs import replace

from ..feed import Feed
from ..messages import Decision, Open, Parent, Send
from ..ports.store import Setup
from ..ports.tools import ToolOutput
from ..reentry import check_reentry
from ..values.errors import StillframeError, ToolError
from ..values.events import Emit, Event, Notice, Reply, RequestFinished, ToolFinished, ToolStarted
from ..values.position import OpenCall, decision_ticket
from ..values.receipts import Receipt
from ..values.text import clean
from ..values.transcript import UserMessage
from .ownership import Ownership
from .state import State

MAX_DEPTH = 3
PARALLEL_CHILDREN = 16  # of one message; the others wait for their turn

_UNFINISHED = "The agent stopped before it had finished. What its tools did so far stays done."


class _Arguments(msgspec.Struct):
    task: str


class Delegation:
    """Runs the calls to delegates of one message. `count` takes each receipt of a child, for the turn's reply."""

    def __init__(
        self, ownership: Ownership, state: State, send: Send, emit: Emit, count: Callable[[Receipt], None]
    ) -> None:
        self._ownership, self._state, self._send, self._emit, self._count = ownership, state, send, emit, count
        self._slots = anyio.Semaphore(PARALLEL_CHILDREN)

    async def run(self, call: OpenCall) -> ToolOutput | OpenCall:
        """Start the call's child, or bring it this turn's decision. Returns its answer, or the call as it now waits."""
        name, child = call.call.name, call.child or f"delegate-{secrets.token_hex(16)}"
        given = self._decision(child) if call.child else self._task(call)
        try:
            async with self._slots:
                reply = await self._ask(name, child, given)
        except StillframeError as error:  # its text is for the host, since it may name files and servers
            self._emit(Notice(f"tool:{name}", f"the delegate {name!r} failed: {error}"))
            return ToolOutput(_UNFINISHED, is_error=True)
        if reply.pending:
            inner = tuple(replace(each, call_id=_prefix(child) + each.call_id) for each in reply.pending)
            return replace(call, needs=inner[0].needs, child=child, inner=inner)
        if reply.stop_reason in ("interrupted", "max_iterations"):
            return ToolOutput(_UNFINISHED, is_error=True)
        return ToolOutput(reply.text or "The agent gave no answer.", is_error=reply.stop_reason == "refusal")

    def _task(self, call: OpenCall) -> UserMessage:
        """Read the call's task. Depth is checked only here, so that an agent has one prefix at every depth."""
        if self._state.setup.depth >= MAX_DEPTH:
            raise ToolError(f"Tasks can be handed on only {MAX_DEPTH} times. Do this one yourself.")
        try:
            task = msgspec.json.decode(call.call.arguments.strip() or "{}", type=_Arguments).task
        except (msgspec.DecodeError, RecursionError) as error:
            raise ToolError(f"Invalid arguments: {error}. The call was not run.") from None
        if not task.strip():
            raise ToolError("Invalid arguments: the task is empty. The call was not run.")
        return UserMessage(clean(task))

    def _decision(self, child: str) -> Decision:
        decision = self._send.input
        assert isinstance(decision, Decision), "only a decision makes a call that waits on its child ready again"
        return replace(decision, call_id=decision.call_id.removeprefix(_prefix(child)))

    async def _ask(self, agent: str, child: str, given: UserMessage | Decision) -> Reply:
        profile, durable = self._ownership.profile, self._state.lease.durable
        session = self._ownership.peers.session((profile, child))
        ticket = decision_ticket(given) if isinstance(given, Decision) else None
        callers, parent = check_reentry(profile, child, "send"), Parent(partial(self._pass_up, child), durable)
        try:
            if ticket is None:
                await session.ask(Open(self._child_setup(agent), create=True, durable=durable))
            return await session.ask(Send(given, self._send.deps, ticket, Feed(), False, callers, parent=parent))
        finally:
            await session.stop()  # it is seldom needed again, and would push a user's session out of RAM

    def _child_setup(self, agent: str) -> Setup:
        own = self._state.setup
        return Setup(own.cwd, None, own.transient, agent, own.host_id(self._ownership.key.id), own.depth + 1)

    def _pass_up(self, child: str, event: Event) -> None:
        """Show a child's work in the parent's turn. Its text is left out, since that is not for the user."""
        match event:
            case RequestFinished(receipt):
                self._count(receipt)
                self._emit(event)
            case ToolStarted() | ToolFinished():
                self._emit(replace(event, call_id=_prefix(child) + event.call_id))
            case Notice():
                self._emit(event)


def _prefix(child: str) -> str:
    """What a child's call IDs start with in its parent. Models reuse IDs, and a child's name is random."""
    return f"{child[-12:]}."
