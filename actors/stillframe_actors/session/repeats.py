"""Noticing a model that keeps making a call which fails. No I/O.

A round of calls is a repeat if one of them failed and none brought anything new. So a model may run a failing test
again after each edit, or poll a tool that works, for as long as it likes.
"""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from ..values.position import OpenCall
from ..values.transcript import Injection, ToolCall, ToolResult

TELL_AFTER = 2
STOP_AFTER = 5

_NOTE = Injection(
    "repeat",
    "repeat",
    "[You have made this same call before, and it keeps failing. Do not make it again. "
    "Change the arguments, try another way, or tell the user what went wrong.]",
)


class Repeats:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._streak = 0
        self._failing = ""

    @property
    def stuck_on(self) -> str | None:
        """The name of the failing tool, once the turn should stop."""
        return self._failing if self._streak >= STOP_AFTER else None

    def count(self, calls: tuple[OpenCall, ...]) -> tuple[OpenCall, ...]:
        """Count a finished round. From `TELL_AFTER` repeats in a row, its failed results get a note for the model."""
        outcomes = {_outcome(call.call, call.result) for call in calls}
        self._failing = next((call.call.name for call in calls if call.result and call.result.is_error), "")
        self._streak = self._streak + 1 if self._failing and outcomes <= self._seen else 0
        self._seen |= outcomes
        return tuple(map(_with_note, calls)) if self._streak >= TELL_AFTER else calls


def _outcome(call: ToolCall, result: ToolResult | None) -> int:
    """Hash a call and its result. An error's text is left out, since it may hold a time or a request's ID."""
    arguments = call.arguments.encode(errors="replace")
    with suppress(msgspec.DecodeError, RecursionError):
        arguments = msgspec.json.encode(msgspec.json.decode(arguments), order="sorted")
    return hash((call.name, arguments, (result.text, result.images) if result and not result.is_error else None))


def _with_note(call: OpenCall) -> OpenCall:
    if not call.result or not call.result.is_error:
        return call
    return replace(call, result=replace(call.result, injected=(*call.result.injected, _NOTE)))
