"""One HTTP request: its timeouts, its limits, and the way from bytes to a decoder.

Two kinds of limit apply. Silence is limited by `model.first_byte_timeout` until the model's first output, and by
`model.idle_timeout` after it. Any byte ends a silence, since providers send keep-alives while a model reasons unseen.
But keep-alives and empty chunks are no output, and a reply that gives none is ended after a longer limit.
"""

import math
from collections.abc import Callable
from contextlib import suppress

from ..kernel.event_loop import cancel_scope, loop_clock
from ..ports.transport import Transport, WireRequest, WireResponse
from ..values.errors import ProviderError
from ..values.exchange import Attempt, Completion
from ..values.settings import ModelSettings
from . import faults
from .dialects.base import Decoder
from .sse import EventSplitter

MAX_ERROR_BYTES = 64 * 1024
MAX_STREAM_BYTES = 128 * 1024 * 1024
KEEP_ALIVE_FACTOR = 6  # times `model.first_byte_timeout`, for a reply that is alive but gives no output
LINGER_SECONDS = 1  # for the end of the body after the closing event; only then can the connection be used again


class _Timer:
    """One deadline for a whole request. Moving it is costly, so it is set a little late and moved only now and then."""

    def __init__(self, limits: ModelSettings) -> None:
        self._limits, self._outputs, self._silence = limits, 0, limits.first_byte_timeout
        self._now = loop_clock()
        self._last_output = self._now()
        self._deadline = self._last_output + self._silence
        self.scope = cancel_scope(self._silence)
        self.kept_alive = False  # the deadline is the one for a reply without output
        self._settled_until = -math.inf  # until then, further output leaves the deadline where it is

    def heard(self, decoder: Decoder) -> None:
        """Move the deadline, now that some bytes have come."""
        now = self._now()
        if decoder.ended:
            self.scope.deadline = now + LINGER_SECONDS
            return
        if decoder.outputs != self._outputs:
            self._outputs, self._last_output = decoder.outputs, now
            if now <= self._settled_until and not decoder.buffering:
                return
        limits = self._limits
        silence = limits.idle_timeout if self._outputs else limits.first_byte_timeout
        if decoder.buffering:
            silence = max(silence, limits.first_byte_timeout)
        latest = self._last_output + max(limits.first_byte_timeout * KEEP_ALIVE_FACTOR, silence)
        self.kept_alive, self._silence = latest < now + silence, silence
        wanted = latest if self.kept_alive else now + silence
        if not wanted <= self._deadline <= wanted + silence * 0.1:
            self.scope.deadline = self._deadline = wanted + silence * 0.05
        flowing = self._outputs and not decoder.buffering and not self.kept_alive
        self._settled_until = self._deadline - silence if flowing else -math.inf

    def expired(self) -> ProviderError:
        """The error for a reply that ran out of time. A live one is not tried again, since each try is paid for."""
        if self.kept_alive:
            waited, key = self._limits.first_byte_timeout * KEEP_ALIVE_FACTOR, "model.first_byte_timeout"
            return ProviderError(f"the provider sent only keep-alives for {waited:g} s ({KEEP_ALIVE_FACTOR} x {key})")
        problem = "the reply stalled for" if self._outputs else "the model gave no output within"
        idle = self._outputs and self._silence == self._limits.idle_timeout
        key = "model.idle_timeout" if idle else "model.first_byte_timeout"
        return ProviderError(f"{problem} {self._silence:g} s ({key})", retryable=True)


async def read_reply(
    transport: Transport, request: WireRequest, decoder: Decoder, attempt: Attempt, on_start: Callable[[], None]
) -> Completion:
    """Send a request and decode its reply. `on_start` is called at the model's first output."""
    timer = _Timer(request.settings)
    try:
        with timer.scope:
            async with transport.post(request) as response:
                attempt.simulated = "x-stillframe-simulator" in response.headers
                if response.status != 200:
                    raise faults.from_response(response.status, response.headers, await _error_body(response))
                attempt.accepted = True
                reader = _StreamReader(decoder, timer, on_start)
                await response.read(reader.take)
                reader.end()
    except ProviderError:
        if not decoder.ended:  # after the closing event, the reply is whole whatever becomes of the connection
            raise
    if timer.scope.cancelled_caught and not decoder.ended:
        raise timer.expired()
    return decoder.finish()


async def _error_body(response: WireResponse) -> bytes:
    body = b""
    with suppress(ProviderError):  # the status says more than a fault in the body would
        async for chunk in response.body:
            if len(body := body + chunk) >= MAX_ERROR_BYTES:
                break
    return body[:MAX_ERROR_BYTES]


class _StreamReader:
    """Takes a successful reply's chunks as they come, and feeds their events to the decoder."""

    def __init__(self, decoder: Decoder, timer: _Timer, on_start: Callable[[], None]) -> None:
        self._decoder, self._timer, self._on_start = decoder, timer, on_start
        self._splitter = EventSplitter()
        self._size = 0
        self._started = False
        self._opening: bytes | None = b""  # what came before the first event, in case none ever does

    def take(self, chunk: bytes) -> bool:
        """Return whether the next chunk is urgent. It is not in the middle of a reply that nobody reads as it comes."""
        decoder = self._decoder
        self._size += len(chunk)
        if self._size > MAX_STREAM_BYTES:
            raise ProviderError(f"the provider's reply is over the limit of {MAX_STREAM_BYTES // 2**20} MiB")
        if decoder.ended:
            return True
        if events := self._splitter.feed(chunk):
            self._feed(events)
        elif self._opening is not None and self._size <= MAX_ERROR_BYTES:
            self._opening += chunk
        self._timer.heard(decoder)
        return decoder.watched or decoder.ended or not self._started

    def end(self) -> None:
        if not self._decoder.ended and (events := self._splitter.feed(b"\n\n")):  # not every server ends its last event
            self._feed(events)
        elif self._opening is not None:
            raise faults.not_a_stream(self._opening)

    def _feed(self, events: list[bytes]) -> None:
        decoder, self._opening = self._decoder, None
        for data in events:
            decoder.feed(data)
            if decoder.ended:
                break
        if not self._started and decoder.started:
            self._started = True
            self._on_start()
