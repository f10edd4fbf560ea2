"""The bare openai SDK, with history in a list. It stores nothing."""

from contextlib import asynccontextmanager

from openai import AsyncOpenAI, DefaultAioHttpClient

from ...replies import CHAT
from ...workload import API_KEY, MODEL, SYSTEM_PROMPT, TOOLS, require, tool_schema


@asynccontextmanager
async def connect(url, folder, *, aiohttp=False, dialect=CHAT):
    """Its README offers aiohttp for better concurrency, so it is measured both ways."""
    require(dialect == CHAT, "the SDK is measured on Chat Completions only")
    tools = [{"type": "function", "function": tool_schema(tool)} for tool in TOOLS]

    async def open_session(name):
        messages = [{"role": "system", "content": SYSTEM_PROMPT}]

        async def talk(text, note=str):
            messages.append({"role": "user", "content": text})
            stream = await client.chat.completions.create(
                model=MODEL, messages=messages, tools=tools, stream=True, stream_options={"include_usage": True}
            )
            reply = "".join([note(choice.delta.content or "") async for chunk in stream for choice in chunk.choices])
            messages.append({"role": "assistant", "content": reply})
            return reply

        return talk

    transport = DefaultAioHttpClient() if aiohttp else None
    async with AsyncOpenAI(base_url=url, api_key=API_KEY, http_client=transport) as client:
        yield open_session
