"""The ledger and the budgets that read it, on SQLite and PostgreSQL."""

from datetime import UTC, date, datetime, timedelta

import anyio
import pytest

from stillframe import Agent, BudgetError, Runtime, UsageError, hooks
from stillframe.events import TextDelta
from stillframe.testing import ManualClock
from tests.store.formats.make_dialects import MODELS, speaking
from tests.store.test_copy import copy
from tests.store.test_upgrade import restore, store_url  # noqa: F401
from tests.support import postgres
from tests.support.files import files_holding
from tests.support.provider import Fail, Say, until

USAGE = {"prompt_tokens": 900, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 0}}
PRICED = {"model": {"price": {"input": 1000, "output": 2000, "cache_read": 100}}}  # so a request costs $1
NOON = datetime(2027, 1, 30, 12, tzinfo=UTC).timestamp()


@pytest.fixture(autouse=True)
def reports_usage(provider):
    provider.defaults = {purpose: Say(text, usage=USAGE) for purpose, text in provider.defaults.items()}


async def say(runtime, profile=None, id="s", **options):
    return await (await runtime.session(id, profile=profile, **options)).send("Hello")


async def spending(runtime, *by, **options):
    rows = await runtime.usage(by=by, **options)
    return [(*(getattr(row, key) for key in by), row.requests, round(row.cost, 6)) for row in rows]


async def test_every_request_is_counted_and_reaches_the_hook(start, provider):
    heard = []

    @hooks.after_request
    async def listen(end):
        heard.append(end)

    provider.script(Fail(503, headers={"retry-after": "0"}))
    config = PRICED | {"memory": {"nudge_interval": 3}, "compression": {"protect_last_n": 0}}
    async with start(config, hooks=[listen]) as runtime:
        session = await runtime.session("s", profile="ada")
        for _ in range(3):
            await session.send("Hello. " * 200)
        await until(lambda: len(heard) == 5)
        await session.compress()
        assert await spending(runtime, "purpose") == [("review", 1, 1), ("summary", 1, 1), ("turn", 4, 3)]
        [total] = await runtime.usage()
        assert [end.receipt for end in heard] == await session.receipts()
    assert (total.requests, total.failed, total.unpriced) == (len(provider.requests), 1, 0)
    assert (total.input_tokens, total.output_tokens, total.lost_cost) == (4500, 250, pytest.approx(4 * 0.81))
    assert {(end.session_id, end.profile, end.agent) for end in heard} == {("s", "ada", None)}


async def test_a_report_is_grouped_and_bounded(start):
    clock = ManualClock(NOON)
    async with start(PRICED, agents={"billing": Agent()}, clock=clock) as runtime:
        await say(runtime)
        await say(runtime, "Ada <ada@example.com>", agent="billing")
        clock.advance(86_400)
        await say(runtime)
        by_both = [(None, None, 2, 2), ("Ada <ada@example.com>", "billing", 1, 1)]
        assert await spending(runtime, "profile", "agent") == by_both
        assert await spending(runtime, "day", "model") == [("2027-01-30", "mock", 2, 2), ("2027-01-31", "mock", 1, 1)]
        assert await spending(runtime, "cause", profiles=[None]) == [("first_request", 1, 1), ("ttl_expired", 1, 1)]
        for moment in (date(2027, 1, 31), "2027-01-31", "1h", timedelta(hours=1), NOON + 86_400):
            assert await spending(runtime, since=moment) == [(1, 1)]
            assert await spending(runtime, until=moment) == [(2, 2)]
        assert await runtime.usage(profiles=[]) == await runtime.usage(profiles=["nobody"]) == []


async def test_a_bad_argument_is_named():
    async with Runtime() as runtime:
        for wrong in ({"since": "7"}, {"until": float("nan")}, {"by": ["session"]}, {"by": "day"}, {"profiles": "ada"}):
            with pytest.raises(UsageError, match=next(iter(wrong))):
                await runtime.usage(**wrong)
        with pytest.raises(UsageError, match="earlier than since"):
            await runtime.usage(since="1d", until="2d")


async def test_a_cancelled_or_broken_stream_is_estimated(on, provider):
    async with on(None, PRICED) as runtime:
        session = await runtime.session()
        await session.send("Hello")
        provider.hold("x" * 400 + " never sent")
        async with session.stream("Go on") as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    await session.cancel()
        provider.script(Say("Half of it", cut=True))
        await session.send("Again")
        reported, cancelled, broken, _ = await session.receipts()
        [total] = await runtime.usage()
    assert (reported.estimated, cancelled.estimated, broken.estimated) == (False, True, True)
    assert 950 < cancelled.usage.input_tokens < 1000 and 90 < cancelled.usage.output_tokens < 120
    assert (total.estimated, total.failed) == (2, 2) and total.cost == pytest.approx(2 + cancelled.cost + broken.cost)


