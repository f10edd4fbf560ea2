"""Replies that a gateway has compressed, although it was asked not to."""

import zlib
from collections.abc import AsyncGenerator, AsyncIterator

from anyio.lowlevel import checkpoint

from ...values.errors import ProviderError

PIECE_BYTES = 64 * 1024  # a small input can unpack to a thousand times its size, so the output comes in pieces

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


async def decompressed(body: AsyncIterator[bytes], encoding: str, sender: str) -> AsyncGenerator[bytes]:
    problem = f"{sender} compressed its reply with {encoding!r}"
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise ProviderError(f"{problem} despite `accept-encoding: identity`; only gzip and deflate can be read")
    unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
    async for data in body:
        while True:
            if unpacker.eof and data:  # gzip may come in several members
                unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = unpacker.decompress(data, PIECE_BYTES)
            except zlib.error as error:
                raise ProviderError(f"{problem}, and it cannot be unpacked: {error}") from None
            data = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
            if not piece and not data:
                break
            yield piece
            await checkpoint()
    if not unpacker.eof:
        raise ProviderError(f"{problem}, and it ends too soon to be unpacked", retryable=True)
