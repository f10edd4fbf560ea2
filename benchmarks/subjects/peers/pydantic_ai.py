"""Pydantic AI, with history in a list. It stores nothing."""

from contextlib import asynccontextmanager

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from ...replies import CHAT, MESSAGES
from ...workload import API_KEY, MODEL, SYSTEM_PROMPT, TOOLS

IMPORT = "from pydantic_ai import Agent"


def _model(url, dialect):
    if dialect == MESSAGES:
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url.removesuffix("/v1"), api_key=API_KEY))
    kind = OpenAIChatModel if dialect == CHAT else OpenAIResponsesModel
    return kind(MODEL, provider=OpenAIProvider(base_url=url, api_key=API_KEY))


@asynccontextmanager
async def connect(url, folder, *, dialect=CHAT):
    agent = Agent(_model(url, dialect), instructions=SYSTEM_PROMPT, tools=TOOLS)

    async def open_session(name):
        history = []

        async def talk(text, note=str):
            async with agent.run_stream(text, message_history=history) as result:
                # The default holds text back for 0.1 s at a time; the other subjects pass on each chunk.
                reply = "".join([note(piece) async for piece in result.stream_text(delta=True, debounce_by=None)])
            history[:] = result.all_messages()
            return reply

        return talk

    async with agent:
        yield open_session
