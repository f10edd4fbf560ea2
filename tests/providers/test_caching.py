"""Where markers go, judged by what the simulator bills; and the cause given for each miss."""

import json

import anyio
import pytest

from stillframe.simulator import Answer, Call
from stillframe.testing import ManualClock
from tests.providers.wire import CHAT, CLAUDE, GPT, PICTURE, Canned, Simulated, hosted, saying, weather
from tests.support.files import write
from tests.support.provider import until

ANTHROPIC = {"provider": "anthropic", "default": CLAUDE}
OPENROUTER = {"provider": "openrouter", "default": "anthropic/claude-opus-5.5"}
OPENAI = {"provider": "openai", "default": GPT}
OPENAI_CHAT = {**OPENAI, "api_mode": CHAT}

with_markers = pytest.mark.parametrize(
    "settings", [ANTHROPIC, OPENROUTER, OPENAI, OPENAI_CHAT], ids=["anthropic", "openrouter", "responses", "chat"]
)
with_claude = pytest.mark.parametrize("settings", [ANTHROPIC, OPENROUTER], ids=["anthropic", "openrouter"])

TIER_TOKENS = 2000  # by the simulator's count, of SOUL.md and of the instructions
RULES = "rule " * (TIER_TOKENS * 4 // 5)


@pytest.fixture
def home(home):
    write(home / "SOUL.md", "soul " * (TIER_TOKENS * 4 // 5))
    return home


async def first_usage(runtime, text="Hello", instructions=RULES, **options):
    return (await (await runtime.session(instructions=instructions, **options)).send(text)).usage


def unread(usage):
    return usage.input_tokens - usage.cache_read_tokens


@with_markers
async def test_each_request_reads_the_whole_of_the_one_before(home, settings):
    async with hosted(Simulated(), settings, home=home, tools=[weather]) as runtime:
        session = await runtime.session()
        for text in ["Hello", 'call weather {"city": "Oslo"}', "Thanks"]:
            await session.send(text, images=[PICTURE] * (text == "Hello"))
        receipts = await session.receipts()
    assert [r.usage.cache_read_tokens for r in receipts] == [0, *(r.usage.input_tokens for r in receipts[:-1])]
    assert [(r.cache, r.miss_cause) for r in receipts] == [("miss", "first_request"), *[("hit", None)] * 3]


@with_markers
async def test_a_new_session_reads_every_tier_that_it_shares_with_a_sibling(home, settings):
    async with hosted(Simulated(), settings, home=home) as runtime:
        await runtime.memory("bob").add("user", "Likes tea")
        await first_usage(runtime, profile="alice")
        same = await first_usage(runtime, "Other words", profile="alice")
        other_memory = await first_usage(runtime, profile="bob")
        other_project = await first_usage(runtime, instructions="Be brief.")
    assert unread(same) < 10
    assert same.cache_read_tokens > other_memory.cache_read_tokens > 2 * TIER_TOKENS
    assert other_memory.cache_read_tokens - other_project.cache_read_tokens == pytest.approx(TIER_TOKENS, abs=20)


@with_markers
async def test_a_rebuild_after_a_memory_change_bills_the_stable_and_context_tiers_as_reads(home, settings):
    async with hosted(Simulated(), settings, home=home, compression={"protect_last_n": 0}) as runtime:
        session = await runtime.session(instructions=RULES)
        await session.send("Hello")
        await runtime.memory().add("user", "Likes tea")
        await session.compress()
        reply = await session.send("Again")
        summary = next(receipt for receipt in await session.receipts() if receipt.purpose == "summary")
    assert summary.cache == "hit"
    assert reply.usage.cache_read_tokens > 2 * TIER_TOKENS and unread(reply.usage) < 300
    assert (reply.receipts[0].miss_cause, reply.receipts[0].miss_detail) == (
        "rebuild",
        "trigger: compress; changed: USER.md",
    )


@with_claude
@pytest.mark.parametrize("count", [3, 30])
async def test_many_tool_results_take_no_more_than_four_markers_and_lose_no_hit(home, settings, count):
    calls = tuple(Call("weather", {"city": str(number)}) for number in range(count))
    model = Simulated(respond=lambda question: Answer(calls=calls * (question.tool_rounds < 2)))
    async with hosted(model, settings, home=home, tools=[weather]) as runtime:
        reply = await (await runtime.session(instructions=RULES)).send("Everywhere")
    assert [request.body.count(b'"cache_control"') for request in model.requests] == [4, 4, 4]
    assert [r.usage.cache_read_tokens for r in reply.receipts[1:]] == [r.usage.input_tokens for r in reply.receipts[:2]]


@pytest.mark.parametrize(
    ("settings", "ttl", "seconds"),
    [
        (ANTHROPIC, "5m", 300),
        (ANTHROPIC, "1h", 3600),
        (OPENROUTER, "1h", 3600),
        (OPENAI, "5m", 1800),
        ({**OPENAI, "default": "gpt-5.5"}, "5m", 24 * 3600),
        ({**OPENAI, "extra_body": {"prompt_cache_options": {"ttl": "12h"}}}, "5m", 12 * 3600),
    ],
)
async def test_a_prefix_lasts_for_its_ttl_and_then_the_miss_says_so(home, settings, ttl, seconds):
    clock, found = ManualClock(), []
    async with hosted(Simulated(clock), settings, home=home, clock=clock, prompt_caching={"cache_ttl": ttl}) as runtime:
        session = await runtime.session()
        for pause in (0, seconds - 1, seconds + 1):
            clock.advance(pause)
            found += (await session.send("Hello")).receipts
    assert [receipt.miss_cause for receipt in found] == ["first_request", None, "ttl_expired"]
    assert found[-1].miss_detail == f"idle for {seconds + 1:,} s; the cache lasts {seconds:,} s"


async def test_a_prompt_too_short_to_cache_is_named_as_the_cause():
    async with hosted(Simulated(), {**ANTHROPIC, "default": "claude-haiku-4-5"}) as runtime:
        session = await runtime.session()
        receipts = [(await session.send(text)).receipts[0] for text in ("Hello", "word " * 4000, "Go on", "Go on")]
    assert [receipt.miss_cause for receipt in receipts] == ["below_minimum", "below_minimum", None, None]
    assert receipts[0].miss_detail.endswith("this model caches from 4,096")


async def test_a_miss_that_nothing_of_ours_explains_is_an_eviction(home):
    async with hosted(Simulated(capacity_blocks=400), {}, home=home) as runtime:
        session = await runtime.session()
        await session.send("Hello")
        assert (await session.send("Again")).receipts[0].cache == "hit"
        write(home / "profiles/crowd/SOUL.md", "Someone else.")
        await first_usage(runtime, "word " * 6000, profile="crowd")
        assert (await session.send("Again")).receipts[0].miss_cause == "evicted"


async def test_the_miss_at_claudes_first_image_is_explained(home):
    async with hosted(Simulated(), ANTHROPIC, home=home) as runtime:
        session = await runtime.session()
        await session.send("word " * 500)
        first, second = [(await session.send("Look", images=[PICTURE])).receipts[0] for _ in range(2)]
    assert first.usage.cache_read_tokens > TIER_TOKENS and "first image" in first.miss_detail
    assert second.cache == "hit"


async def test_a_provider_that_gives_no_figure_is_neither_a_hit_nor_a_miss():
    async with hosted(Canned(saying(CHAT, "Hi")), {}) as runtime:
        reply = await (await runtime.session()).send("Hello")
    receipt = reply.receipts[0]
    assert (receipt.cache, receipt.miss_cause, reply.usage.cache_read_tokens) == ("not_reported", None, None)


async def crowd(runtime, size=12):
    usages = []

    async def one(number):
        usages.append(await first_usage(runtime, f"I am {number}", profile=f"p{number % 3}"))

    for number in range(3):
        await runtime.memory(f"p{number}").add("user", f"Is number {number}")
    async with anyio.create_task_group() as tasks:
        for number in range(size):
            tasks.start_soon(one, number)
    return usages


@with_markers
async def test_on_a_cold_prefix_one_session_writes_and_the_rest_read(home, settings):
    model = Simulated(first_token_seconds=0.05)
    async with hosted(model, settings, home=home, prompt_caching={"cold_wait": 60}) as runtime:
        reads = sorted(usage.cache_read_tokens for usage in await crowd(runtime))
    assert reads[0] == 0 and reads[1] > 2 * TIER_TOKENS


@pytest.mark.parametrize("cold_wait", [0, 0.05])
async def test_the_wait_for_a_leader_that_never_answers_is_bounded(home, cold_wait):
    clock = ManualClock()
    model = Simulated(clock, first_token_seconds=1)
    async with (
        hosted(model, ANTHROPIC, home=home, prompt_caching={"cold_wait": cold_wait}) as runtime,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(crowd, runtime)
        await until(lambda: len(model.requests) == 12)
        tasks.cancel_scope.cancel()
    assert len({json.dumps(body["system"][:2]) for body in model.bodies}) == 1


async def test_a_leader_that_is_cancelled_hands_over_at_once(start, provider):
    provider.hold("")
    async with start({"prompt_caching": {"cold_wait": 3600}}) as runtime, anyio.create_task_group() as tasks:
        leader, follower = await runtime.session(), await runtime.session()
        tasks.start_soon(leader.send, "First")
        await until(lambda: provider.requests)
        tasks.start_soon(follower.send, "Second")
        await anyio.sleep(0.1)
        assert len(provider.requests) == 1
        await leader.cancel()
        await until(lambda: len(provider.requests) == 2)
