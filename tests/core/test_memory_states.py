"""The three memory states, the memory tool, and background reviews."""

import json

import anyio
import pytest

from stillframe import hooks
from stillframe.events import MemorySaved
from tests.support.files import files_holding, write
from tests.support.provider import Fail, calls, until

READ_ONLY = {"memory": {"user_profile_enabled": False}}
OFF = {"memory": {"memory_enabled": False}}


def add(target, content):
    return ("memory", {"action": "add", "target": target, "content": content})


def results(request):
    return [json.loads(message["content"]) for message in request.messages if message["role"] == "tool"]


@pytest.fixture
def files(home):
    return write(home / "memories/USER.md", "Named Ada"), write(home / "memories/MEMORY.md", "Uses make")


async def test_with_everything_on_the_agent_writes_both_files_and_is_told_of_the_gap(start, provider, files):
    provider.script(calls(add("user", "Likes tea"), add("memory", "Uses ruff")))
    async with start() as runtime:
        reply = await (await runtime.session()).send("hello")
    assert [file.read_text() for file in files] == ["Named Ada\n§\nLikes tea", "Uses make\n§\nUses ruff"]
    assert all(
        "on disk" in result["note"] and "not in your prompt" in result["note"] for result in results(provider.last)
    )
    assert sorted(reply.stale) == ["MEMORY.md", "USER.md"]
    assert "At each turn" in provider.last.system and "Likes tea" not in provider.last.system


async def test_with_profiling_off_user_md_is_shown_but_only_its_owner_writes_it(start, provider, files):
    provider.script(calls(add("user", "Likes tea"), add("memory", "Uses ruff")))
    async with start(READ_ONLY) as runtime:
        await (await runtime.session()).send("hello")
        assert [file.read_text() for file in files] == ["Named Ada", "Uses make\n§\nUses ruff"]
        await runtime.memory().add("user", "By hand")
    assert "By hand" in files[0].read_text()
    assert "Named Ada" in provider.last.system and "personal facts" in provider.last.system
    assert [result["success"] for result in results(provider.last)] == [False, True]


async def test_with_memory_off_nothing_is_opened_offered_or_stored(start, provider, home, files):
    write(files[0], b"\xe9 would be reported if this were opened")
    async with start(OFF) as runtime:
        session = await runtime.session(profile=None)
        reply = await session.send("private words")
        assert len(await session.history()) == 2 and len(await session.receipts()) == 1
    assert reply.notices == [] and provider.last.tools == []
    assert "Uses make" not in provider.last.system
    assert [path.name for path in home.iterdir()] == ["memories"]


async def test_sessions_can_be_stored_with_memory_off(start):
    async with start({**OFF, "sessions": {"persist": True}}) as runtime:
        await (await runtime.session("s")).send("hello")
    async with start(OFF) as runtime:
        assert len(await (await runtime.session("s", create=False)).history()) == 2


async def test_the_policy_at_the_moment_of_the_write_decides(start, provider, home, files):
    def switch_then_write(request):
        write(home / "config.yaml", "memory: {user_profile_enabled: false}")
        return calls(add("user", "Likes tea"))

    provider.script(switch_then_write)
    async with start() as runtime:
        await (await runtime.session()).send("hello")
    assert files[0].read_text() == "Named Ada"
    assert "read-only" in results(provider.last)[0]["error"]


@pytest.mark.parametrize("first_call", ["send", "compress"])
async def test_switching_memory_off_removes_it_from_the_next_request(start, provider, home, files, first_call):
    config = {
        "context": {"on_drift": "notify"},
        "memory": {"user_char_limit": 30},
        "compression": {"protect_last_n": 6},
    }
    async with start(config) as runtime:
        session = await runtime.session()
        await session.send("zero")
        await runtime.memory().add("user", "Noted secret")
        provider.script(calls(add("user", "x" * 50)))
        await session.send("one")
        await session.send("two")
        assert provider.last.body.count(b"Noted secret") == 3  # the note, the refused write, the reminder
        seen = len(provider.requests)

        runtime.configure(None, OFF)
        if first_call == "compress":
            assert (await session.compress()).summarised_messages
        await session.send("after the switch")
        assert [message.text for message in await session.history()][-2] == "after the switch"
    for request in provider.requests[seen:]:
        assert b"Noted secret" not in request.body and b"Named Ada" not in request.body and not request.tools
    assert not files_holding(home, "after the switch") and not files_holding(home, "The summary.")
    assert "Named Ada" in files[0].read_text()


