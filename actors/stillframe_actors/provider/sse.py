"""Server-sent events, split as bytes: splitting decoded text would also break lines at U+2028, inside JSON."""

import re

from ..values.errors import ProviderError

MAX_EVENT_BYTES = 16 * 1024 * 1024

_CR = ord("\r")
_BOM_DATA = b"\xef\xbb\xbfdata:"  # a stream may begin with a byte order mark

_PLAIN_EVENT = re.compile(rb"^(?:event:.*+\n)?data:(.*+)\n\n", re.MULTILINE)


class EventSplitter:
    """Gives the data of each event, however the bytes arrive. Every dialect names its events inside the data."""

    __slots__ = ("_data", "_partial", "_size")

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        # Most chunks are one whole event, or several when we are busy, with nothing between them.
        if not self._size and _CR not in chunk and not any((parts := _PLAIN_EVENT.split(chunk))[::2]):
            return [*filter(None, map(bytes.strip, parts[1::2]))]
        self._size += len(chunk)
        self._partial.append(chunk)
        events = []
        if b"\n" in chunk or b"\r" in chunk:
            lines = b"".join(self._partial).splitlines(keepends=True)
            rest = b"" if chunk.endswith(b"\n") else lines.pop()  # a final CR may be half of a CRLF
            self._partial = [rest]
            for line in lines:
                if line.startswith(b"data:"):
                    self._data.append(line[5:].strip())
                elif line.isspace():
                    if data := b"\n".join(self._data):
                        events.append(data)
                    self._data, self._size = [], 0
                elif line.startswith(_BOM_DATA):
                    self._data.append(line.removeprefix(_BOM_DATA).strip())
                elif line.startswith(b"error:"):  # how older llama.cpp servers fail
                    self._data.append(b'{"error":%b}' % line[6:])
            self._size = self._size or len(rest) + sum(len(data) + 1 for data in self._data)  # of the unfinished event
        if self._size > MAX_EVENT_BYTES:
            raise ProviderError(f"the provider sent a stream event over the limit of {MAX_EVENT_BYTES // 2**20} MiB")
        return events
