"""A turn's budget, prices, and the hook after each request. The ledger's tests have the day's and the month's."""

import pytest

from stillframe import Agent, BudgetError, ConfigError, Runtime, UsageError, hooks
from stillframe.testing import ScriptedModel
from tests.support.provider import Say, until

USAGE = {"prompt_tokens": 1000, "completion_tokens": 0}
PRICED = {"model": {"price": {"input": 1000, "output": 0}}}  # so a request costs $1
LOOK = Say("", [("", "look", "{}")], usage=USAGE)


async def test_a_turn_stops_at_its_budget_and_a_retry_goes_on_without_running_tools_again(start, provider):
    looks = []

    async def look() -> str:
        """Look around."""
        looks.append(1)
        return f"look {len(looks)}"

    provider.script(LOOK, LOOK, Say("Found it.", usage=USAGE), LOOK, LOOK, Say("Fine.", usage=USAGE))
    async with start(PRICED | {"budget": {"turn_usd": 1.5}}, tools=[look]) as runtime:
        session = await runtime.session()
        for _ in range(2):  # trying again brings no new money
            with pytest.raises(BudgetError, match=r"budget\.turn_usd") as caught:
                await session.send("Find it", turn_id="t")
            assert (caught.value.spent, caught.value.retry_after, len(provider.requests)) == (2, None, 2)
        runtime.configure(None, {"budget": {"turn_usd": 3}})
        assert (await session.send("Find it", turn_id="t")).text == "Found it." and len(looks) == 2
        runtime.configure(None, None)
        with pytest.raises(BudgetError):
            await session.send("Find more")
        assert (await session.send("Never mind")).text == "Fine."
    assert all(map(type(provider.last).extends, provider.requests[1:], provider.requests))


async def test_what_a_tool_asks_of_another_session_counts_towards_the_turn(start, provider):
    async def look() -> str:
        """Ask a colleague."""
        return (await (await runtime.session()).send("What do you see?")).text

    provider.script(LOOK, Say("Nothing.", usage=USAGE))
    async with start(PRICED | {"budget": {"turn_usd": 2}}, tools=[look]) as runtime:
        with pytest.raises(BudgetError):
            await (await runtime.session()).send("Look")
    assert len(provider.requests) == 2


async def test_an_agent_can_lower_a_budget_and_not_raise_it(start, provider):
    agents = {
        name: Agent(config={"budget": {"daily_usd": usd}}) for name, usd in (("low", 1), ("high", 9), ("no", None))
    }
    provider.defaults["turn"] = Say(usage=USAGE)
    async with start(PRICED | {"budget": {"daily_usd": 2}}, agents=agents) as runtime:
        for name, limit in (("low", 1), ("high", 2), ("no", 2)):
            session = await runtime.session(profile=name, agent=name)
            for _ in range(limit):
                await session.send("Hello")
            with pytest.raises(BudgetError):
                await session.send("Hello")


async def test_a_budget_needs_the_price_of_the_model_that_the_session_uses(start, provider):
    async with start() as runtime:
        session = await runtime.session()
        await session.send("Hello")
        runtime.configure(None, {"budget": {"turn_usd": 1}})
        with pytest.raises(ConfigError, match=r"mock has no known price; set model\.price"):
            await session.send("Hello")
        runtime.configure(None, {"budget": {"turn_usd": 1}, "model": {"default": "newer", **PRICED["model"]}})
        with pytest.raises(ConfigError, match=r"mock has no known price; refresh\(\)"):
            await session.send("Hello")
        assert len(provider.requests) == 1
        await session.refresh()
        [receipt] = (await session.send("Hello")).receipts
    assert receipt.estimated and receipt.cost > 0  # this server reports no usage


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"budget": {"daily_usd": -1}}, "budget.daily_usd"),
        ({"budget": {"turn_usd": float("nan")}}, "budget.turn_usd"),
        ({"budget": {"monthly_usd": "$5"}}, "budget.monthly_usd"),
        ({"budget": 5}, "budget"),
        ({"model": {"price": {"input": 1}}}, "model.price.*output"),
        ({"model": {"price": {"input": 1, "output": 1, "cached": 1}}}, "model.price.*cached"),
    ],
)
async def test_a_bad_amount_is_refused_by_its_key(config, key):
    with pytest.raises(ConfigError, match=key):
        async with Runtime(config=config, model=ScriptedModel()):
            pass


async def test_a_hook_that_fails_or_waits_for_its_own_session_fails_no_turn(start):
    refused = []

    @hooks.after_request
    async def meddle(end):
        with pytest.raises(UsageError):
            await session.send("From the hook")
        refused.append(end.receipt.purpose)
        raise RuntimeError

    async with start({"compression": {"protect_last_n": 0}}, hooks=[meddle]) as runtime:
        session = await runtime.session()
        await session.send("Hello. " * 200)
        [notice] = (await session.send("Hello. " * 200)).notices
        await session.compress()
        await until(lambda: len(refused) == 4)
    assert "'meddle' raised RuntimeError" in notice.message and set(refused) == {"turn", "review", "summary"}
