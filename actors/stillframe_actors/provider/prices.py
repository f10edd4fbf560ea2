"""Prices and windows, from the data that genai-prices ships. Nothing is fetched.

The library is slow to import and its own calculation costs as much as a turn, so a model is looked up once, in a
thread, and the arithmetic is done here. A test holds it to the library's results.
"""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from ..values.caching import EXPLICIT_GPT, cache_seconds
from ..values.events import Notice
from ..values.rates import Price, Rates
from ..values.receipts import Usage
from ..values.snapshot import ModelSpec

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Tariff: TypeAlias = "ModelInfo | Price"  # an entry of the list, or what the configuration says

# These cost about the same wherever they are served. An open model's price says nothing of your own server.
_CLOSED = re.compile(r"claude-|gpt-\d|gemini-|^o\d\b")
_VERSION = re.compile(r"(?<=-)(\d)(?:[-.](\d))?(?![\d.])")
_SELLERS = {"gemini": "google", "bedrock": "aws", "foundry": "anthropic"}
_UNPRICED = ("", "custom", "local", "simulator", "ollama", "vllm", "llamacpp", "lmstudio")


def candidates(model: ModelSpec) -> list[tuple[str, str | None]]:
    """The names and providers to look under, in order. If there is none, the library need not be imported."""
    found: list[tuple[str, str | None]] = []
    if (seller := model.server or model.provider) not in _UNPRICED:
        found.append((model.name, _SELLERS.get(seller, seller)))
    if model.provider != "local" and _CLOSED.search(name := model.name.lower().rpartition("/")[2]):
        found.append((model.claude or name, None))
    return found


def look_up(model: ModelSpec) -> "ModelInfo | None":
    """Find a model's entry in the price list. It blocks, so call it in a thread."""
    return next(filter(None, (_entry(name, provider) for name, provider in candidates(model))), None)


def look_up_family(model: ModelSpec) -> "ModelInfo | None":
    """Find a model's entry or, for a model that is newer than the list, that of its latest predecessor. It blocks."""
    earlier = (_entry(name, None) for name in _earlier_names(model))
    return look_up(model) or next(filter(None, earlier), None)


def _earlier_names(model: ModelSpec) -> Iterator[str]:
    """The model's name with each earlier version in turn: claude-opus-5-5, claude-opus-5-4 and so on."""
    name = model.claude or model.name.lower().rpartition("/")[2]
    if _CLOSED.search(name) and (found := _VERSION.search(name)):
        before, dot = name[: found.start()], "-" if model.claude else "."
        after = "" if model.claude else name[found.end() :]  # a GPT's or Gemini's family follows its version
        version = int(found[1]) * 10 + int(found[2] or 0)
        for major, minor in (divmod(number, 10) for number in range(version, max(version - 20, 0), -1)):
            yield f"{before}{major}{dot}{minor}{after}" if minor else f"{before}{major}{after}"


def _entry(name: str, provider: str | None) -> "ModelInfo | None":
    import genai_prices

    with suppress(LookupError):
        return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider).model
    return None


def price_step(info: "ModelInfo") -> int | None:
    """The prompt size, in tokens, above which the whole request costs more."""
    price = getattr(info.get_prices(datetime.now(UTC)), "input_mtok", None)
    return min((tier.start for tier in getattr(price, "tiers", ())), default=None)


def unpriced(model: ModelSpec) -> tuple[Notice, ...]:
    """A notice for a model that the list lacks, if it is of a family that the list covers."""
    if model.provider in ("local", "simulator") or not _CLOSED.search(model.name.lower().rpartition("/")[2]):
        return ()
    advice = "so receipts have no cost; `pip install --upgrade genai-prices` may add it, or set model.price"
    return (Notice("model", f"the price list does not have {model.name}, {advice}"),)


def budget_problem(model: ModelSpec, tariff: "Tariff | None") -> str | None:
    """Why a budget cannot count this model's requests, if so. OpenRouter states each one's cost itself."""
    if model.server == "openrouter" or (tariff and rates(tariff, model, Usage(), None, time.time())):
        return None
    return f"a budget is set, but {model.name} has no known price"


def cost(info: Tariff, model: ModelSpec, usage: Usage, long_writes: int | None, at: float) -> float | None:
    """Calculate a request's cost in US dollars."""
    found = rates(info, model, usage, long_writes, at)
    return found.cost(usage) if found else None


def rates(info: Tariff, model: ModelSpec, usage: Usage, long_writes: int | None, at: float) -> Rates | None:
    """A request's prices. `long_writes` is the part of its cache write with the longer TTL, if that was reported."""
    if isinstance(info, Price):
        return info.rates()
    prices = vars(info.get_prices(datetime.fromtimestamp(at, UTC)))
    if prices.get("input_mtok") is None:
        return None

    def rate(name: str, otherwise: float) -> float:
        return otherwise if (price := prices.get(name)) is None else _at_size(price, usage.input_tokens or 0)

    if long_writes is not None and usage.cache_write_tokens:
        long_share = min(long_writes / usage.cache_write_tokens, 1)
    else:
        long_share = float(cache_seconds(model) >= 3600 and bool(model.claude or model.gpt >= EXPLICIT_GPT))
    base = rate("input_mtok", 0)
    write = rate("cache_write_mtok", base)
    if long_share:
        long_write = rate("cache_write_1h_mtok", base * 2 if model.claude else base * 2.5 if model.gpt else write)
        write += (long_write - write) * long_share
    return Rates(base, rate("output_mtok", 0), rate("cache_read_mtok", base), write, rate("requests_kcount", 0) / 1000)


def _at_size(price: Any, input_tokens: int) -> float:
    """Choose a price's tier. One applies to the whole request once its prompt passes the tier's start."""
    if not hasattr(price, "tiers"):
        return float(price)
    return float(next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base))
