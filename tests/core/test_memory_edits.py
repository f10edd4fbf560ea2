"""An edit to memory changes the sentence that it names, and no other text."""

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillframe import MemoryWriteError, Runtime

# For each script: some words, what stands between words, what ends a sentence, and what follows that.
SCRIPTS = [
    (
        "Lives in the UK C++ 42 7 U.S St etc go Ada café 3.11 main.py (twice) “so” 🙂",
        " ",
        [".", "!", "?", "…", ";"],
        " ",
    ),
    ("Lives in Oslo UK 42 B", " ", ['."', ".)", "!”", "...", " |", " —", " 🙂"], " "),
    ("lives in oslo tea ok", " ", [".", "!", ";", ""], "\n"),
    ("Живёт в США г ул Москве 42", " ", [".", "!", "?"], " "),
    ("Ζει στην Αθήνα ΗΠΑ κ", " ", [".", ";", "\u037e", "·"], " "),
    ("يعيش في مصر لديه قطة", " ", [".", "؟", "۔", "؛"], " "),
    ("גר בתל אביב יש לו", " ", [".", "?"], " "),
    ("दिल्ली में रहता है चाय", " ", ["।", "॥", "?", "."], " "),
    ("Ապրում է Երևանում", " ", ["։"], " "),
    ("አዲስ አበባ ይኖራል", " ", ["።", "፧"], " "),
    ("서울에 산다 차 좋아함", " ", [".", "!"], " "),
    ("住在 北京 喜欢 茶 UK", "", ["。", "！", "？", "；", "。」", "．"], ""),
    ("東京に 住む お茶 ペニシリン", "", ["。", "｡", "！"], ""),
    ("อยู่ กรุงเทพ ชอบ ชา", "", [""], " "),
    ("နေ ရန်ကုန် လက်ဖက်", "", ["။"], " "),
]
LETTERS = "xyzw"


@st.composite
def prose(draw):
    """Sentences that each hold a word of their own, by which an edit can name them, and the text that they make."""
    words, space, stops, gap = draw(st.sampled_from(SCRIPTS))
    some = st.lists(st.sampled_from(words.split()), min_size=1, max_size=3).map(space.join)
    names = [f"q{letter}q" for letter in LETTERS[: draw(st.integers(2, len(LETTERS)))]]
    sentences = [space.join((draw(some), name, draw(some))) + draw(st.sampled_from(stops)) for name in names]
    return dict(zip(names, sentences, strict=True)), gap.join(sentences)


async def edit(runtime, text, old_text, content=""):
    memory = runtime.memory()
    for entry in await memory.entries("memory"):
        await memory.remove("memory", entry)
    await memory.add("memory", text)
    await (memory.replace("memory", old_text, content) if content else memory.remove("memory", old_text))
    return "\n§\n".join(await memory.entries("memory"))


def test_no_edit_drops_a_sentence_that_it_did_not_name(long):
    outcomes = []

    async def check(runtime, sentences, text, name, whole, content):
        try:
            after = await edit(runtime, text, sentences[name] if whole else name, content)
        except MemoryWriteError as refusal:
            assert not whole, "quoting the whole sentence always works"
            assert refusal.entries == (text,) and await runtime.memory().entries("memory") == [text]
            outcomes.append("refused")
            return
        assert name not in after and content in after
        assert all(sentence in after for other, sentence in sentences.items() if other != name)
        outcomes.append("made")

    with anyio.from_thread.start_blocking_portal() as portal, portal.wrap_async_context_manager(Runtime()) as runtime:

        @settings(max_examples=20_000 if long else 200, deadline=None, derandomize=not long, database=None)
        @given(prose(), st.data(), st.booleans(), st.sampled_from(["", "New fact", "new.", "新しい。"]))
        def holds(written, data, whole, content):
            portal.call(check, runtime, *written, data.draw(st.sampled_from(list(written[0]))), whole, content)

        holds()
    assert outcomes.count("made") > outcomes.count("refused") > 0


async def test_a_sentence_ends_after_a_short_word_a_number_or_a_symbol():
    async with Runtime() as runtime:
        for first, name in [("Lives in the UK.", "UK"), ("Is 42.", "42"), ("Writes C++.", "C++"), ('Says "no."', "no")]:
            text = f"{first} Allergic to penicillin."
            assert await edit(runtime, text, name) == "Allergic to penicillin."
            assert await edit(runtime, text, "penicillin") == first
        assert await edit(runtime, "Has a cat. Runs daily.", ". Runs") == "Has a cat."
        assert await edit(runtime, "1. Runs main.py on 3.11\n2. Sees Dr. Lee", "Runs") == "2. Sees Dr. Lee"


async def test_a_doubtful_edit_is_refused_with_the_entry_and_a_quote_that_works():
    async with Runtime() as runtime:
        for first in ("Lives on Elm Dr. ", "Lives in the U.S. ", "Lives in Oslo; ", "Lives in Oslo.", "Lives here | "):
            text = f"{first}Allergic to nuts"
            with pytest.raises(MemoryWriteError, match="not clear") as refusal:
                await edit(runtime, text, "Lives")
            assert repr(text) in str(refusal.value) and str(refusal.value).endswith(repr(first.strip()))
            assert await edit(runtime, text, first) == "Allergic to nuts"
            assert await edit(runtime, text, "Lives", "Moved; Allergic to nuts") == "Moved; Allergic to nuts"


async def test_new_text_neither_merges_with_its_neighbour_nor_stands_in_for_it():
    async with Runtime() as runtime:
        assert await edit(runtime, "In Oslo. Has a cat.", "Oslo", "In Rome") == "In Rome. Has a cat."
        assert await edit(runtime, "In Oslo! Has a cat.", "Oslo", "In Rome") == "In Rome\nHas a cat."
        assert await edit(runtime, "Has a cat\nRuns", "Runs", "Has a cat allergy") == "Has a cat\nHas a cat allergy"


async def test_removing_appended_text_keeps_the_entry_that_it_landed_on(start, home):
    async with start() as runtime:
        await runtime.memory().add("user", "Drinks tea")
        with (home / "memories/USER.md").open("a") as file:
            file.write("Has a cat\n")
        await runtime.memory().remove("user", "cat")
        assert await runtime.memory().entries("user") == ["Drinks tea"]
