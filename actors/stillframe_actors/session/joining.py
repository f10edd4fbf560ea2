"""How a turn with a ticket finds out whether to run, and waits if another process is running it.

A retry, a repeated decision and a correction all have a ticket, under which the reply is stored. None of them claims
the session from a living process that is at the turn in question: they read until the reply is there, or until that
process has stopped showing that it is alive.
"""

import anyio

from ..messages import Decision, Send
from ..ports.store import SHOW_PATIENCE_SECONDS, Correction, Lease, Standing, TurnRecord
from ..values.errors import NotTheClientsError, TurnConflictError, UsageError
from ..values.events import Reply
from ..values.position import Ticket, answered_ticket
from ..values.text import digest
from ..values.transcript import UserMessage
from .output import stored_reply
from .ownership import Ownership
from .state import State

FIRST_POLL_SECONDS = 0.02
POLL_SECONDS = 0.2


def label_of(ticket: Ticket) -> str:
    """What a turn with this ticket shows to other processes while it runs."""
    return digest(ticket.id)


async def reply_or_own(ownership: Ownership, send: Send, ticket: Ticket) -> Reply | tuple[State, TurnRecord | None]:
    """The stored reply, or else the session, shown as running this turn, and the record of an attempt that failed."""
    label, offered_to, pause = label_of(ticket), None, FIRST_POLL_SECONDS
    queued_under: Lease | None = None
    may_join = send.steer or isinstance(send.input, Decision)
    if not (known := ownership.mailbox.state) or not known.lease.durable:
        await ownership.profile.look()
    while True:
        standing = await ownership.standing(ticket.id)
        if queued_under and not await ownership.store(queued_under).intact(queued_under):
            raise ownership.superseded()  # the correction may hold what was erased, so it is not sent as a turn
        if record := standing.record:
            _check_record(send, ticket, standing, record)
            if not standing.unfinished:
                return stored_reply(record, ownership.peers, send.output)
        elif isinstance(send.input, Decision):
            await _check_decision(ownership, send.input, standing)

        state, store = ownership.mailbox.state, ownership.store(standing.lease)
        if state and state.lease == standing.lease:
            if await store.show_running(state.lease, label).wait():
                return state, record
        elif standing.running is None and may_join:  # a turn may have begun there, and not show yet
            may_join = False
            await anyio.sleep(SHOW_PATIENCE_SECONDS)
        elif standing.running is None:
            await ownership.claim(label, unless_running=True)  # it may close a turn, so the record is read again
        elif not (record or send.steer or isinstance(send.input, Decision) or standing.running == label):
            await ownership.claim(label)  # a new message takes the session from any other turn
        else:
            if send.steer and not record and offered_to != standing.running:
                assert isinstance(send.input, UserMessage)
                correction = Correction(standing.running, ticket, send.input)
                if await store.correct(standing.lease, correction, ownership.peers.limits.queued_turns):
                    offered_to, queued_under = standing.running, standing.lease
            await anyio.sleep(pause)
            pause = min(pause * 1.5, POLL_SECONDS)


def _check_record(send: Send, ticket: Ticket, standing: Standing, record: TurnRecord) -> None:
    what = f"call {send.input.call_id!r}" if isinstance(send.input, Decision) else f"turn_id {ticket.id!r}"
    if record.digest != ticket.digest:
        raise TurnConflictError(f"{what} was already used for another message")
    if standing.rewound:
        raise TurnConflictError(f"{what} belongs to a turn that was rewound")


async def _check_decision(ownership: Ownership, decision: Decision, standing: Standing) -> None:
    """Refuse a decision that does not fit a waiting call, before anything is claimed or changed."""
    call_id = decision.call_id
    needs = next((call.needs for call in standing.position.pending if call.call_id == call_id), None)
    if needs is None and (await ownership.standing(answered_ticket(call_id).id)).record:
        raise TurnConflictError(f"call {call_id!r} was already answered differently, or its turn was rewound")
    if needs is None:
        raise UsageError(
            f"no call {call_id!r} is waiting in session {ownership.key.id!r}; pending() lists those that do"
        )
    if decision.by_client and not any(call.client and call.awaits(call_id) for call in standing.position.calls):
        raise NotTheClientsError(
            f"call {call_id!r} is not to one of the client's own tools, so it needs the owner's key"
        )
    if needs == "approval" and decision.result is not None:
        raise UsageError(f"call {call_id!r} waits for an approval, so give allow=True or allow=False, not a result")
    if needs == "result" and decision.allow and decision.result is None:
        raise UsageError(f"call {call_id!r} waits for its result, so give result=..., or allow=False to refuse it")
