"""What a session's child tasks post back to its mailbox. No other actor sends these."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from ..feed import Feed
from ..messages import View
from ..ports.store import Lease
from ..values.caching import LastRequest
from ..values.context import Prompt
from .state import State


class Changed(Struct, frozen=True):
    """The store now holds this state."""

    state: State


class Created(Struct, frozen=True):
    """The session was just made, so its first turn need not load it."""

    state: State


class Lost(Struct, frozen=True):
    """What is known under this lease may differ from the store, and must be loaded again."""

    lease: Lease


class Exclusive(Struct, frozen=True):
    """Run this change when no other is running and no turn is at work. The answer is its result."""

    work: Callable[[], Awaitable[Any]]


class Began(Struct, frozen=True):
    """The running turn owns the session, and is not a retry of one that has ended."""

    lease: Lease


class Outdated(Struct, frozen=True):
    """The store no longer bears out this feed of the last turn, so no watcher may get it."""

    feed: Feed


class Yielded(Struct, frozen=True):
    """The running turn waits for the compressor, with no request or call open, so changes may run."""


class Resume(Struct, frozen=True):
    """The turn that yielded wants to go on. It is answered when no change is running."""


class Asking(Struct, frozen=True):
    """The running turn sends a request, which renews the cache by itself. It is posted only with keep-alive on."""


class Answered(Struct, frozen=True):
    """The provider has cached this prompt, and keeping it there is worth that many pings."""

    prompt: Prompt
    last: LastRequest
    pings: int


class Renewed(Struct, frozen=True):
    """A ping that started at this time found the last prompt in the cache."""

    at: float


class ChangeEnded(Struct, frozen=True):
    """The change that was running has ended, so the next job may start."""


class TurnEnded(Struct, frozen=True):
    """The current turn has ended, in whatever way."""

    review: View | None  # what to review, if that is due


Report = (
    Changed
    | Created
    | Lost
    | Exclusive
    | Began
    | Outdated
    | Yielded
    | Resume
    | ChangeEnded
    | TurnEnded
    | Asking
    | Answered
    | Renewed
)
