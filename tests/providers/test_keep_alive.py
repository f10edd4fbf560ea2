"""Keep-alive pings, on the wire."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest

from stillframe import ConfigError, Runtime
from stillframe.simulator import Simulator
from stillframe.testing import ManualClock, ScriptedModel
from tests.support.files import write

CLAUDE = {"provider": "anthropic", "default": "claude-sonnet-5-5"}
HANDBOOK = "Orders can be returned within 30 days. " * 500


class Rig:
    """The simulator and a clock, and each request that passed."""

    def __init__(self):
        self.clock, self.requests = ManualClock(), []
        self.simulator = Simulator(clock=self.clock)

    def post(self, request):
        self.requests.append(request)
        return self.simulator.post(request)

    @property
    def pings(self):
        return [json.loads(request.body) for request in self.requests if request.purpose == "keep_alive"]

    def runtime(self, home=None, model=CLAUDE, keep_alive="auto", tools=(), **config):
        config = {"model": model, "prompt_caching": {"keep_alive": keep_alive}, **config}
        return Runtime(home, config=config, tools=tools, model=self, clock=self.clock)

    @asynccontextmanager
    async def chat(self, *arguments, **options):
        async with self.runtime(*arguments, **options) as runtime:
            session = await runtime.session("s", profile="ada", instructions=HANDBOOK)
            await session.send("Hello")
            yield runtime, session

    async def wait(self, intervals, seconds=270):
        """Let that many intervals pass, each once the session's pings are asleep or have ended."""
        for _ in range(intervals):
            await self.settle()
            self.clock.advance(seconds)
        await self.settle()

    async def settle(self):
        while any(_is_at_work(task) for task in anyio.get_running_tasks()):
            await anyio.sleep(0.001)


def _frames(task):
    chain, coroutine = {}, task.coro
    while frame := getattr(coroutine, "cr_frame", None):
        chain[frame.f_code.co_qualname], coroutine = frame, coroutine.cr_await
    return chain


def _is_at_work(task):
    """Whether this task sends pings, and is not waiting for a time that has yet to come."""
    chain = _frames(task)
    sleep = chain.get("ManualClock.sleep")
    return "KeepAlive.run" in chain and (not sleep or sleep.f_locals["woken"].is_set())


@pytest.fixture
def rig():
    return Rig()


@pytest.mark.parametrize(
    ("model", "interval", "changes"),
    [
        (CLAUDE, 270, {"stream": False, "max_tokens": 0}),
        (
            {"provider": "openai", "default": "gpt-6.2-sol"},
            1770,
            {"stream": False, "prompt_cache_options": {"prewarm": True}},
        ),
        ({"provider": "openrouter", "default": "anthropic/claude-sonnet-5.5"}, 270, {"max_tokens": 16}),
    ],
)
async def test_pings_repeat_the_last_request_and_make_the_next_turn_a_hit(rig, home, model, interval, changes):
    async with rig.chat(home, model) as (runtime, session):
        [before], history = await runtime.sessions(profile="ada"), await session.history()
        await rig.wait(2, interval)
        assert rig.pings == [json.loads(rig.requests[0].body) | changes] * 2
        assert (await runtime.sessions(profile="ada"), await session.history()) == ([before], history)
        rig.clock.advance(100)
        await session.send("Back again")
        receipts = (await session.receipts())[1:]
    assert [(each.purpose, each.cache) for each in receipts] == [*[("keep_alive", "hit")] * 2, ("turn", "hit")]
    assert all(each.cost and not each.error for each in receipts)


@pytest.mark.parametrize(("setting", "pings"), [("auto", 6), (14, 2), ("off", 0), (False, 0)])
async def test_pings_end_when_they_stop_paying_or_the_minutes_are_over(rig, setting, pings):
    async with rig.chat(keep_alive=setting, limits={"idle_seconds": 60}):
        await rig.wait(8)
    assert len(rig.pings) == pings


@pytest.mark.parametrize(
    "event", ["delete", "erase", "move", "memory off", "storing off", "pings off", "refresh", "nap"]
)
async def test_no_ping_follows(rig, home, event):
    async with rig.chat(home) as (runtime, session):
        await rig.wait(1)
        match event:
            case "delete":
                await session.delete()
            case "erase":
                await runtime.delete_profile("ada")
            case "move":
                async with rig.runtime(home, keep_alive="off") as other:
                    await (await other.session("s", profile="ada")).send("Over here")
            case "memory off":
                runtime.configure("ada", {"memory": {"memory_enabled": False}, "sessions": {"persist": True}})
            case "storing off":
                runtime.configure("ada", {"sessions": {"persist": False}})
            case "pings off":
                runtime.configure("ada", {"prompt_caching": {"keep_alive": "off"}})
            case "refresh":
                await session.refresh()
            case "nap":
                rig.clock.advance(31)
        await rig.wait(2)
    assert len(rig.pings) == 1


