"""JSON answers of any size. A long one is encoded and sent a piece at a time, so that other requests go on."""

from collections.abc import AsyncIterator, Iterator
from itertools import chain

import msgspec
from anyio.lowlevel import checkpoint
from starlette.responses import Response, StreamingResponse

from stillframe_actors.values.transcript import Message

PIECE_BYTES = 256 * 1024


class History(msgspec.Struct):
    messages: list[Message]
    total: int


def json_answer(value: object) -> Response:
    parts = _parts(value)
    first = _gather(parts)
    if len(first) < PIECE_BYTES:
        return Response(first, media_type="application/json")
    return StreamingResponse(_pieces(chain([first], parts)), media_type="application/json")


def _parts(value: object) -> Iterator[bytes]:
    """Encode a value. A history is the one answer that can be huge, so each of its messages is a part."""
    if not isinstance(value, History):
        yield msgspec.json.encode(value)
        return
    yield b'{"messages":['
    for number, message in enumerate(value.messages):
        yield b"," * bool(number)
        yield msgspec.json.encode(message)
    yield b'],"total":%d}' % value.total


def _gather(parts: Iterator[bytes]) -> bytes:
    """Join the next parts, until they fill a piece."""
    taken, size = [], 0
    while size < PIECE_BYTES and (part := next(parts, None)) is not None:
        taken.append(part)
        size += len(part)
    return b"".join(taken)


async def _pieces(parts: Iterator[bytes]) -> AsyncIterator[bytes]:
    while data := _gather(parts):
        for start in range(0, len(data), PIECE_BYTES):
            yield data[start : start + PIECE_BYTES]
            await checkpoint()
