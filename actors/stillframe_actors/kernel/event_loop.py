"""What anyio has no public call for, or none that is cheap enough for each turn, in each event loop's own way."""

import math
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import cast

import anyio
import sniffio


def loop_clock() -> Callable[[], float]:
    """Return a function that is `anyio.current_time` without its search for the running event loop."""
    if sniffio.current_async_library() == "trio":
        import trio

        return trio.current_time
    import asyncio

    return asyncio.get_running_loop().time


def cancel_scope(seconds: float | None = None, shield: bool = False) -> anyio.CancelScope:
    """Return `anyio.move_on_after`'s scope, without its wrapper on trio. `anyio.CancelScope()` is set up twice."""
    if sniffio.current_async_library() == "trio":
        import trio

        deadline = math.inf if seconds is None else trio.current_time() + seconds
        return cast("anyio.CancelScope", trio.CancelScope(deadline=deadline, shield=shield))
    return anyio.move_on_after(seconds, shield=shield)


def thread_safe_scheduler() -> Callable[[Callable[[], None]], None]:
    """Return a function by which any thread has the running event loop call something soon, without waiting for it.

    Once the loop has ended, that function does nothing.
    """
    schedule = _on_trio() if sniffio.current_async_library() == "trio" else _on_asyncio()

    def call_soon(function: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # both libraries' error for a loop that has ended
            schedule(function)

    return call_soon


def _on_trio() -> Callable[[Callable[[], None]], object]:
    import trio

    return trio.lowlevel.current_trio_token().run_sync_soon


def _on_asyncio() -> Callable[[Callable[[], None]], object]:
    import asyncio

    loop, context = asyncio.get_running_loop(), Context()
    context.run(sniffio.current_async_library_cvar.set, "asyncio")  # anyio cannot tell by itself outside a task
    return lambda function: loop.call_soon_threadsafe(function, context=context)
