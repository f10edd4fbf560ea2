"""A session's committed state, as a value. Each commit makes the next one, and only the mailbox keeps it."""

from bisect import bisect_left

from msgspec import Struct

from ..messages import View
from ..ports.store import Change, Head, Lease, Setup
from ..values.context import Context
from ..values.position import Position


class State(Struct, frozen=True):
    lease: Lease
    claim: Lease  # the lease that it was loaded under, which stays the same when the session moves to RAM
    setup: Setup
    head: Head
    position: Position
    context: Context

    def after(self, change: Change, rebuilt: Context | None = None) -> "State":
        """The state once this change has landed. A rebuild brings the context of the new generation."""
        context = rebuilt or self.context
        return State(
            self.lease,
            self.claim,
            change.setup or self.setup,
            change.head,
            change.position or self.position,
            context.then(change.messages) if change.messages else context,
        )

    def count_before(self, number: int) -> int:
        """How many of the context's stored messages come before this number."""
        return bisect_left(range(len(self.context.stored)), number, key=self.context.frame.number)

    def tokens(self, extra: int = 0) -> int:
        """The prompt's size: what the provider last reported, plus a corrected estimate of what came since."""
        weight, last = self.context.weight + extra, self.head.last
        if last is None or not last.input_tokens:
            return weight
        reported = last.input_tokens + (last.output_tokens or 0)
        scale = min(reported / max(last.weight, 1), 4)
        if last.generation >= self.context.frame.prefix_since:
            return reported + int((weight - last.weight) * max(scale, 1))
        return int(weight * scale)

    def view(self) -> View:
        return View(self.lease, self.setup, self.context.settled(), self.head.last, self.tokens())
