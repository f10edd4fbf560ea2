"""What is known of providers' caches, and the diagnosis of a miss."""

from msgspec import Struct

from .context import Frame
from .receipts import CacheOutcome, MissCause, Usage
from .snapshot import ModelSpec

# Providers cache in blocks, so a hit may stop this far short of the previous prompt's end.
_BLOCK_TOKENS = 128


class LastRequest(Struct, frozen=True, array_like=True, gc=False):
    """The session's latest answered turn request, which the next one extends."""

    at: float
    generation: int
    input_tokens: int | None
    output_tokens: int | None
    weight: int  # our own estimate of the same prompt and reply


class Diagnosis(Struct, frozen=True):
    cache: CacheOutcome
    reusable_tokens: int | None
    cause: MissCause | None = None
    detail: str | None = None


def cache_seconds(model: ModelSpec) -> float:
    """How long the provider keeps a prefix after the request that last used it."""
    return 3600 if model.cache_ttl == "1h" else 300


def minimum_tokens(model: ModelSpec) -> int:
    """The shortest prefix that the provider caches, or 0 if that is not known."""
    return 0


def diagnose(usage: Usage, at: float, model: ModelSpec, frame: Frame, last: LastRequest | None) -> Diagnosis:
    """A hit read the previous prompt from cache. Anything less is a miss, even if it read a shared prefix."""
    extends = last is not None and last.generation >= frame.prefix_since
    reusable = last.input_tokens if last and extends else None
    read, minimum = usage.cache_read_tokens, minimum_tokens(model)
    if read is None:
        return Diagnosis("not_reported", reusable)
    if extends and read and read >= (reusable or 0) - _BLOCK_TOKENS:
        return Diagnosis("hit", reusable)
    if not read and (size := reusable or usage.input_tokens) and size < minimum:
        return Diagnosis("miss", reusable, "below_minimum", f"{size:,} tokens; this model caches from {minimum:,}")
    if last is None:
        return Diagnosis("miss", None, "first_request")
    if not extends:
        changed = ", ".join(frame.changed) or "no source"
        return Diagnosis("miss", None, "rebuild", f"trigger: {frame.trigger}; changed: {changed}")
    if (idle := at - last.at) > (lifetime := cache_seconds(model)):
        return Diagnosis("miss", reusable, "ttl_expired", f"idle for {idle:,.0f} s; the cache lasts {lifetime:,.0f} s")
    return Diagnosis("miss", reusable, "evicted")
