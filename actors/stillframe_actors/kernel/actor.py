"""An actor: state that only its messages change, and the child tasks that do its slow work."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, TypeVarTuple

from .promise import Promise

if TYPE_CHECKING:
    from .cell import Cell

M = TypeVar("M")
Args = TypeVarTuple("Args")


class Actor(ABC, Generic[M]):
    """Handles one message at a time. `receive` cannot await, so slow work goes to child tasks."""

    _cell: "Cell"

    @abstractmethod
    def receive(self, message: M, reply: Promise[Any]) -> None:
        """Resolve `reply` or hand it to `spawn`.

        A StillframeError raised here fails that one request. Anything else is a crash: the request fails,
        child tasks are cancelled, and a new instance takes over the mailbox.
        """

    def lifespan(self) -> AbstractAsyncContextManager[object] | None:
        """Return what must be entered before the first message and left after the last child task, if anything."""
        return None

    def backlog(self) -> int:
        """How many accepted requests wait for a child task of their own. Statistics count them as running."""
        return 0

    def tell(self, message: M) -> Promise[Any]:
        """Post a child task's result. It is handled at once, which is safe because `receive` never waits."""
        reply: Promise[Any] = Promise()
        self.receive(message, reply)
        return reply

    def spawn_daemon(self, work: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Start a child task that keeps the actor loaded, but is not work that a shutdown should wait for."""

        def ended() -> None:
            self._cell.daemons -= 1

        outcome: Promise[object] = Promise()
        outcome.on_done = ended
        self._cell.daemons += 1
        self._cell.spawn(outcome, work, args)

    def spawn_optional(self, work: Callable[[], Awaitable[object]]) -> None:
        """Start a daemon that is given up if the actor's place is needed for another."""

        async def run() -> None:
            try:
                await work()
            finally:
                self._cell.optional -= 1

        self._cell.optional += 1
        self.spawn_daemon(run)

    def spawn(self, reply: Promise[Any], work: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Answer `reply` with the outcome of a child task, which is cancelled if the asker gives up."""
        self._cell.spawn(reply, work, args)

    def hand_back(self, reply: Promise[Any], work: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Like `spawn`, for a message whose sender waits for the answer, but the asker's own task does the work.

        That task would only wait, and starting another is a large part of a turn's cost. An asker that is already
        waiting, because its message was queued, gets a child task after all.
        """
        if reply.awaited:
            self._cell.spawn(reply, work, args)
        else:
            reply.errand = partial(self._cell.run_errand, reply, work, args)

    def spawn_once(
        self, question: Hashable, reply: Promise[Any], work: Callable[[*Args], Awaitable[object]], *args: *Args
    ) -> None:
        """Like `spawn`, but equal questions share a task that has not started yet, and no asker cancels it.

        The task starts after the last of them was sent, so none gets an answer from before it asked.
        """

        def start() -> Awaitable[object]:
            del shared[question]
            return work(*args)

        shared = self._cell.shared
        if (answer := shared.get(question)) is None:
            answer = shared[question] = Promise()
            self._cell.spawn(answer, start, ())
        answer.followers += (reply,)
