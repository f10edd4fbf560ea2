"""The four policies for a source that differs from the snapshot."""

import pytest

from stillframe import ProviderError, Runtime
from stillframe.testing import ManualClock
from tests.support.files import write
from tests.support.provider import Fail, MockProvider


@pytest.fixture
def user(home):
    return write(home / "memories/USER.md", "Named Ada\n§\nLikes tea")


def policy(name, **more):
    return {"context": {"on_drift": name}, **more}


async def test_hold_sends_nothing_and_lists_what_is_stale(start, provider, user):
    async with start() as runtime:
        session = await runtime.session()
        await runtime.memory().replace("user", "Ada", "Named Grace")
        reply = await session.send("hello")
        [drift] = await session.drift()
    assert b"Grace" not in provider.last.body
    assert reply.stale == ["USER.md"] and reply.receipts[0].stale == ("USER.md",)
    assert "-Named Ada\n+Named Grace" in drift.diff and not drift.told


async def test_notify_tells_each_change_once_and_keeps_the_prefix(start, provider, user):
    async with start(policy("notify")) as runtime:
        session = await runtime.session("s")
        await session.send("one")
        write(user, "Named Grace\n§\nLikes tea")
        assert not (await session.drift())[0].told
        assert (await session.send("two")).receipts[0].told == ("USER.md",)
        assert (await session.drift())[0].told
    async with start(policy("notify")) as runtime:
        session = await runtime.session("s")
        await session.send("three")
        write(user, "Named Ada\n§\nLikes tea")
        assert (await session.send("four")).stale == []
        await session.send("five")
    _, two, three, four, five = [m["content"] for m in provider.last.messages if m["role"] == "user"]
    assert two == 'Correction: "Named Ada" is withdrawn. The truth now: Named Grace\n\ntwo'
    assert four == 'Correction: "Named Grace" is withdrawn. The truth now: Named Ada\n\nfour'
    assert (three, five) == ("three\n\n(Known about the user: Named Grace)", "five")
    assert all(later.extends(earlier) for earlier, later in zip(provider.requests, provider.requests[1:], strict=False))


async def test_a_note_whose_turn_failed_is_sent_again_and_a_rebuild_drops_it(start, provider, user):
    async with start(policy("notify")) as runtime:
        session = await runtime.session()
        write(user, "Named Grace")
        provider.script(Fail(400))
        with pytest.raises(ProviderError):
            await session.send("lost")
        await session.send("two")
        assert "Named Grace" in provider.last.messages[0]["content"]
        await session.refresh()
        await session.send("three")
    assert provider.last.messages[0]["content"] == "two" and "Named Grace" in provider.last.system


async def test_notify_does_not_present_an_unreadable_file_as_emptied(start, provider, user):
    async with start(policy("notify")) as runtime:
        session = await runtime.session()
        write(user, "Named Grace")
        await session.send("one")
        write(user, b"\xe9")
        await session.send("two")
    assert provider.last.messages[-1]["content"] == "two"


async def test_rebuild_acts_before_the_next_turn(start, provider, user):
    async with start(policy("rebuild")) as runtime:
        session = await runtime.session()
        await session.send("one")
        write(user, "Named Grace")
        async with session.stream("two") as events:
            rebuilt, *_, finished = [event async for event in events]
        assert (await session.send("three")).receipts[0].generation == 1
    assert (rebuilt.type, rebuilt.trigger, rebuilt.changed) == ("rebuilt", "drift", ("USER.md",))
    assert finished.reply.stale == [] and "Named Grace" in provider.requests[1].system


async def test_a_compression_that_is_due_serves_as_the_rebuild_and_reads_the_old_prefix(start, provider, user):
    async with start(policy("rebuild", model={"context_length": 8000}, compression={"protect_last_n": 0})) as runtime:
        session = await runtime.session()
        await session.send("word " * 1500)
        write(user, "Named Grace")
        reply = await session.send("word " * 1500)
    first, second = provider.sent()
    assert provider.sent("summary")[0].extends(first)
    assert reply.receipts[0].generation == 1 and "Named Grace" in second.system


@pytest.mark.parametrize(("ttl", "seconds"), [("5m", 300), ("1h", 3600)])
async def test_rebuild_when_cold_waits_for_the_cache_to_expire(start, provider, user, ttl, seconds):
    clock = ManualClock()
    async with start(policy("rebuild_when_cold", prompt_caching={"cache_ttl": ttl}), clock=clock) as runtime:
        session = await runtime.session()
        await session.send("one")
        write(user, "Named Grace")
        for pause, stale in ((seconds - 1, ["USER.md"]), (seconds - 1, ["USER.md"]), (seconds + 1, [])):
            clock.advance(pause)
            assert (await session.send("again")).stale == stale
    assert "Named Grace" in provider.last.system


async def test_a_refresh_that_changes_nothing_keeps_the_prefix(start, provider):
    async with start() as runtime:
        session = await runtime.session()
        await session.send("one")
        assert (await session.refresh()).changed == ()
        await session.send("two")
    assert provider.last.extends(provider.requests[0])


async def test_a_new_model_is_drift_but_a_new_endpoint_forces_a_rebuild(home, provider):
    other = MockProvider()
    async with Runtime(home, config=provider.config()) as runtime:
        session = await runtime.session()
        runtime.configure(None, {"model": {"default": "newer"}})
        assert (await session.send("one")).stale == ["model"]
        assert provider.last.json["model"] == "mock"
        runtime.configure(None, {"model": {"default": "newer", "base_url": other.url}})
        assert (await session.send("two")).stale == []
    other.close()
    assert other.last.json["model"] == "newer" and len(other.last.messages) == 3


async def test_a_long_source_that_changes_all_over_is_told_in_part_with_a_notice(start, provider):
    old = [f"rule {number}" for number in range(4000)]
    new = [line if number % 2 else line.upper() for number, line in enumerate(old)]
    async with start({"context": {"on_drift": "notify"}}) as runtime:
        await runtime.session("s", instructions="\n".join(old))
        session = await runtime.session("s", instructions="\n".join(new))
        assert "only part" in (await session.send("hello")).notices[0].message
        [drift] = await session.drift()
    assert "too many edits" in drift.diff and drift.diff.count("\n-rule") == drift.diff.count("\n+RULE") == 2000