async def test_switching_memory_off_also_removes_what_only_a_drift_note_had_told(start, provider, files):
    async with start({**OFF, "context": {"on_drift": "notify"}}) as runtime:
        session = await runtime.session()
        for enabled in (True, False):
            runtime.configure(None, {"memory": {"memory_enabled": enabled}})
            await session.send("hello")
            assert (b"Named Ada" in provider.last.body) == enabled


async def test_a_write_over_the_limit_returns_the_entries(start, provider, files):
    provider.script(calls(add("user", "x" * 2000)))
    async with start() as runtime:
        await (await runtime.session()).send("hello")
    assert results(provider.last)[0]["current_entries"] == ["Named Ada"]


@pytest.mark.parametrize("answer", [None, hooks.Approval(False), hooks.Approval(True)])
async def test_write_approval_lets_through_only_what_a_hook_approved(start, provider, files, answer):
    @hooks.approve_tool
    async def ask(request):
        assert request.sensitive
        return answer

    provider.script(calls(add("user", "Likes tea")))
    async with start({"memory": {"write_approval": True, "nudge_interval": 1}}, hooks=[ask]) as runtime:
        await (await runtime.session()).send("hello")
    assert ("Likes tea" in files[0].read_text()) == bool(answer and answer.allow)
    assert not provider.sent("review")


async def test_a_review_reuses_the_prefix_saves_facts_and_stays_out_of_history(start, provider, files):
    ran, ended = [], []

    def other() -> None:
        ran.append(True)

    @hooks.after_review
    async def tell(review):
        ended.append(review.saved)

    provider.script(calls(add("user", "Likes tea"), ("other", {})), purpose="review")
    async with start({"memory": {"nudge_interval": 2}}, tools=[other], hooks=[tell]) as runtime:
        session = await runtime.session()
        await session.send("one")
        await session.send("two")
        await until(lambda: ended)
        async with session.stream("three") as events:
            saved = [event async for event in events if isinstance(event, MemorySaved)]
        assert len(await session.history()) == 6
        assert [receipt.purpose for receipt in await session.receipts()].count("review") == 2
    assert provider.sent("review")[0].extends(provider.sent()[1]) and provider.last.extends(provider.sent()[1])
    assert b"Memory review" not in provider.last.body
    assert "Likes tea" in files[0].read_text() and not ran
    assert [event.source for event in saved] == ["USER.md"] and "Likes tea" in ended[0][0]


async def test_a_slow_or_failing_review_delays_no_reply_and_is_reported(start, provider):
    async with start({"memory": {"nudge_interval": 1}}) as runtime:
        session = await runtime.session()
        slow = provider.hold(purpose="review")
        provider.script(Fail(400), purpose="review")
        await session.send("one")
        await until(lambda: provider.sent("review"))
        await session.send("two")
        with anyio.fail_after(20):
            while not (notices := (await session.send("more")).notices):
                pass
        slow.set()
    assert notices[0].source == "review"


@pytest.mark.parametrize(("config", "reviews"), [(READ_ONLY, 2), (OFF, 0)])
async def test_reviews_obey_the_memory_state(start, provider, files, config, reviews):
    provider.script(calls(add("user", "Likes tea")), purpose="review")
    async with start({"memory": {**config["memory"], "nudge_interval": 1}}) as runtime:
        await (await runtime.session()).send("hello")
    assert len(provider.sent("review")) == reviews
    assert files[0].read_text() == "Named Ada"


async def test_turns_are_reviewed_before_they_are_summarised_away(start, provider, files):
    provider.script(calls(add("user", "Likes tea")), purpose="review")
    async with start({"compression": {"protect_last_n": 0}}) as runtime:
        session = await runtime.session()
        await session.send("I like tea")
        await session.compress()
        await session.send("next")
    assert provider.sent("review")[0].extends(provider.sent()[0])
    assert "Likes tea" in provider.last.system


async def test_instructions_given_after_memory_was_switched_off_stay_off_the_disk(start, home, provider):
    async with start() as runtime:
        await (await runtime.session("s")).send("hello")
        runtime.configure(None, {"memory": {"memory_enabled": False}})
        await (await runtime.session("s", instructions="A private marker")).send("again")
    assert "A private marker" in provider.last.system
    assert not any(b"A private marker" in path.read_bytes() for path in home.glob("stillframe.db*"))
