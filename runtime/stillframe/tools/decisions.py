"""Reading the host's answer to a call that waits."""

from stillframe_actors.messages import Decision
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.text import clean

from .results import to_output

OMITTED = object()  # the default of `result`, for which None is a value


def read_decision(call_id: str, allow: bool | None, reason: str, result: object) -> Decision:
    """Check the arguments of `Session.resolve`. A result reaches the model as a tool's return value would."""
    if not isinstance(call_id, str) or not call_id:
        raise UsageError(f"call_id must be the ID of a pending call, not {call_id!r}")
    if (allow is None) == (result is OMITTED) or not isinstance(allow, bool | None):
        raise UsageError("resolve takes either allow=True, allow=False or result=...")
    if not isinstance(reason, str) or (reason and allow is not False):
        raise UsageError("reason must be a string, and goes only with allow=False")
    if allow is not None:
        return Decision(clean(call_id), allow, clean(reason))
    output = to_output(result)
    return Decision(clean(call_id), True, result=clean(output.text), images=output.images)
