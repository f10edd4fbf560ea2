"""Properties of the parsers written here, on generated input. `--long` generates much more."""

import tempfile
from pathlib import Path

import anyio
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from stillframe import ConfigError, MemoryWriteError, Runtime
from stillframe.testing import ScriptedModel, call
from tests.support.files import write

PIECES = ["§", "\n", "\r\n", " ", "---", "- ", ": ", ". ", "name", "description", "platforms", "metadata", "[", "{"]
PIECES += ["&a", "*a", "!!set", "?", '"', "'", "#", "=", "${A}", "\ufeff", "\u2028", "Word", "é", "語。", "2026-13-45"]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join)
words = st.text("abcdefgh", min_size=4, max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts | st.integers(), inner, max_size=3),
    max_leaves=4,
)
KEYS = {
    "model": ["default", "base_url", "api_key", "api_mode", "temperature", "max_tokens", "extra_body", "extra_headers"],
    "memory": ["memory_enabled", "user_char_limit", "provider", "nudge_interval"],
    "compression": ["threshold", "protect_last_n"],
    "skills": ["disabled", "external_dirs"],
    "agent": ["max_turns", "hook_timeout"],
}
configs = st.sampled_from(list(KEYS)).flatmap(
    lambda name: st.fixed_dictionaries(
        {name: values | st.dictionaries(st.sampled_from(KEYS[name]), values, max_size=2)}
    )
)


@pytest.fixture
def check(long):
    """Run an async property in a fresh home for each generated example."""

    def run(property, *strategies):
        @settings(max_examples=3000 if long else 60, derandomize=not long, database=None, deadline=None)
        @given(st.tuples(*strategies))
        def example(arguments):
            with tempfile.TemporaryDirectory() as home:
                anyio.run(property, Path(home), *arguments)

        example()

    return run


def runtime(home, *steps, **options):
    return Runtime(home, model=ScriptedModel(*steps, "ok"), config={"sessions": {"persist": False}}, **options)


def test_whatever_memory_accepts_it_gives_back_as_one_entry(check):
    async def property(home, existing, content):
        write(home / "memories/USER.md", existing.replace("\0", ""))
        async with runtime(home) as running:
            before = await running.memory().entries("user")
            try:
                await running.memory().add("user", content)
            except MemoryWriteError:
                assert await running.memory().entries("user") == before
            else:
                after = await running.memory().entries("user")
                assert after[: len(before)] == before and len(after) - len(before) <= 1
                assert "".join(content.split()).strip("\ufeff") in "".join("".join(after).split())

    check(property, texts, texts)


def test_a_replace_keeps_every_line_and_sentence_that_it_did_not_name(check):
    async def property(home, parts, separator, choice):
        facts = [f"Fact{number}x {word}." for number, word in enumerate(parts)]
        write(home / "memories/USER.md", separator.join(facts))
        named = choice % len(facts)
        async with runtime(home) as running:
            await running.memory().replace("user", f"Fact{named}x", "New.")
            after = "\n".join(await running.memory().entries("user"))
        assert [fact in after for fact in facts] == [number != named for number in range(len(facts))]

    separators = st.sampled_from([" ", "\n", "\r\n", "\n- ", "\n\n", "\n§\n"])
    check(property, st.lists(words, min_size=1, max_size=6), separators, st.integers(0, 5))


def test_any_skill_file_is_listed_or_reported(check):
    async def property(home, header, body):
        write(home / "skills/one/SKILL.md", f"---\n{header}\n---\n{body}")
        async with runtime(home, call("skill_view", name="one")) as running:
            session = await running.session()
            reply = await session.send("/one")
        assert "skills" in reply.receipts[0].sources or reply.notices or "platforms" in header

    check(property, texts, texts)


def test_any_configuration_loads_or_is_refused_in_one_line(check):
    async def property(home, config, environment):
        write(home / "config.yaml", config)
        write(home / ".env", environment)
        try:
            async with runtime(home) as running:
                assert (await (await running.session()).send("hello")).text == "ok"
        except ConfigError as error:
            assert "\n" not in str(error) and str(home) in str(error)

    check(property, configs.map(yaml.safe_dump) | texts, st.just("") | st.just("A=1") | texts)


def test_any_tool_arguments_leave_the_turn_able_to_finish(check):
    def shell(command: str = "", path: str = "", workdir: str = "") -> str:
        return "ran"

    async def property(home, command, path):
        async with runtime(home, call("shell", command=command, path=path, workdir=path), tools=[shell]) as running:
            assert (await (await running.session(cwd=home)).send("hello")).text == "ok"

    check(property, texts, texts | st.sampled_from(["/", "..", "~", "a/" * 3000]))
