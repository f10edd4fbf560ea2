"""One HTTP request: its timeouts, its limits, and the way from bytes to a decoder."""

import math
from collections.abc import Callable

import anyio
from anyio.lowlevel import current_token

from ..ports.transport import Transport, WireRequest, WireResponse
from ..values.errors import ProviderError
from ..values.exchange import Attempt, Completion
from . import faults
from .dialects.base import Decoder
from .sse import EventSplitter

MAX_ERROR_BYTES = 64 * 1024
MAX_STREAM_BYTES = 128 * 1024 * 1024
LINGER_SECONDS = 1  # for the end of the body after the closing event; only then can the connection be used again


class _Timer:
    """One deadline for a whole request. Moving it is costly, so it is set a little late and moved only now and then."""

    __slots__ = ("_good_until", "_now", "scope")

    def __init__(self, seconds: float) -> None:
        self.scope = anyio.move_on_after(seconds)
        self._now = current_token().backend_class.current_time  # found once, not at every chunk
        self._good_until = -math.inf

    def extend(self, seconds: float) -> None:
        if (now := self._now()) > self._good_until:
            self._good_until = now + seconds * 0.05
            self.set(seconds * 1.05)

    def set(self, seconds: float) -> None:
        self.scope.deadline = self._now() + seconds


async def read_reply(
    transport: Transport, request: WireRequest, decoder: Decoder, attempt: Attempt, on_start: Callable[[], None]
) -> Completion:
    """`on_start` is called at the model's first output."""
    limits = request.settings
    timer = _Timer(limits.first_byte_timeout)
    try:
        with timer.scope:
            async with transport.post(request) as response:
                attempt.simulated = "x-stillframe-simulator" in response.headers
                if response.status != 200:
                    raise faults.from_response(response.status, response.headers, await _error_body(response))
                await _stream(response, decoder, timer, limits.idle_timeout, on_start)
    except ProviderError:
        if not decoder.ended:  # after the closing event, the reply is whole whatever becomes of the connection
            raise
    if timer.scope.cancelled_caught and not decoder.ended:
        if decoder.started:
            problem = f"the reply stalled for {limits.idle_timeout:g} s (model.idle_timeout)"
        else:
            problem = f"the model gave no output within {limits.first_byte_timeout:g} s (model.first_byte_timeout)"
        raise ProviderError(problem, retryable=True)
    return decoder.finish()


async def _error_body(response: WireResponse) -> bytes:
    body = b""
    async for chunk in response.body:
        if len(body := body + chunk) >= MAX_ERROR_BYTES:
            break
    return body[:MAX_ERROR_BYTES]


async def _stream(
    response: WireResponse, decoder: Decoder, timer: _Timer, idle_seconds: float, on_start: Callable[[], None]
) -> None:
    splitter, size, started = EventSplitter(), 0, False
    opening: bytes | None = b""  # what came before the first event, in case none ever does
    async for chunk in response.body:
        if (size := size + len(chunk)) > MAX_STREAM_BYTES:
            raise ProviderError(f"the provider's reply is over the limit of {MAX_STREAM_BYTES // 2**20} MiB")
        if decoder.ended:
            continue
        if events := splitter.feed(chunk):
            opening = None
            _feed(decoder, events)
            if decoder.started and not started:
                started = True
                on_start()
            if decoder.ended:
                timer.set(LINGER_SECONDS)
            elif started:
                timer.extend(idle_seconds)
        elif opening is not None and size <= MAX_ERROR_BYTES:
            opening += chunk
    if events := splitter.feed(b"\n\n"):  # not every server ends its last event
        _feed(decoder, events)
    elif opening is not None:
        raise faults.not_a_stream(opening)


def _feed(decoder: Decoder, events: list[bytes]) -> None:
    for data in events:
        if not decoder.ended:
            decoder.feed(data)
