"""What one request's tokens cost, and what a miss added to that."""

from typing import Annotated

from msgspec import Meta, Struct

from .receipts import Usage

Dollars = Annotated[float, Meta(ge=0, le=1e12)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """`model.price`, in US dollars for a million tokens. A cached token without a price costs as much as any other."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    def rates(self) -> "Rates":
        read, write = (self.input if price is None else price for price in (self.cache_read, self.cache_write))
        return Rates(self.input, self.output, read, write)


class Rates(Struct, frozen=True, gc=False):
    """The prices that apply to one request, in US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float  # under the cache lifetime that the request asked for
    per_request: float = 0  # in dollars

    def cost(self, usage: Usage) -> float | None:
        if usage.input_tokens is None:
            return None
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        millionths = (
            max(usage.input_tokens - read - written, 0) * self.input
            + read * self.cache_read
            + written * self.cache_write
            + (usage.output_tokens or 0) * self.output
        )
        return millionths / 1e6 + self.per_request

    def lost(self, usage: Usage, reusable: int) -> float:
        """How much less the request would have cost had it read its first `reusable` tokens from cache."""
        missed = max(min(reusable, usage.input_tokens or 0) - (usage.cache_read_tokens or 0), 0)
        rewritten = min(missed, usage.cache_write_tokens or 0)
        paid = rewritten * self.cache_write + (missed - rewritten) * self.input
        return max(paid - missed * self.cache_read, 0) / 1e6
