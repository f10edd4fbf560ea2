"""A log of requests: one JSON object on each line."""

from collections.abc import Iterator
from typing import Annotated, BinaryIO

import msgspec
from msgspec import Meta, Raw, Struct

from stillframe_actors.values.errors import UsageError

from ..simulator.engine import MAX_BODY_BYTES
from .keys import without_keys
from .usage import Reported

FORM = '{"time": SECONDS, "path": "/v1/messages", "body": {...}}'
MAX_LINE_BYTES = 2 * MAX_BODY_BYTES

_LATEST = 1e11  # in seconds this is the year 5138, and in milliseconds 1973


class Entry(Struct):
    time: Annotated[float, Meta(ge=0)]
    path: str
    body: Raw
    usage: Reported | None = None


_ENTRY = msgspec.json.Decoder(Entry, strict=False)


def lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers. Only the start of an oversized line is held."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
        rest = line
        while len(rest) > MAX_LINE_BYTES and not rest.endswith(b"\n"):
            rest = file.readline(MAX_LINE_BYTES + 1)
        if not line.isspace():
            yield number, line


def read_entry(line: bytes) -> Entry:
    """Parse a line, with any key in it replaced. Raises UsageError."""
    if len(line) > MAX_LINE_BYTES:
        raise UsageError(f"it is longer than {MAX_LINE_BYTES // 2**20} MiB")
    try:
        entry = _ENTRY.decode(without_keys(line).decode("utf-8-sig"))
    except UnicodeError:
        raise UsageError("it is not UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{error}; each line must be {FORM}") from None
    if not entry.time < _LATEST:
        raise UsageError(f"the time {entry.time:.0f} is not in seconds; divide milliseconds by 1000")
    return entry
