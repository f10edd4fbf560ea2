"""Opening sockets to one host."""

import errno
import os
import socket
import time
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import anyio
from anyio.abc import SocketAttribute

REMEMBER_SECONDS = 10
PATIENCE_SECONDS = 1  # for the remembered address, before all are tried again


class _Address(NamedTuple):
    family: socket.AddressFamily
    peer: Any
    until: float


class Dialler:
    """Remembers for a few seconds which address answered, so that a burst of connections need not each find it."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._known: _Address | None = None

    async def dial(self) -> socket.socket:
        """Give a connected socket that does not block."""
        if (known := self._known) and time.monotonic() < known.until:
            with suppress(OSError), anyio.move_on_after(PATIENCE_SECONDS):
                return await _connect(known)
            self._known = None
        return await self._search()

    async def _search(self) -> socket.socket:
        """Let anyio resolve the name and try its addresses, and then take over the socket that it connected."""
        connected = await anyio.connect_tcp(self._host, self._port)
        try:
            raw = connected.extra(SocketAttribute.raw_socket)
            self._known = _Address(raw.family, raw.getpeername(), time.monotonic() + REMEMBER_SECONDS)
            sock = socket.socket(fileno=os.dup(raw.fileno()))
            sock.setblocking(False)
            return sock
        finally:
            with anyio.CancelScope(shield=True):
                await connected.aclose()


async def _connect(address: _Address) -> socket.socket:
    with ExitStack() as unless_connected:
        sock = unless_connected.enter_context(socket.socket(address.family))
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if (problem := sock.connect_ex(address.peer)) == errno.EINPROGRESS:
            await anyio.wait_writable(sock)
            problem = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if problem:
            raise OSError(problem, os.strerror(problem))
        unless_connected.pop_all()
    return sock
