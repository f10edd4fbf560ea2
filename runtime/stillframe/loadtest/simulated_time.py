"""An event loop on which waiting takes no time: whenever nothing can run, its time jumps to the next timer.

That is only sound if nothing happens outside the loop. So the model must be in process, and jobs meant for
threads run inline, which also keeps their order the same from one run to the next.
"""

import asyncio
import math
import selectors
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from typing import Any, ParamSpec, TypeVar

import anyio

from stillframe_actors.kernel.threads import make_executor

P = ParamSpec("P")
T = TypeVar("T")

EPOCH = 1_800_000_000  # fixed, because the date is in the prompt


class SimulatedClock:
    def now(self) -> float:
        return EPOCH + anyio.current_time()

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)


def run_in_simulated_time(main: Coroutine[Any, Any, T]) -> T:
    token = make_executor.set(lambda size, name: _Inline())
    try:
        with asyncio.Runner(loop_factory=_Loop) as runner:
            return runner.run(main)
    finally:
        make_executor.reset(token)


def real_seconds_this_instant() -> float:
    """How long the machine has worked since simulated time last moved. Simulated time hides that work."""
    loop = asyncio.get_running_loop()
    assert isinstance(loop, _Loop)
    return time.perf_counter() - loop.jumper.jumped_at


class _Inline(Executor):
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class _Selector(selectors.DefaultSelector):
    now = 0.0
    jumped_at = time.perf_counter()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """Skip the wait for the next timer. Still polls, since that is how a signal arrives."""
        events = super().select(None if timeout is None else 0)
        if timeout and not events:
            self.now = math.nextafter(self.now + timeout, math.inf)  # rounding must not leave it short of the timer
            self.jumped_at = time.perf_counter()
        return events


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.jumper = _Selector()
        super().__init__(self.jumper)

    def time(self) -> float:
        return self.jumper.now

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        return asyncio.wrap_future(_Inline().submit(func, *args), loop=self)
