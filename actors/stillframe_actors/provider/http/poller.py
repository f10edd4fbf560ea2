"""Waiting on many sockets with one task, on any event loop.

The sockets are registered with a selector of our own, and the event loop waits on that selector alone. One of the
waiting tasks polls for all of them, and hands that duty on when it leaves. So a socket that has data costs a function
call, where waking its task would cost several times as much.
"""

import selectors
import socket
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property

import anyio

from ...kernel.wakeup import Wakeup, new_wakeup

SHORTEST_PERIOD_SECONDS = 0.001  # event loops keep time no more finely


class _Watch:
    __slots__ = ("done", "error", "on_readable", "wake")

    def __init__(self, on_readable: Callable[[], bool]) -> None:
        self.on_readable = on_readable
        self.done = False
        self.error: Exception | None = None
        self.wake: Wakeup | None = None


class Poller:
    """Reads at once, up to `reads_a_second`. Beyond that it rests between polls, so that each read finds more.

    However many sockets have data, it begins a poll at least every `longest_period` seconds if the loop lets it.
    """

    def __init__(self, reads_a_second: float, longest_period: float) -> None:
        self._reads_a_second, self._longest_period = reads_a_second, longest_period
        self._watches: dict[_Watch, None] = {}  # an ordered set
        self._polling = False
        self._opened = ExitStack()

    @cached_property
    def _selector(self) -> selectors.DefaultSelector:
        return self._opened.enter_context(selectors.DefaultSelector())

    def close(self) -> None:
        self._opened.close()

    async def watch(self, sock: socket.socket, on_readable: Callable[[], bool]) -> None:
        """Call `on_readable` whenever the socket has data, until it returns True. What it raises is raised here."""
        self._selector.register(sock, selectors.EVENT_READ, watch := _Watch(on_readable))
        self._watches[watch] = None
        try:
            while self._polling and not watch.done:
                watch.wake = new_wakeup()
                await watch.wake.wait()
            if not watch.done:
                await self._poll_until_done(watch)
        finally:
            self._selector.unregister(sock)
            del self._watches[watch]
            if self._watches and not self._polling and (successor := next(reversed(self._watches)).wake):
                successor.set()
        if watch.error:
            raise watch.error

    async def _poll_until_done(self, own: _Watch) -> None:
        self._polling, period, began = True, 0.0, 0.0
        try:
            while not own.done:
                if period >= SHORTEST_PERIOD_SECONDS:
                    await anyio.sleep_until(began + period)
                else:
                    await anyio.wait_readable(self._selector.fileno())
                began = anyio.current_time()
                period = min(self._poll() / self._reads_a_second, self._longest_period)
        finally:
            self._polling = False

    def _poll(self) -> int:
        """Serve the sockets that have data, and return how many there were."""
        for key, _ in (ready := self._selector.select(0)):
            watch: _Watch = key.data
            if not watch.done:
                try:
                    watch.done = watch.on_readable()
                except Exception as error:
                    watch.done, watch.error = True, error
                if watch.done and watch.wake:
                    watch.wake.set()
        return len(ready)
