from stillframe import Runtime
from tests.support.files import write

QUESTION = "What is the user's name?"


async def test_an_edit_reaches_the_real_model_only_after_a_rebuild(home, llama):
    config = {"model": {"default": "smollm2", "base_url": llama, "temperature": 0, "max_tokens": 24}}
    user = write(home / "memories/USER.md", "The user's name is Ada.")
    async with Runtime(home, config=config) as runtime:
        session = await runtime.session("names")
        first = await session.send(QUESTION)
        assert "Ada" in first.text

        write(user, "The user's name is Grace.")
        second = await session.send(QUESTION)
        assert "Ada" in second.text
        assert second.stale == ["USER.md"]
        assert second.receipts[0].sources == first.receipts[0].sources
        assert second.usage.cache_read_tokens >= first.usage.input_tokens

        await session.compress()
        third = await session.send(QUESTION)
        assert session.id == "names"
        assert third.stale == []
        assert third.receipts[0].sources["USER.md"] != first.receipts[0].sources["USER.md"]
        assert third.receipts[0].miss_cause == "rebuild"
