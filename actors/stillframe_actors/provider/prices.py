"""Prices and windows, from the data that genai-prices ships. Nothing is fetched.

The library is slow to import and its own calculation costs as much as a turn, so a model is looked up once, in a
thread, and the arithmetic is done here. A test holds it to the library's results.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ..values.caching import cache_seconds
from ..values.receipts import Usage
from ..values.snapshot import ModelSpec

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# These cost about the same wherever they are served. An open model's price says nothing of your own server.
_CLOSED = re.compile(r"claude-|gpt-\d|gemini-|^o\d\b")
_UNPRICED = ("", "custom", "local", "simulator", "ollama", "vllm", "llamacpp", "lmstudio")


def candidates(model: ModelSpec) -> list[tuple[str, str | None]]:
    """The names and providers to look under, in order. If there is none, the library need not be imported."""
    found: list[tuple[str, str | None]] = []
    if (seller := model.server or model.provider) not in _UNPRICED:
        found.append((model.name, "google" if seller == "gemini" else seller))
    if model.provider != "local" and _CLOSED.search(name := model.name.lower().rpartition("/")[2]):
        found.append((model.claude or name, None))
    return found


def look_up(model: ModelSpec) -> "ModelInfo | None":
    """Blocks."""
    for name, provider in candidates(model):
        from genai_prices.data_snapshot import get_snapshot

        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, provider, None)[1]
    return None


def cost(info: "ModelInfo", model: ModelSpec, usage: Usage, long_writes: int | None, at: float) -> float | None:
    """In US dollars. `long_writes` is the part of the cache write that has the longer TTL, if that was reported."""
    prices, total = vars(info.get_prices(datetime.fromtimestamp(at, UTC))), usage.input_tokens
    if total is None or prices.get("input_mtok") is None:
        return None

    def rate(name: str, otherwise: float) -> float:
        return otherwise if (price := prices.get(name)) is None else _at_size(price, total)

    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    if long_writes is None:
        long_writes = written if cache_seconds(model) >= 3600 else 0
    base = rate("input_mtok", 0)
    write = rate("cache_write_mtok", base)
    long_write = rate("cache_write_1h_mtok", base * 2 if model.claude else base * 2.5 if model.gpt else write)
    millionths = (
        max(total - read - written, 0) * base
        + read * rate("cache_read_mtok", base)
        + max(written - long_writes, 0) * write
        + long_writes * long_write
        + (usage.output_tokens or 0) * rate("output_mtok", 0)
    )
    return millionths / 1e6 + rate("requests_kcount", 0) / 1000


def _at_size(price: Any, input_tokens: int) -> float:
    """A tiered price applies to the whole request once its prompt passes the tier's start."""
    if not hasattr(price, "tiers"):
        return float(price)
    return float(next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base))
