from datetime import UTC, datetime

import genai_prices
import pytest

from stillframe.testing import ManualClock
from tests.providers.wire import (
    CHAT,
    CLAUDE,
    GPT,
    Canned,
    Simulated,
    chat,
    hosted,
    messages,
    one_backend,
    responses,
    text_block,
    text_item,
)


async def cost(stream, settings, **options):
    async with hosted(Canned(stream), settings, **options) as runtime:
        return (await (await runtime.session()).send("Hello")).receipts[0].cost


def counted(total, **details):
    return chat({"content": "Hi"}, usage={"prompt_tokens": total, "completion_tokens": 70, **details})


@one_backend
@pytest.mark.parametrize("total", [5000, 400_000])
@pytest.mark.parametrize(
    ("provider", "seller", "name"),
    [
        ("anthropic", "anthropic", CLAUDE),
        ("anthropic", "anthropic", "claude-haiku-5-5"),
        ("openai", "openai", GPT),
        ("openai", "openai", "gpt-4o-mini"),
        ("gemini", "google", "gemini-2.5-pro"),
        ("deepseek", "deepseek", "deepseek-chat"),
        ("groq", "groq", "openai/gpt-oss-120b"),
    ],
)
async def test_a_receipts_cost_is_what_the_price_library_calculates(provider, seller, name, total):
    stream = counted(total, prompt_tokens_details={"cached_tokens": 3000, "cache_write_tokens": 1000})
    usage = genai_prices.Usage(input_tokens=total, output_tokens=70, cache_read_tokens=3000, cache_write_tokens=1000)
    settings = {"provider": provider, "default": name, "api_mode": CHAT}
    async with hosted(Canned(stream), settings, clock=ManualClock()) as runtime:
        receipt = (await (await runtime.session()).send("Hello")).receipts[0]
    when = datetime.fromtimestamp(receipt.at, UTC)
    expected = genai_prices.calc_price(usage, name, provider_id=seller, genai_request_timestamp=when).total_price
    assert receipt.cost == pytest.approx(float(expected))


async def test_claudes_one_hour_writes_cost_twice_the_input_price():
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 3000}
    stream = messages(text_block("Hi"), usage=usage | {"cache_creation": {"ephemeral_1h_input_tokens": 2000}})
    plain = messages(text_block("Hi"), usage={"input_tokens": 2000 * 2 + 1250})
    settings = {"provider": "anthropic", "default": CLAUDE}
    assert await cost(stream, settings) == pytest.approx(await cost(plain, settings))


async def test_openais_twelve_hour_writes_cost_more_than_its_short_ones():
    def written(long):
        details = {"cache_write_tokens": 3000, "cache_write_tokens_details": {"ttl_12h_tokens": long}}
        return responses(text_item("Hi"), usage={"input_tokens": 3000, "input_tokens_details": details})

    settings = {"provider": "openai", "default": GPT}
    assert await cost(written(3000), settings) > await cost(written(0), settings) > 0


async def test_openrouters_own_figure_comes_before_the_price_list():
    assert await cost(counted(10, cost=0.25), {"provider": "openrouter", "default": f"openai/{GPT}"}) == 0.25


@pytest.mark.parametrize("settings", [{"provider": "openai", "default": "unheard-of"}, {"default": "deepseek-chat"}])
async def test_an_unknown_model_or_your_own_server_has_no_cost(settings):
    assert await cost(counted(10), {**settings, "api_mode": CHAT}) is None


async def test_summaries_and_reviews_have_receipts_with_a_cost():
    sections = {"memory": {"nudge_interval": 10}, "compression": {"protect_last_n": 0}}
    async with hosted(Simulated(), {"provider": "anthropic", "default": CLAUDE}, **sections) as runtime:
        session = await runtime.session()
        await session.send("Hello")
        await session.compress()
        receipts = await session.receipts()
    assert sorted(receipt.purpose for receipt in receipts) == ["review", "summary", "turn"]
    assert all(receipt.cost > 0 and receipt.simulated for receipt in receipts)
