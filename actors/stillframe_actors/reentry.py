"""Turns a deadlock into an error: a tool or hook must not wait for the session that is waiting for it."""

from contextvars import ContextVar
from dataclasses import dataclass

from .ports.profile import Profile
from .values.errors import UsageError


@dataclass(slots=True)
class Caller:
    profile: Profile
    session_id: str
    waiting: bool = True  # a task that a tool started can outlive the turn


_callers: ContextVar[tuple[Caller, ...]] = ContextVar("stillframe_callers", default=())


def enter_turn(turn: Caller, callers: tuple[Caller, ...]) -> None:
    """Mark the current task, and every task or thread that it starts, as working for these turns."""
    _callers.set((*callers, turn))


def in_turn_of(profile: Profile, session_id: str) -> bool:
    return any(c.waiting and c.profile is profile and c.session_id == session_id for c in _callers.get())


def check_reentry(profile: Profile, session_id: str, method: str) -> tuple[Caller, ...]:
    """Return the turns that wait for the current task, having checked that none is this session's."""
    callers = _callers.get()
    if callers and in_turn_of(profile, session_id):
        raise UsageError(f"a tool or hook cannot call {method}() on its own session: the turn is waiting for it")
    return callers


def check_outside(profile: Profile, method: str) -> None:
    """For what stops every session of a profile: it would stop its own caller halfway."""
    if any(caller.waiting and caller.profile is profile for caller in _callers.get()):
        raise UsageError(f"a tool or hook cannot call {method}() on its own profile; call it after the turn")
