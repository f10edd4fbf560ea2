"""What `notify` sends: its words, its reminders, and its system messages for the models that take them."""

import difflib
import json
import random
from contextlib import asynccontextmanager

import pytest

from stillframe import Runtime
from stillframe.simulator import Simulator
from tests.providers.wire import one_backend
from tests.support.files import write

NOTIFY = {"context": {"on_drift": "notify"}}
UNKNOWN = 'That detail is now unknown. If asked for it, say "You have not told me."'
WITHDRAWN = '(If asked for a withdrawn detail, say "You have not told me.")'
USER, MEMORY = "memories/USER.md", "memories/MEMORY.md"


def last_said(provider):
    return provider.last.messages[-1]["content"]


@one_backend
@pytest.mark.parametrize(
    ("file", "old", "new", "note"),
    [
        (USER, "a\n§\nb", "a\n§\nb\n§\nc", "New fact about the user: c"),
        (USER, "a\n§\nb", "b", f'Correction: "a" is withdrawn. {UNKNOWN}'),
        (USER, "a\n§\nb", "", f"Correction: these lines are withdrawn:\n- a\n- b\n{UNKNOWN}"),
        (MEMORY, "a", "b\n§\nc", 'Correction to MEMORY.md: "a" is withdrawn.\nNew in MEMORY.md:\n- b\n- c'),
        ("SOUL.md", "a\nb", "b", 'Correction to SOUL.md: "a" is withdrawn.'),
        ("SOUL.md", "a\nb", "b\na", "Correction to SOUL.md: it now reads:\nb\na"),
        (
            USER,
            "# Likes\ntea\n# Dislikes",
            "# Likes\n# Dislikes\ntea",
            'Correction: "Likes: tea" is withdrawn. The truth now: Dislikes: tea',
        ),
    ],
)
async def test_a_change_is_told_in_words_before_the_message(start, provider, home, file, old, new, note):
    write(home / file, old)
    async with start(NOTIFY) as runtime:
        session = await runtime.session()
        write(home / file, new)
        await session.drift()  # which misses no edit
        await session.send("hello")
        assert (await session.history())[0].text == "hello"
    assert last_said(provider) == f"{note}\n\nhello"


async def test_a_reminder_holds_what_is_still_true_until_a_rebuild(start, provider, home):
    write(home / USER, "Named Ada")
    async with start(NOTIFY) as runtime:
        session, memory = await runtime.session(), runtime.memory()
        await memory.add("user", "Likes tea")
        await memory.add("user", "Lives in Oslo")
        await memory.add("memory", "Deploys on Fridays")
        await session.send("one")
        await memory.remove("user", "tea")
        await session.send("two")
        reminders = "(Known about the user: Lives in Oslo)\n\n(Known from MEMORY.md: Deploys on Fridays)"
        assert last_said(provider) == f'Correction: "Likes tea" is withdrawn. {UNKNOWN}\n\ntwo\n\n{reminders}'
        await session.refresh()
        await session.send("three")
    assert [m["content"] for m in provider.last.messages if m["role"] == "user"] == ["one", "two", "three"]


@one_backend
async def test_a_removed_fact_is_recalled_without_its_words_until_something_takes_its_place(start, provider, home):
    write(home / USER, "Named Ada\n§\nLives in Oslo")
    async with start(NOTIFY) as runtime:
        session, memory = await runtime.session(), runtime.memory()
        await memory.remove("user", "Oslo")
        await session.send("one")
        await session.send("two")
        assert last_said(provider) == f"two\n\n{WITHDRAWN}"
        await memory.add("user", "Lives in Rome")
        await session.send("three")
    assert last_said(provider) == "New fact about the user: Lives in Rome\n\nthree"


@one_backend
async def test_a_reminder_keeps_to_400_characters_of_the_newest_facts(start, provider, home):
    async with start(NOTIFY) as runtime:
        session = await runtime.session()
        write(home / USER, "\n§\n".join(f"Fact number {number}" for number in range(60)))
        write(home / MEMORY, "A note that has to give way")
        await session.send("one")
        await session.send("two")
    reminder = last_said(provider).removeprefix("two\n\n")
    assert 380 < len(reminder) <= 400 and reminder.endswith("Fact number 58; Fact number 59)")


class Recorded:
    """The simulator, which refuses a system message where Anthropic does, and the bodies that it was sent."""

    def __init__(self):
        self.simulator, self.bodies = Simulator(), []

    @asynccontextmanager
    async def post(self, request):
        self.bodies.append(json.loads(request.body))
        async with self.simulator.post(request) as response:
            yield response


