"""Holding a turn's answer to the output that its message asked for. No I/O.

The store keeps the answer's text and what was asked, never the value. So a retry, or a watcher in another process,
reads the value from the same text, and gets the same error if it does not fit.
"""

from msgspec.structs import replace

from ..peers import Peers
from ..ports.store import TurnRecord
from ..values.errors import OutputError
from ..values.events import Reply
from ..values.exchange import Completion
from ..values.output import CAUSE_CHARS, Output

_CUT_OFF = "It was cut off at the output limit, so it must be shorter"


def misfit(output: Output, completion: Completion) -> str | None:
    """Why the model should answer again, if it should. Asking again does not mend a refusal."""
    if completion.stop != "finished":
        return _CUT_OFF if completion.stop == "length" else None
    try:
        output.read(completion.message.text)
    except ValueError as error:
        return str(error) or "It does not fit the schema"
    return None


def with_output(reply: Reply, output: Output | None) -> Reply:
    """Give a reply its value, or raise OutputError. A turn that is paused or was interrupted has no answer to read."""
    if output is None or reply.stop_reason in ("paused", "interrupted"):
        return reply
    if reply.stop_reason != "finished":
        raise OutputError(f"the turn ended without its output (stop_reason: {reply.stop_reason})", reply.text)
    try:
        return replace(reply, output=output.read(reply.text))
    except ValueError as error:
        raise OutputError(f"the reply does not fit the output: {str(error)[:CAUSE_CHARS]}", reply.text) from None


def stored_reply(record: TurnRecord, peers: Peers, given: Output | None = None) -> Reply:
    """The reply of a turn that was taken before. `given` is the caller's own output, if it has one."""
    return with_output(record.reply, (given or peers.outputs(record.output)) if record.output else None)