async def test_totals_outlive_a_session_and_a_profile_but_their_names_do_not(on, home, store_url):  # noqa: F811
    def stored(word):
        if not store_url:
            return bool(files_holding(home, word))
        rows = postgres.sql(store_url, "SELECT l::text FROM stillframe.ledger l")
        rows += postgres.sql(store_url, "SELECT convert_from(body, 'UTF8') FROM stillframe.ledger_names")
        return word in str(rows)

    async with on(store_url, PRICED | {"budget": {"daily_usd": 2}}) as runtime:
        for profile, id in (("zelda", "quokka"), ("zelda", "s"), ("bob", "s")):
            await say(runtime, profile, id)
        await (await runtime.session("quokka", profile="zelda")).delete()
        assert await spending(runtime, "profile") == [("bob", 1, 1), ("zelda", 2, 2)]
        assert stored("zelda") and not stored("quokka")
        with pytest.raises(BudgetError):  # deleting a session gives nothing back
            await say(runtime, "zelda")
        await runtime.delete_profile("zelda")
        assert await spending(runtime, "profile") == [("", 2, 2), ("bob", 1, 1)] and not stored("zelda")


async def test_a_profile_that_is_deleted_in_mid_request_leaves_no_name(on, home, provider):
    provider.hold()
    async with on(None, PRICED) as runtime, on(None) as other:
        session = await runtime.session(profile="zelda")
        async with session.stream("Hello") as events:
            await anext(events)
            await other.delete_profile("zelda")
        assert [(row.profile, row.estimated) for row in await runtime.usage(by=["profile"])] == [("", 1)]
    assert not files_holding(home, "zelda")


async def test_a_session_in_ram_is_counted_and_makes_a_database_only_for_a_budget(on, home):
    unstored = PRICED | {"sessions": {"persist": False}}
    async with on(None, unstored) as runtime:
        await say(runtime, "ada")
        assert await spending(runtime, "profile") == [("ada", 1, 1)]
    assert not (home / "stillframe.db").exists()
    async with on(None, unstored | {"budget": {"monthly_usd": 1}}) as runtime:
        await say(runtime, "ada", "quokka")
    async with on(None, unstored | {"budget": {"monthly_usd": 1}}) as runtime:
        with pytest.raises(BudgetError):
            await say(runtime, "ada")
    assert not files_holding(home, "quokka")


async def test_replicas_share_budgets_which_start_again_each_day_and_month(start, provider):
    clock, config = ManualClock(NOON), PRICED | {"budget": {"daily_usd": 2, "monthly_usd": 3}}
    async with start(config, clock=clock) as one, start(config, clock=clock) as two:

        async def refusal():
            sent = len(provider.requests)
            with pytest.raises(BudgetError) as caught:
                await say(one, "ada")
            assert len(provider.requests) == sent
            return caught.value.budget, caught.value.spent, caught.value.retry_after / 3600

        await say(one, "ada")
        await say(two, "ada", "other")
        assert await refusal() == ("daily_usd", 2, 12)
        await say(one, "bob")
        clock.advance(12 * 3600)
        await say(two, "ada")
        assert await refusal() == ("monthly_usd", 3, 24)
        clock.advance(24 * 3600)
        await say(one, "ada")
        assert len(await (await one.session("s", profile="ada")).history()) == 6


async def test_only_requests_that_are_under_way_overshoot(start, provider):
    async with start(PRICED | {"budget": {"daily_usd": 0.5}}) as runtime:
        holds = [provider.hold() for _ in range(3)]
        for step in provider.scripts["turn"]:
            step.usage = USAGE
        async with anyio.create_task_group() as tasks:
            for id in "abc":
                tasks.start_soon(say, runtime, None, id)
            await until(lambda: len(provider.requests) == 3)
            for hold in holds:
                hold.set()
        with pytest.raises(BudgetError, match=r"\$3.0000 of \$0.5000"):
            await say(runtime)


async def test_a_busy_profiles_spend_stays_exact_when_it_is_summed_in_parts(on, monkeypatch):
    monkeypatch.setattr("stillframe.store.ledger.BUSY_ROWS", 1)
    monkeypatch.setattr("stillframe.store.ledger.FOLD_EVERY", 4)
    for runtime in (
        on(None, clock=(clock := ManualClock(NOON))),
        Runtime(config=on(None)._options.config, clock=clock),
    ):
        async with runtime:
            runtime.configure("ada", PRICED | {"budget": {"daily_usd": 9}})
            for _ in range(9):
                await say(runtime, "ada")
                clock.advance(22)
            with pytest.raises(BudgetError) as caught:
                await say(runtime, "ada")
            assert caught.value.spent == pytest.approx(9) and await spending(runtime) == [(9, 9)]


async def test_an_earlier_releases_receipts_fill_the_ledger(home, store_url):  # noqa: F811
    restore(1, home, store_url)
    async with speaking("responses", home, store_url) as (runtime, _):
        for row in (rows := await runtime.usage(by=["profile"])):
            sessions = [
                await runtime.session(s.id, profile=row.profile) for s in await runtime.sessions(profile=row.profile)
            ]
            receipts = [receipt for session in sessions for receipt in await session.receipts()]
            assert (row.requests, row.input_tokens) == (len(receipts), sum(r.usage.input_tokens for r in receipts))
            assert row.cost == pytest.approx(sum(receipt.cost or 0 for receipt in receipts))
    assert [row.profile for row in rows] == sorted(MODELS) and any(row.cost for row in rows)


async def test_a_copy_takes_the_ledger_along_once(on, home, url):
    async with on(None, PRICED) as runtime:
        await say(runtime, "ada")
    for _ in range(2):
        await copy(home, url)
    async with on(url) as runtime:
        assert await spending(runtime, "profile") == [("ada", 1, 1)]