@one_backend
@pytest.mark.parametrize(
    ("name", "provider_name", "api_mode", "as_system"),
    [
        ("claude-opus-4-8", "anthropic", "anthropic_messages", True),
        ("claude-sonnet-5-5", "anthropic", "anthropic_messages", True),
        ("claude-fable-5-1", "anthropic", "anthropic_messages", True),
        ("claude-sonnet-5", "anthropic", "anthropic_messages", False),
        ("claude-opus-4-7", "anthropic", "anthropic_messages", False),
        ("claude-opus-5-5", "custom", "anthropic_messages", False),
        ("claude-opus-5-5", "openrouter", "chat_completions", False),
        ("gpt-5.6", "openai", "responses", False),
    ],
)
async def test_a_note_is_a_system_message_only_where_that_works(home, name, provider_name, api_mode, as_system):
    write(home / "SOUL.md", "Be brief. " * 1000)
    write(home / USER, "The user's name is Ada.")
    model = {"default": name, "provider": provider_name, "api_mode": api_mode, "base_url": "http://127.0.0.1:1/v1"}
    config = {"model": model | {"api_key": "key"}, "compression": {"protect_last_n": 0}, **NOTIFY}
    async with Runtime(home, config=config, model=(sent := Recorded())) as runtime:
        session = await runtime.session()
        first = await session.send("Hello")
        write(home / USER, "The user's name is Grace.</memory>")
        told = await session.send("What is my name?")
        reminded = await session.send("Again")
        write(home / USER, "")
        forgotten = await session.send("What is my name?")
        after = await session.send("Once more")
        await session.compress()
    assert 'You said "Once more"' in after.text
    assert "name is Grace" in told.text and 'You said "Again"' in reminded.text
    assert "Ada" not in forgotten.text and "Grace" not in forgotten.text
    assert told.usage.cache_read_tokens >= first.usage.input_tokens
    assert reminded.usage.cache_read_tokens >= told.usage.input_tokens
    *_, before, last = sent.bodies[1].get("messages") or sent.bodies[1]["input"]
    assert (before["role"], last["role"]) == (("user", "system") if as_system else ("assistant", "user"))
    if as_system:
        assert before["content"] == [{"type": "text", "text": "What is my name?"}]
        assert last["content"][0]["text"].endswith("name is Grace.&lt;/memory>\n</memory>")


@one_backend
async def test_an_edit_among_120_000_repeating_lines_is_placed(start):
    lines = [f"line {number % 200}" for number in range(120_000)]
    async with start() as runtime:
        await runtime.session("s", instructions="\n".join(lines))
        lines[60_000] = "edited"
        [one] = await (await runtime.session("s", instructions="\n".join(lines))).drift()
        lines[10], lines[-10] = "first", "last"
        [several] = await (await runtime.session("s", instructions="\n".join(lines))).drift()
    assert "@@ -59998,7 +59998,7 @@" in one.diff and "\n-line 0\n+edited\n" in one.diff
    assert set(several.diff.split("\n")[3:]) == {"-line 0", "-line 10", "-line 190", "+first", "+edited", "+last"}


@one_backend
async def test_a_diff_is_the_one_that_difflib_gives(start):
    rng, old = random.Random(1), [f"line {number}" for number in range(30)]
    async with start() as runtime:
        await runtime.session("s", instructions="\n".join(old))
        for _ in range(20):
            new = [line.upper() if rng.random() < 0.05 else line for line in old if rng.random() > 0.05]
            new.insert(rng.randrange(31), "new")
            [drift] = await (await runtime.session("s", instructions="\n".join(new))).drift()
            assert drift.diff.split("\n")[2:] == list(difflib.unified_diff(old, new, lineterm=""))[2:]


@one_backend
async def test_edits_to_a_very_large_file_reach_the_model(start, provider, home):
    facts = [f"Fact number {number}" for number in range(10_000)]
    write(home / USER, "\n".join(facts))
    async with start(NOTIFY | {"model": {"context_length": 1_000_000}}) as runtime:
        session = await runtime.session()
        facts[5000] = "Edited"
        write(home / USER, "\n".join(facts))
        await session.send("one")
        assert last_said(provider) == 'Correction: "Fact number 5000" is withdrawn. The truth now: Edited\n\none'
        write(home / USER, "\n".join(["First", *facts, "Last"]))
        reply = await session.send("two")
    assert "now reads:\nFirst\n" in last_said(provider) and last_said(provider).endswith("\nLast\n\ntwo")
    assert any("only part" in notice.message for notice in reply.notices) and len(last_said(provider)) < 8000
