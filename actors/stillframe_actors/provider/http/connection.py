"""What the transport needs of a connection, whether it is direct or goes through a proxy."""

from collections.abc import Mapping
from typing import Protocol

from ...ports.transport import WireResponse


class UnreachableError(OSError):
    """No connection could be made. Its text says why, or else its cause does."""


class Connection(Protocol):
    """Carries one request at a time. Every fault is an OSError."""

    async def post(self, target: bytes, headers: Mapping[str, str], body: bytes) -> WireResponse:
        """Send a request, and return once the head of its response has come."""

    def is_finished(self) -> bool:
        """Say whether the last response was read to its end, and lets another request follow it."""

    def is_open(self) -> bool:
        """Say whether the server has neither closed the connection nor written to it since that response."""

    async def aclose(self) -> None:
        """Close it at once, even in a cancelled task."""


class Connector(Protocol):
    async def connect(self, seconds: float) -> Connection:
        """Give a new connection. If it cannot be made in time, this or its first request raises UnreachableError."""

    async def aclose(self) -> None:
        """Release what the connections shared."""
