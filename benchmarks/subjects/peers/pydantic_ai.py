"""Pydantic AI, with history in a list. It stores nothing."""

from contextlib import asynccontextmanager

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from ...workload import API_KEY, MODEL, SYSTEM_PROMPT, TOOLS

IMPORT = "from pydantic_ai import Agent"


@asynccontextmanager
async def connect(url, folder):
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key=API_KEY))
    agent = Agent(model, instructions=SYSTEM_PROMPT, tools=TOOLS)

    async def open_session(name):
        history = []

        async def talk(text):
            async with agent.run_stream(text, message_history=history) as result:
                # The default holds text back for 0.1 s at a time; the other subjects pass on each chunk.
                reply = "".join([piece async for piece in result.stream_text(delta=True, debounce_by=None)])
            history[:] = result.all_messages()
            return reply

        return talk

    async with agent:
        yield open_session
