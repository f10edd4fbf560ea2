"""The provider's own token counts, from a response in any dialect."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from stillframe_actors.provider.sse import EventSplitter
from stillframe_actors.values.errors import ProviderError

from ..simulator.wire import Bill

Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]


class _Details(Struct):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    ephemeral_1h_input_tokens: Count | None = None


class Reported(Struct):
    """A `usage` object. Each dialect fills some of these fields."""

    input_tokens: Count | None = None
    prompt_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    prompt_cache_hit_tokens: Count | None = None
    cache_creation: _Details | None = None
    input_tokens_details: _Details | None = None
    prompt_tokens_details: _Details | None = None

    def bill(self) -> Bill | None:
        """None unless it says both how long the prompt was and how much of it was read from cache."""
        details = self.prompt_tokens_details or self.input_tokens_details or _Details()
        reads = (details.cached_tokens, self.cache_read_input_tokens, self.prompt_cache_hit_tokens)
        read = next((figure for figure in reads if figure is not None), None)
        written = details.cache_write_tokens or self.cache_creation_input_tokens or 0
        total = self.prompt_tokens or self.input_tokens
        if total is not None and self.prompt_tokens is None and details.cached_tokens is None:
            total += (read or 0) + written  # Anthropic counts the cached part apart
        if read is None or not total or read + written > total:
            return None
        return Bill(total, read, written, (self.cache_creation or _Details()).ephemeral_1h_input_tokens or 0)


class _Event(Struct):
    usage: dict[str, Any] | None = None
    message: "_Event | None" = None
    response: "_Event | None" = None
    timings: dict[str, Any] | None = None  # llama.cpp's own counts


def usage_in(body: bytes) -> dict[str, Any] | None:
    """The `usage` of a whole response, or the latest figures that the events of a stream give."""
    usage: dict[str, Any] = {}
    events = [body]
    if not body.lstrip().startswith(b"{"):
        splitter, events = EventSplitter(), []
        with suppress(ProviderError):
            events = splitter.feed(body + b"\n\n")
    for data in events:
        if b'"usage"' in data or b'"timings"' in data:
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                event = msgspec.json.decode(data, type=_Event)
                given = (event.message or event.response or event).usage or {}
                usage = _from_timings(event.timings) | usage | {k: v for k, v in given.items() if v is not None}
    return usage or None


def _from_timings(timings: dict[str, Any] | None) -> dict[str, Any]:
    match timings:
        case {"cache_n": int(read), "prompt_n": int(computed)}:
            return {"prompt_tokens": read + computed, "prompt_tokens_details": {"cached_tokens": read}}
    return {}
