"""A socket, with or without TLS, from which all that has arrived is read in one call."""

import os
import socket
import ssl
from typing import Self

import anyio
from anyio.abc import SocketAttribute

from ...kernel import Workers
from .poller import Poller

PIECE_BYTES = 64 * 1024  # the most that is read or written at once
RECORD_BYTES = 16 * 1024  # the most that a TLS record holds


class Stream:
    """Every fault of the network or of TLS is an OSError."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.ended = False  # the other side has closed it
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()

    @classmethod
    async def connect(cls, host: str, port: int) -> Self:
        """Let anyio resolve the name and try its addresses, and then take over the socket that it connected."""
        connected = await anyio.connect_tcp(host, port)
        try:
            return cls(socket.socket(fileno=os.dup(connected.extra(SocketAttribute.raw_socket).fileno())))
        finally:
            with anyio.CancelScope(shield=True):
                await connected.aclose()

    async def readable(self, poller: Poller) -> None:
        await poller.watch(self.socket, lambda: True)

    async def start_tls(self, context: ssl.SSLContext, host: str, poller: Poller, workers: Workers) -> None:
        """Shake hands. Making a key and checking a certificate can each take milliseconds, so a thread does them."""
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while not await workers.run(_advance, self._tls):  # our last message leaves with the first request
            await self._write(self._outgoing.read())
            await self.readable(poller)
            self._incoming.write(self._read())
            if self.ended:
                self._incoming.write_eof()

    async def send(self, data: bytes) -> None:
        if self._tls:
            self._tls.write(data)
            data = self._outgoing.read()
        await self._write(data)

    def receive(self) -> bytes:
        """Return what has arrived, which may be nothing. It never waits."""
        data = self._read()
        if not self._tls:
            return data
        self._incoming.write(data)
        data = b""
        try:
            while self._incoming.pending and not self.ended:
                data += (record := self._tls.read(RECORD_BYTES))
                self.ended = not record
        except ssl.SSLWantReadError:  # the rest of a record is on its way, or the last one held no data
            if self._outgoing.pending:  # the server has asked for new keys
                self.socket.sendall(self._outgoing.read())
        return data

    def close(self, *pollers: Poller) -> None:
        for poller in pollers:
            poller.forget(self.socket)
        self.socket.close()

    def _read(self) -> bytes:
        try:
            data = self.socket.recv(PIECE_BYTES)
        except BlockingIOError:
            return b""
        self.ended = not data
        return data

    async def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[self.socket.send(data) :]
            except BlockingIOError:
                await anyio.wait_writable(self.socket)


def _advance(tls: ssl.SSLObject) -> bool:
    """Take a handshake as far as the bytes that have arrived allow, and say whether it is done."""
    try:
        tls.do_handshake()
    except ssl.SSLWantReadError:
        return False
    return True
