"""The HTTP transport.

A provider sends each token in a TLS record of its own, so what a token costs is mostly the way from the socket to the
decoder. A direct connection makes that way short: `poller` finds the sockets that have data, `stream` decrypts all that
has arrived, `parser` takes off HTTP's framing, and the bytes go to the reader's function without waking a task.
A request through a proxy is left to httpx.
"""

from .transport import HttpTransport

__all__ = ["HttpTransport"]
