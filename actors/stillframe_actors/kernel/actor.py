"""An actor, and the cell that gives it a bounded mailbox and supervises it."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Generic, TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from ..values.errors import ActorCrashedError, ClosedError, StillframeError
from .promise import Promise

M = TypeVar("M")
Args = TypeVarTuple("Args")

MAILBOX_CAPACITY = 1024

log = logging.getLogger("stillframe")


class MailboxStatistics(Struct, frozen=True):
    actors: int
    queued: int
    running: int


class Actor(ABC, Generic[M]):
    """Handles one message at a time. `receive` cannot await, so slow work goes to child tasks."""

    _cell: "Cell"

    @abstractmethod
    def receive(self, message: M, reply: Promise[Any]) -> None:
        """Resolve `reply` or hand it to `spawn`.

        A StillframeError raised here fails that one request. Anything else is a crash: the request fails,
        child tasks are cancelled, and a new instance takes over the mailbox.
        """

    def lifespan(self) -> AbstractAsyncContextManager[object]:
        """Entered before the first message, and left after the last child task."""
        return nullcontext()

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

    def spawn_once(
        self, question: Hashable, reply: Promise[Any], work: Callable[[*Args], Awaitable[object]], *args: *Args
    ) -> None:
        """Like `spawn`, but equal questions that were in the mailbox together share a task, which no asker cancels.

        The task starts after the last of them was sent, so none gets an answer from before it asked.
        """
        if (answer := self._cell.shared.get(question)) is None:
            answer = self._cell.shared[question] = Promise()
            self._cell.spawn(answer, work, args)
        answer.followers += (reply,)


class Cell:
    """The mailbox and the task of one actor. It outlives the actor's crashes."""

    _children: TaskGroup

    def __init__(self, name: str, create: Callable[[], Actor[Any]]) -> None:
        self._name = name
        self._create = create
        self._actor: Actor[Any] | None = None
        self._arrival: anyio.Event | None = None
        self._room: anyio.Event | None = None
        self._scope = anyio.CancelScope()
        self.mailbox: deque[tuple[object, Promise[Any]]] = deque()
        self.shared: dict[Hashable, Promise[Any]] = {}  # of the messages that are being handled together
        self.running = self.daemons = self.optional = 0  # child tasks, the daemons among them, and the optional ones
        self.last_used = 0.0
        self.stopped = anyio.Event()

    @property
    def idle(self) -> bool:
        return not self.mailbox and not self.running

    @property
    def can_make_way(self) -> bool:
        return not self.mailbox and self.running == self.optional

    @property
    def at_work(self) -> int:
        """How many requests have left the mailbox and are not yet answered."""
        return self.running - self.daemons + (self._actor.backlog() if self._actor else 0)

    def offer(self, message: object, reply: Promise[Any]) -> bool:
        if len(self.mailbox) >= MAILBOX_CAPACITY:
            return False
        self.mailbox.append((message, reply))
        if self._arrival:
            self._arrival.set()
        return True

    async def wait_for_room(self) -> None:
        self._room = self._room or anyio.Event()
        await self._room.wait()

    def stop(self) -> None:
        self._scope.cancel()

    async def run(self) -> None:
        """Serve until stopped. Only cancellation leaves here, and no ask is left unanswered."""
        failure: Exception = self._closed()
        try:
            with self._scope:
                while True:
                    await self._serve_until_crash(self._create())
        except Exception as error:  # the actor could not start, so a restart would only spin
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            failure = self._blame(error)
        finally:
            while self.mailbox:
                self.mailbox.popleft()[1].fail(failure)
            self._actor = None
            self._make_room()
            self.stopped.set()

    async def _serve_until_crash(self, actor: Actor[Any]) -> None:
        actor._cell, self._actor = self, actor
        async with actor.lifespan(), anyio.create_task_group() as self._children:
            while self._drain(actor):
                self.shared.clear()
                self._make_room()
                self._arrival = anyio.Event()
                await self._arrival.wait()
            self.shared.clear()
            self._children.cancel_scope.cancel()

    def _drain(self, actor: Actor[Any]) -> bool:
        """Handle every queued message. False means that the actor crashed."""
        while self.mailbox:
            message, reply = self.mailbox.popleft()
            if reply.abandoned:
                continue
            try:
                actor.receive(message, reply)
            except Exception as error:
                reply.fail(self._blame(error))
                if not isinstance(error, StillframeError):
                    return False
        return True

    def _make_room(self) -> None:
        if self._room:
            self._room.set()
            self._room = None

    def spawn(self, reply: Promise[Any], work: Callable[..., Awaitable[object]], args: tuple[object, ...]) -> None:
        reply.work = self._children.create_task(self._child(reply, work, args), name=self._name)
        self.running += 1

    async def _child(
        self, reply: Promise[Any], work: Callable[..., Awaitable[object]], args: tuple[object, ...]
    ) -> None:
        try:
            reply.resolve(await work(*args))
        except Exception as error:
            reply.fail(self._blame(error))
        finally:
            self.running -= 1
            if not reply.done:
                reply.fail(self._closed())

    def _closed(self) -> ClosedError:
        return ClosedError(f"the {self._name} stopped before it could answer")

    def _blame(self, error: Exception) -> StillframeError:
        if isinstance(error, StillframeError):
            return error
        log.error("the %s crashed", self._name, exc_info=error)
        crash = ActorCrashedError(f"the {self._name} crashed with {type(error).__name__}; see the log")
        crash.__cause__ = error
        return crash
