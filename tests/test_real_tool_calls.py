"""Tool calls that a real model writes, and llama.cpp parses and streams."""

from stillframe import Runtime
from stillframe.testing import ManualClock
from tests.providers.wire import one_backend
from tests.support.real_model import serving


@one_backend
async def test_the_model_saves_a_fact_and_uses_the_result_of_a_hosts_tool(home):
    asked = []

    async def temperature(city: str) -> str:
        """Get the temperature in a city."""
        asked.append(city)
        return "34 degrees"

    with serving("--larger", "--tools") as url:
        model = {"default": "smollm2", "base_url": url, "temperature": 0, "max_tokens": 48}
        async with Runtime(home, config={"model": model}, tools=[temperature], clock=ManualClock()) as runtime:
            await (await runtime.session()).send("Use the memory tool to add this fact: I live in Oslo.")
            reply = await (await runtime.session()).send("Use the temperature tool on Cairo.")

    assert any("Oslo" in file.read_text() for file in home.glob("memories/*.md"))
    assert asked == ["Cairo"] and "34" in reply.text
    call, answer = reply.receipts
    assert answer.usage.cache_read_tokens >= call.usage.input_tokens
