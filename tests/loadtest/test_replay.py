"""`--replay`, judged by running the same agent again under other settings."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from stillframe import Agent, Runtime, hooks
from stillframe.loadtest.simulated_time import SimulatedClock, run_in_simulated_time
from stillframe.simulator import Simulator, SimulatorOptions
from tests.support.files import write
from tests.support.provider import Fail, Say

TURNS = 14


def run_agent(home, on_drift="hold", cache_ttl="5m", keep_alive="off", model=None, seed=1, **simulator):
    """Three chats of an agent with a tool, a hook, reviews, summaries and changing memory. Returns their cost."""
    clock, costs = SimulatedClock(), []
    config = {
        "model": model or {"provider": "anthropic", "default": "claude-sonnet-5-5", "context_length": 24_000},
        "context": {"on_drift": on_drift},
        "prompt_caching": {"cache_ttl": cache_ttl, "keep_alive": keep_alive},
    }

    async def order(number: int) -> str:
        """Look up an order."""
        return f"Order {number} holds " + "a box of nails, " * 150

    @hooks.pre_llm_call
    async def account(start):
        return hooks.Inject("The account is in good standing. " * 10)

    async def chat(runtime, number):
        chance, profile = random.Random(seed * 10 + number), f"user-{number % 2}"
        await anyio.sleep(100 * number)
        session = await runtime.session(f"chat-{number}", profile=profile, instructions="Be kind to all. " * 1500)
        for turn in range(TURNS):
            await anyio.sleep(chance.choice([20, 40, 90, 200, 400, 700, 1500, 5000]))
            if chance.random() < 0.2:
                write(home / f"profiles/{profile}/memories/USER.md", f"The user sits at desk {number}-{turn}.")
            fact = json.dumps({"action": "add", "target": "memory", "content": f"Chat {number} got to turn {turn}."})
            look_up = f'call order {{"number": {turn}}}'
            await session.send(chance.choice(["Hello there.", look_up, look_up, "Thank you.", f"call memory {fact}"]))

    async def main():
        options = SimulatorOptions(output_tokens=60, first_token_seconds=0.5, **simulator)
        model = Simulator(options, clock)
        async with Runtime(home, config=config, tools=[order], hooks=[account], model=model, clock=clock) as runtime:
            async with anyio.create_task_group() as tasks:
                for number in range(3):
                    tasks.start_soon(chat, runtime, number)
            await anyio.sleep(5)
            for number in range(3):
                session = await runtime.session(f"chat-{number}", profile=f"user-{number % 2}")
                costs.extend(receipt.cost for receipt in await session.receipts())

    run_in_simulated_time(main())
    return sum(costs)


def by_settings(report):
    return {(run["on_drift"], run["cache_ttl"], run["keep_alive"]): run for run in report["runs"]}


@pytest.fixture(scope="module")
def recorded(loadtest, tmp_path_factory):
    cost = run_agent(home := tmp_path_factory.mktemp("recorded"))
    return home, cost, loadtest.report("--compare --replay", home)


def test_under_the_settings_that_were_used_the_cost_is_the_recorded_one(recorded):
    _, cost, report = recorded
    run = by_settings(report)["hold", "5m", "off"]
    assert report["recorded_cost"] == pytest.approx(cost) and run["cost"] == pytest.approx(cost, rel=0.02)
    assert set(run["requests"]) == {"turn", "summary", "review"} and run["turns"] == 3 * TURNS
    assert run["stale_turns"] == report["as_recorded"]["stale_turns"] > 0
    assert len(report["runs"]) == 16 and report["notices"] == []


@pytest.mark.parametrize(
    "settings",
    [("notify", "5m", "auto"), ("rebuild", "1h", "off")],
)
def test_a_real_rerun_is_predicted_and_predicts_the_first_run_in_turn(loadtest, recorded, home, settings):
    _, first_cost, report = recorded
    cost = run_agent(home, *settings)
    assert cost != pytest.approx(first_cost, rel=0.05)
    assert by_settings(report)[settings]["cost"] == pytest.approx(cost, rel=0.05)
    back = loadtest.report("--compare --replay", home)
    assert by_settings(back)[settings]["cost"] == pytest.approx(cost, rel=0.02)
    assert by_settings(back)["hold", "5m", "off"]["cost"] == pytest.approx(first_cost, rel=0.05)
    assert tuple(back["as_recorded"][key] for key in ("on_drift", "cache_ttl", "keep_alive")) == settings


@pytest.mark.parametrize("in_file", [True, False])
def test_a_price_of_your_own_is_kept_under_the_other_ttl(loadtest, home, tmp_path, in_file):
    """In the file it can have any shape. From code only the receipts show it, so it is taken as a discount."""

    def model(write_price):
        price = {"input": 1, "output": 5, "cache_read": 0.2 if in_file else 0.05, "cache_write": write_price}
        return {"provider": "anthropic", "default": "claude-sonnet-5-5", "context_length": 24_000, "price": price}

    if in_file:
        write(home / "config.yaml", json.dumps({"model": model(1.25)}))
    cost, rerun = run_agent(home, model=model(1.25)), run_agent(tmp_path / "rerun", "hold", "1h", "auto", model(2))
    report = loadtest.report("--compare --replay", home)
    assert by_settings(report)["hold", "5m", "off"]["cost"] == pytest.approx(cost, rel=0.02)
    assert by_settings(report)["hold", "1h", "auto"]["cost"] == pytest.approx(rerun, rel=0.05)
    assert any("other prices" in notice for notice in report["notices"]) != in_file


def test_each_rerun_is_predicted_unless_it_needs_other_summaries(loadtest, tmp_path, long):
    """A replay keeps summaries where they were, though notes can push a session over the threshold."""
    if not long:
        pytest.skip("48 runs of the agent; needs --long")
    errors, moved = [], []
    for seed in (1, 2, 3):
        run_agent(home := tmp_path / str(seed), seed=seed)
        for settings, run in by_settings(loadtest.report("--compare --replay", home)).items():
            cost = run_agent(rerun := tmp_path / f"{seed}-{'-'.join(settings)}", *settings, seed=seed)
            same = loadtest.run("--replay", rerun)["requests"].get("summary") == run["requests"].get("summary")
            (errors if same else moved).append(round(abs(run["cost"] / cost - 1), 4))
    print(f"with as many summaries: {sorted(errors)}; with more or fewer: {sorted(moved)}")
    assert len(errors) > len(moved) and max(errors) < 0.05


def test_a_delegates_session_is_replayed_without_pings(loadtest, home, tmp_path):
    async def delegate_twice(home, keep_alive):
        clock, handbook = SimulatedClock(), "Be kind to all. " * 1500
        agents = {"desk": Agent(instructions=handbook, delegates=["clerk"]), "clerk": Agent(instructions=handbook)}
        model = {"provider": "anthropic", "default": "claude-sonnet-5-5"}
        config = {"model": model, "prompt_caching": {"keep_alive": keep_alive}}
        async with Runtime(home, config=config, agents=agents, model=Simulator(clock=clock), clock=clock) as runtime:
            session = await runtime.session(agent="desk")
            for pause in (0, 700):
                await anyio.sleep(pause)
                await session.send('call clerk {"task": "Count the nails."}')
            totals[keep_alive] = await runtime.usage(by=["agent", "purpose"])

    totals = {}
    run_in_simulated_time(delegate_twice(home, "off"))
    run_in_simulated_time(delegate_twice(tmp_path / "rerun", "auto"))
    real = {(row.agent, row.purpose): row.requests for row in totals["auto"]}
    assert real == {("clerk", "turn"): 2, ("desk", "keep_alive"): 2, ("desk", "turn"): 4}
    run = loadtest.run("--keep-alive auto --replay", home)
    assert run["requests"] == {"turn": 6, "keep_alive": 2}
    assert run["cost"] == pytest.approx(sum(row.cost for row in totals["auto"]), rel=0.05)


def test_a_fallbacks_requests_keep_their_own_price(loadtest, home, provider):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 0}}
    provider.script(Say(usage=usage), Fail(503), Say(usage=usage))
    spare = {"default": "spare", "base_url": provider.url, "price": {"input": 3000, "output": 0}}
    model = {"price": {"input": 1000, "output": 0}, "fallbacks": [spare]}
    write(home / "config.yaml", json.dumps(provider.config(model=model, agent={"api_max_retries": 0})))

    async def chat():
        async with Runtime(home) as runtime:
            for _ in range(2):
                await (await runtime.session("s")).send("Hello")

    anyio.run(chat)
    report = loadtest.report("--on-drift rebuild --replay", home)
    assert report["recorded_cost"] == report["runs"][0]["cost"] == 4 and report["notices"] == []


def test_evictions_are_carried_over_and_named(loadtest, home):
    cost = run_agent(home, capacity_blocks=2)
    report = loadtest.report("--on-drift hold --replay", home)
    assert report["runs"][0]["misses"]["evicted"] and report["runs"][0]["cost"] == pytest.approx(cost, rel=0.02)
    assert "departed from its rules" in report["notices"][0]


def test_the_home_is_unchanged_and_the_gate_and_profile_apply(loadtest, recorded, scratch, tmp_path):
    home, cost, _ = recorded

    def listing():
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in home.rglob("*")}

    before = listing()
    assert "is over --max-cost" in loadtest(f"--max-cost {cost * 0.9} --replay", home, code=1).stderr
    loadtest(f"--max-cost {cost * 0.9} --cache-ttl 1h --html", tmp_path / "report.html", "--replay", home)
    assert loadtest.report("-p user-1 --replay", home)["sessions"] == 1
    assert listing() == before and not list(scratch.iterdir())


def test_a_home_of_the_first_release_is_replayed_and_not_upgraded(loadtest, home):
    database = Path(shutil.copy(Path(__file__).parents[1] / "store/formats/1.db", home / "stillframe.db"))
    before = database.read_bytes()
    report = loadtest.report("--compare --replay", home)
    assert report["as_recorded"]["turns"] and database.read_bytes() == before and list(home.iterdir()) == [database]


def test_a_home_with_nothing_to_replay_is_refused(loadtest, home):
    assert "does not exist" in loadtest.refusal("--replay", home)
    with closing(sqlite3.connect(home / "stillframe.db")):
        assert "no stored turn" in loadtest.refusal("--replay", home)
    write(home / "stillframe.db", "not a database, whatever its name says")
    assert "cannot be read" in loadtest.refusal("--replay", home)
