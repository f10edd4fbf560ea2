import json

import pytest


@pytest.fixture
def search(use):
    async def search(session, query, **options):
        result = await use(session, "session_search", query=query, **options)
        return [] if result == "No matches." else [(hit["session"], hit["text"]) for hit in json.loads(result)]

    return search


async def test_words_from_this_sessions_summarised_turns_are_found(start, provider, search):
    async with start({"compression": {"protect_last_n": 2}}) as runtime:
        session = await runtime.session()
        for text in ("The locker code is heron", "Filler " * 200, "More", "And more"):
            await session.send(text)
        assert (await session.compress()).summarised_messages
        await session.send("Hi")
        assert b"heron" not in provider.last.body
        for _ in range(2):  # the first search's own result is not a match
            assert await search(session, "lockers code") == [("this one", "The locker code is heron")]


async def test_earlier_sessions_of_this_profile_alone_are_searched_in_japanese_too(start, search):
    async with start() as runtime:
        for profile, text in [("ann", "来週は京都へ出張します"), ("bob", "京都の秘密"), (None, "京都の根")]:
            await (await runtime.session("old", profile=profile)).send(text)
    async with start() as runtime:
        session = await runtime.session(profile="ann")
        assert await search(session, "京都") == [("old", "来週は京都へ出張します")]
        assert await search(session, "東京") == []
        await (await runtime.session("old", profile="ann")).delete()
        assert await search(session, "京都") == []


async def test_a_query_is_text_never_syntax_and_limit_holds(start, search):
    async with start() as runtime:
        old, session = await runtime.session("old"), await runtime.session()
        for n in range(3):
            await old.send(f"tea NOT coffee, v1.{n}")
        assert len(await search(session, 'tea NOT "coffee')) == 3
        assert len(await search(session, "tea", limit=2)) == 2
        assert await search(session, "v1.2") == [("old", "tea NOT coffee, v1.2")]
        assert await search(session, "* ( \0") == []
