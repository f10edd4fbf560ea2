"""What each model request carried, what it cost, and why the provider's cache missed."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Purpose = Literal["turn", "summary", "review", "keep_alive", "probe"]
CacheOutcome = Literal["hit", "miss", "not_reported"]
MissCause = Literal["first_request", "rebuild", "ttl_expired", "below_minimum", "evicted"]


class Usage(Struct, frozen=True, gc=False):
    """Token counts as the provider reported them. `input_tokens` includes the cached part; None is not reported."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None


class Receipt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The record of one request to the model. Each retry has its own."""

    purpose: Purpose
    at: float  # when the request started, in seconds since the Unix epoch
    model: str
    generation: int
    snapshot: str  # the snapshot's digest
    sources: dict[str, str]  # the version of each source in that snapshot
    stale: tuple[str, ...] = ()  # sources that had changed since
    told: tuple[str, ...] = ()  # those of them whose change the model had been told
    usage: Usage
    cost: float | None = None  # in US dollars, where the model's price is known
    first_token_seconds: float | None = None
    seconds: float
    cache: CacheOutcome
    reusable_tokens: int | None = None  # the previous prompt's size, if this request extends it
    miss_cause: MissCause | None = None
    miss_detail: str | None = None
    error: str | None = None
    simulated: bool = False
    fallback: bool = False  # it went to one of `model.fallbacks`
    estimated: bool = False  # the provider did not report all of `usage`, as for a cancelled stream
    lost_cost: float | None = None  # the part of `cost` that a miss added, against reading the previous prompt


def total_usage(receipts: Iterable[Receipt]) -> Usage:
    usages = [receipt.usage for receipt in receipts]
    if len(usages) == 1:
        return usages[0]

    def total(field: str) -> int | None:
        reported = [figure for usage in usages if (figure := getattr(usage, field)) is not None]
        return sum(reported) if reported else None

    return Usage(*map(total, Usage.__struct_fields__))