async def test_pings_are_in_the_ledger_and_end_at_the_days_budget(rig, home):
    async with rig.chat(home, budget={"turn_usd": 1e-6}) as (runtime, session):  # which pings are no part of
        await rig.wait(2)
        pings, turn = await runtime.usage(by=["purpose"])
        assert (pings.purpose, pings.requests) == ("keep_alive", 2) and 0 < pings.cost < turn.cost
        runtime.configure("ada", {"budget": {"daily_usd": turn.cost + pings.cost * 1.25}})
        await rig.wait(2)
        assert len(rig.pings) == 3
        runtime.configure("ada", None)
        [notice] = (await session.send("Again")).notices
    assert notice.source == "keep_alive" and "budget.daily_usd" in notice.message


async def test_auto_goes_by_a_price_in_the_configuration(rig):
    price = {"input": 1, "output": 1, "cache_read": 0.1, "cache_write": 1.25}
    async with rig.chat(model=CLAUDE | {"price": price}):
        await rig.wait(5)
    assert len(rig.pings) == 3


async def test_a_slow_tool_is_waited_for_with_a_warm_cache(rig):
    async def slow() -> str:
        """Take a long time."""
        await rig.wait(2)
        return "done"

    async with rig.chat(tools=[slow]) as (_, session):
        reply = await session.send("call slow")
    assert [receipt.cache for receipt in reply.receipts] == ["hit", "hit"] and len(rig.pings) == 2


async def test_a_cache_that_pings_kept_warm_is_not_rebuilt_as_cold(rig, home):
    async with rig.chat(home, context={"on_drift": "rebuild_when_cold"}) as (_, session):
        write(home / "profiles/ada/memories/USER.md", "Sails a ketch.")
        await rig.wait(2)
        assert (await session.send("Warm?")).stale == ["USER.md"]
        await rig.wait(8)
        assert (await session.send("Cold?")).stale == []


async def test_a_ping_that_fails_or_misses_is_the_last(rig):
    async with rig.chat(model={**CLAUDE, "default": "claude-sonnet-4-5", "reasoning_effort": "low"}) as (_, session):
        await rig.wait(3)
        [notice] = (await session.send("Again")).notices
    assert not rig.pings and "thinking budget" in notice.message
    async with rig.chat():
        rig.simulator = Simulator(clock=rig.clock)
        await rig.wait(3)
    assert len(rig.pings) == 1


async def test_pings_keep_no_more_sessions_loaded_than_the_limit(rig):
    async with rig.chat(limits={"resident_sessions": 2}) as (runtime, _):
        for _ in range(4):
            await (await runtime.session(instructions=HANDBOOK)).send("Hello")
        await rig.wait(1)
    assert len(rig.pings) == 2


async def test_a_notice_says_why_a_model_gets_no_pings(rig):
    async with Runtime(config={"prompt_caching": {"keep_alive": 10}}, model=ScriptedModel("One.")) as runtime:
        [notice] = (await (await runtime.session()).send("Hello")).notices
    assert "did not report its cached tokens" in notice.message
    async with rig.chat(model={"provider": "simulator", "default": "unlisted"}) as (_, session):
        assert any("auto needs a price" in notice.message for notice in (await session.send("Again")).notices)
        await rig.wait(2)
    assert not rig.pings


async def test_with_keep_alive_off_an_idle_session_has_no_further_task(rig):
    counts = []
    for setting in ("off", "auto"):
        async with rig.chat(keep_alive=setting):
            counts.append(sum("KeepAlive.run" in _frames(task) for task in anyio.get_running_tasks()))
    assert counts == [0, 1]


@pytest.mark.parametrize("value", ["sometimes", "true", "-1", "100000"])
async def test_a_bad_setting_says_what_is_allowed(home, value):
    write(home / "config.yaml", f"prompt_caching: {{keep_alive: {value}}}")
    with pytest.raises(ConfigError, match="off, auto, or a number of minutes"):
        async with Runtime(home, model=ScriptedModel()):
            pass
