"""Blocking work, on threads that belong to one runtime.

anyio's own worker threads are shared with the host and outlive any block, so they would neither keep
tools apart from storage nor be gone when the runtime is.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from itertools import repeat
from typing import Any, Generic, TypeVar, TypeVarTuple

import anyio
from anyio.lowlevel import cancel_shielded_checkpoint

from ..values.errors import ClosedError
from .event_loop import thread_safe_scheduler
from .promise import Promise

T = TypeVar("T")
R = TypeVar("R")
Args = TypeVarTuple("Args")

Handler = Callable[[list[T]], Sequence[R | Exception]]

BATCH_SIZE = 500
SHORT_QUEUE = 64
CROWD = 8
WAITS = 4  # on a busy event loop each lasts a pass, and a crowd can be several passes behind its first item

# Simulated time runs jobs inline: no clock can tell how long a thread should take, and threads finish in any order.
make_executor: ContextVar[Callable[[int, str], Executor]] = ContextVar("make_executor", default=ThreadPoolExecutor)


class Workers:
    """A pool of at most `size` threads, started as needed."""

    def __init__(self, name: str, size: int) -> None:
        self._executor = make_executor.get()(size, f"stillframe-{name}")
        self._call_soon = thread_safe_scheduler()
        self._closed = False
        self.pending = 0

    def start(self, work: Callable[[], T], done: Callable[[Future[T]], None]) -> Future[T]:
        """Run `work` in a thread, then call `done` on the event loop."""
        if self._closed:
            raise ClosedError("the runtime is closed")
        future = self._executor.submit(work)
        self.pending += 1
        future.add_done_callback(lambda future: self._call_soon(partial(self._finish, done, future)))
        return future

    def _finish(self, done: Callable[[Future[T]], None], future: Future[T]) -> None:
        self.pending -= 1
        done(future)

    async def run(self, work: Callable[[*Args], T], *args: *Args, grace: float = 0) -> T:
        """If cancelled, drop a job that has not started, and wait `grace` seconds for one that has."""
        finished = anyio.Event()
        return await outcome(self.start(lambda: work(*args), lambda _: finished.set()), finished, grace)

    async def close(self, grace: float) -> None:
        """Join the threads. One still busy after `grace` seconds cannot be killed, and is left to end."""
        with anyio.move_on_after(grace, shield=True):
            while self.pending:  # noqa: ASYNC110 (only at shutdown, where an event would cost every job)
                await anyio.sleep(0.002)
        self._closed = True
        self._executor.shutdown(wait=not self.pending)


async def outcome(job: Future[T], finished: anyio.Event, grace: float) -> T:
    """Wait for a job that sets `finished`, and treat a cancellation as `Workers.run` says."""
    try:
        await finished.wait()
    finally:
        if not finished.is_set() and not job.cancel() and grace:
            with anyio.move_on_after(grace, shield=True):
                await finished.wait()
    return job.result()


class Batcher(Generic[T, R]):
    """Shares one thread hop between all items that arrive while the previous batch runs.

    An item is always handled by a batch that starts after it was submitted. `handle` returns one outcome
    for each item; an exception among them fails that item alone.

    Where a batch costs much more than an item, give it `patience`. If the last batch was crowded, `submit` then holds
    the next for up to about that many seconds, until it is crowded too. `post` and `start` end that wait.
    """

    def __init__(self, workers: Workers, handle: Handler[T, R], patience: float = 0) -> None:
        self._workers = workers
        self._handle = handle
        self._patience, self._crowded = patience, False
        self._waiting: list[tuple[T, Promise[R]]] = []
        self._busy = self._gathering = False
        self._moved: anyio.Event | None = None

    async def caught_up(self) -> None:
        """Wait while more than a few items are queued for the next batch."""
        while len(self._waiting) >= SHORT_QUEUE:
            self._moved = self._moved or anyio.Event()
            await self._moved.wait()

    async def submit(self, item: T) -> R:
        promise = self.queue(item)
        if not self._gathering and (not self._busy or (self._crowded and self._patience)):
            self._gathering = True
            try:
                if self._crowded and self._patience:
                    await self._wait_for_company()
                else:
                    await cancel_shielded_checkpoint()  # tasks that woke together submit together
            finally:
                self.start()
        return await promise.wait()

    async def _wait_for_company(self) -> None:
        for _ in range(WAITS):
            await anyio.sleep(self._patience / WAITS)
            if not 0 < len(self._waiting) < CROWD:
                return

    def post(self, item: T) -> Promise[R]:
        """Submit an item without waiting. It is handled before, or together with, any that is submitted later."""
        promise = self.queue(item)
        self.start()
        return promise

    def queue(self, item: T) -> Promise[R]:
        """Add an item to the next batch, without starting that."""
        promise: Promise[R] = Promise()
        self._waiting.append((item, promise))
        return promise

    def start(self) -> None:
        """See to it that all that is queued gets handled."""
        self._gathering = False
        if self._waiting and not self._busy:
            self._busy = True
            self._flush()

    def _flush(self) -> None:
        batch, self._waiting = self._waiting[:BATCH_SIZE], self._waiting[BATCH_SIZE:]
        self._crowded = len(batch) >= CROWD
        if self._moved:
            self._moved.set()
            self._moved = None
        try:
            self._workers.start(partial(self._handle, [item for item, _ in batch]), partial(self._deliver, batch))
        except ClosedError as error:
            batch, self._waiting, self._busy = batch + self._waiting, [], False
            for _, promise in batch:
                promise.fail(error)

    def _deliver(self, batch: list[tuple[T, Promise[R]]], future: Future[Any]) -> None:
        error = future.exception()
        for (_, promise), outcome in zip(batch, [error] * len(batch) if error else future.result(), strict=True):
            if isinstance(outcome, BaseException):
                promise.fail(outcome)
            else:
                promise.resolve(outcome)
        self._busy = bool(self._waiting) and not self._gathering
        if self._busy:
            self._flush()


class MixedBatcher:
    """A `Batcher` for several kinds of item, so that the small reads which a turn waits for share one thread hop."""

    def __init__(self, workers: Workers) -> None:
        self._batcher: Batcher[tuple[Handler[Any, Any], Any], Any] = Batcher(workers, _handle_each_kind)
        self.caught_up = self._batcher.caught_up

    def submit(self, handle: Handler[T, R], item: T) -> Awaitable[R]:
        """Have `handle` called in the thread, with this item and the others that were submitted with it."""
        return self.post(handle, item).wait()

    def post(self, handle: Handler[T, R], item: T) -> Promise[R]:
        return self._batcher.post((handle, item))

    def queue(self, handle: Handler[T, R], item: T) -> Promise[R]:
        """Like `post`, but the item goes along with the next one that is submitted, or else when it is waited for."""
        promise = self._batcher.queue((handle, item))
        promise.errand = self._start
        return promise

    async def _start(self) -> None:
        self._batcher.start()


def _handle_each_kind(batch: list[tuple[Handler[Any, Any], Any]]) -> list[Any]:
    kinds: dict[Handler[Any, Any], list[Any]] = {}
    for handle, item in batch:
        kinds.setdefault(handle, []).append(item)
    outcomes: dict[Handler[Any, Any], Iterator[Any]] = {}
    for handle, items in kinds.items():
        try:
            outcomes[handle] = iter(handle(items))
        except Exception as error:
            outcomes[handle] = repeat(error)
    return [next(outcomes[handle]) for handle, _ in batch]
