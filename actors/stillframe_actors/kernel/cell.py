"""The cell that gives an actor its mailbox, runs its child tasks, and starts it again after a crash.

`receive` never waits, so a message is handled as soon as it is posted, and an idle actor needs no task. Messages wait
in the mailbox only while the actor enters its lifespan, or while the children of one that crashed are ending.
"""

import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from typing import Any

import anyio
from anyio.abc import TaskGroup

from ..values.errors import ActorCrashedError, ClosedError, StillframeError
from .actor import Actor
from .event_loop import cancel_scope
from .promise import Promise

MAILBOX_CAPACITY = 1024

log = logging.getLogger("stillframe")


class Cell:
    """The mailbox and the tasks of one actor. It outlives the actor's crashes."""

    def __init__(self, name: str, create: Callable[[], Actor[Any]], tasks: TaskGroup, context: Context) -> None:
        self._name, self._create, self._tasks, self._context = name, create, tasks, context
        self._actor: Actor[Any] | None = None
        self._serving = False  # the actor takes messages
        self._ending = False  # the actor has crashed or been stopped, and its tasks are being cancelled
        self._children: dict[Promise[Any], anyio.TaskHandle[None] | anyio.CancelScope] = {}
        self._host: anyio.TaskHandle[None] | None = None  # the task that holds the lifespan, if the actor has one
        self._change: anyio.Event | None = None
        self.mailbox: list[tuple[object, Promise[Any]]] = []
        self.shared: dict[Hashable, Promise[Any]] = {}  # by question, the answers whose tasks have not started
        self.daemons = self.optional = 0  # among the child tasks; the optional ones are daemons too
        self.last_used = 0.0
        self.stopping = False

    @property
    def idle(self) -> bool:
        return not self.mailbox and not self._children

    @property
    def can_make_way(self) -> bool:
        return not self.mailbox and len(self._children) == self.optional

    @property
    def at_work(self) -> int:
        """How many requests have left the mailbox and are not yet answered."""
        return len(self._children) - self.daemons + (self._actor.backlog() if self._actor else 0)

    def offer(self, message: object, reply: Promise[Any]) -> bool:
        """Take a message, unless the mailbox is full."""
        if len(self.mailbox) >= MAILBOX_CAPACITY:
            return False
        self.mailbox.append((message, reply))
        if self._actor is None:
            self._start()
        self._drain()
        return True

    async def changed(self) -> None:
        """Wait until the mailbox has been served, or a task of an actor that is ending has ended."""
        self._change = self._change or anyio.Event()
        await self._change.wait()

    def stop(self, failure: Exception | None = None) -> None:
        """Cancel the actor's tasks, and fail the messages that it has not handled."""
        self.stopping = True
        unhandled, self.mailbox = self.mailbox, []
        for _, reply in unhandled:
            reply.fail(failure or self._closed())
        self._end()

    async def stopped(self) -> None:
        while self._actor:
            await self.changed()

    def spawn(self, reply: Promise[Any], work: Callable[..., Awaitable[object]], args: tuple[object, ...]) -> None:
        child = self._tasks.create_task(self._child(reply, work, args), name=self._name, context=self._context.copy())
        reply.work = self._children[reply] = child
        if self._ending:
            child.cancel()

    async def run_errand(
        self, reply: Promise[Any], work: Callable[..., Awaitable[object]], args: tuple[object, ...]
    ) -> None:
        """Do a child's work in the current task. It counts as a child, and is cancelled as one."""
        with cancel_scope() as self._children[reply]:
            await self._child(reply, work, args)

    def _start(self) -> None:
        try:
            actor = self._actor = self._create()
        except Exception as error:  # a restart would only spin, so the next message gets a new cell
            self.stop(self._blame(error))
            return
        actor._cell = self
        if lifespan := actor.lifespan():
            self._host = self._tasks.create_task(self._hold(lifespan), name=self._name, context=self._context.copy())
        else:
            self._serving = True

    def _drain(self) -> None:
        while self._serving and self._actor and self.mailbox:
            message, reply = self.mailbox.pop(0)
            try:
                if not reply.abandoned:
                    self._actor.receive(message, reply)
            except Exception as error:
                reply.fail(self._blame(error))
                if not isinstance(error, StillframeError):
                    self._end()
        self._announce()

    def _end(self) -> None:
        self._serving, self._ending = False, True
        for task in filter(None, (*self._children.values(), self._host)):
            task.cancel()
        self._after_task()

    def _after_task(self) -> None:
        """Once an ending actor has no task left, drop it. A new instance takes the messages that are waiting."""
        if not self._children and not self._host:
            self._actor, self._ending = None, False
            if self.mailbox:
                self._start()
        self._drain()

    def _announce(self) -> None:
        if self._change:
            self._change.set()
            self._change = None

    async def _hold(self, lifespan: AbstractAsyncContextManager[object]) -> None:
        try:
            async with lifespan:
                try:
                    self._serving = not self._ending
                    self._drain()
                    await anyio.sleep_forever()
                finally:
                    if not self._ending:  # the whole runtime is being cancelled
                        self.stop()
                    with anyio.CancelScope(shield=True):
                        while self._children:
                            await self.changed()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self.stop(self._blame(error))
        finally:
            self._host = None
            if self._ending:
                self._after_task()
            else:
                self.stop()

    async def _child(
        self, reply: Promise[Any], work: Callable[..., Awaitable[object]], args: tuple[object, ...]
    ) -> None:
        try:
            reply.resolve(await work(*args))
        except Exception as error:
            reply.fail(self._blame(error))
        finally:
            del self._children[reply]
            if not reply.done:
                reply.fail(self._closed())
            if self._ending:
                self._after_task()

    def _closed(self) -> ClosedError:
        return ClosedError(f"the {self._name} stopped before it could answer")

    def _blame(self, error: Exception) -> StillframeError:
        if isinstance(error, StillframeError):
            return error
        log.error("the %s crashed", self._name, exc_info=error)
        crash = ActorCrashedError(f"the {self._name} crashed with {type(error).__name__}; see the log")
        crash.__cause__ = error
        return crash
