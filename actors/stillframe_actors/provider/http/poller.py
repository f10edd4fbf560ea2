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
from anyio.lowlevel import checkpoint

from ...kernel.wakeup import Wakeup, new_wakeup

SHORTEST_PERIOD_SECONDS = 0.001  # event loops keep time no more finely
READS_PER_PASS = 64  # then readers take what was read, so that few tokens wait in memory and no pass is long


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
        self._watches: dict[socket.socket, _Watch] = {}  # the latest comes last
        self._registered: set[socket.socket] = set()  # a socket stays between its watches, until it has unwanted data
        self._polling = False
        self._ready: list[socket.socket] = []  # those that this round has yet to serve
        self._began = self._period = 0.0  # of the latest round
        self._opened = ExitStack()

    @cached_property
    def _selector(self) -> selectors.DefaultSelector:
        return self._opened.enter_context(selectors.DefaultSelector())

    def close(self) -> None:
        self._registered.clear()
        self._opened.close()

    def forget(self, sock: socket.socket) -> None:
        """Call this before closing a socket that has been watched."""
        if sock in self._registered:
            self._registered.remove(sock)
            self._selector.unregister(sock)

    async def watch(self, sock: socket.socket, on_readable: Callable[[], bool]) -> None:
        """Call `on_readable` when the socket may have data, until it returns True. What it raises is raised here."""
        if sock not in self._registered:
            self._selector.register(sock, selectors.EVENT_READ, sock)
            self._registered.add(sock)
        watch = self._watches[sock] = _Watch(on_readable)
        try:
            while self._polling and not watch.done:
                watch.wake = new_wakeup()
                await watch.wake.wait()
            if not watch.done:
                await self._poll_until_done(watch)
        finally:
            del self._watches[sock]
            if self._watches and not self._polling and (successor := next(reversed(self._watches.values())).wake):
                successor.set()
        if watch.error:
            raise watch.error

    async def _poll_until_done(self, own: _Watch) -> None:
        self._polling = True
        try:
            while not own.done:
                if self._ready:
                    await checkpoint()
                else:
                    await self._begin_round()
                self._serve_some()
        finally:
            self._polling = False

    async def _begin_round(self) -> None:
        if self._period >= SHORTEST_PERIOD_SECONDS:
            await anyio.sleep_until(self._began + self._period)
        else:
            await anyio.wait_readable(self._selector.fileno())
        self._began, self._ready = anyio.current_time(), [key.data for key, _ in self._selector.select(0)]
        self._period = min(len(self._ready) / self._reads_a_second, self._longest_period)

    def _serve_some(self) -> None:
        sockets, self._ready = self._ready[:READS_PER_PASS], self._ready[READS_PER_PASS:]
        for sock in sockets:
            if (watch := self._watches.get(sock)) is None:
                self.forget(sock)
            elif not watch.done:
                try:
                    watch.done = watch.on_readable()
                except Exception as error:
                    watch.done, watch.error = True, error
                if watch.done and watch.wake:
                    watch.wake.set()
