"""The bare openai SDK, with history in a list. It stores nothing."""

from contextlib import asynccontextmanager

from openai import AsyncOpenAI

from ...workload import API_KEY, MODEL, SYSTEM_PROMPT, TOOLS, tool_schema

IMPORT = "openai"


@asynccontextmanager
async def connect(url, folder):
    tools = [{"type": "function", "function": tool_schema(tool)} for tool in TOOLS]

    async def open_session(name):
        messages = [{"role": "system", "content": SYSTEM_PROMPT}]

        async def talk(text):
            messages.append({"role": "user", "content": text})
            stream = await client.chat.completions.create(
                model=MODEL, messages=messages, tools=tools, stream=True, stream_options={"include_usage": True}
            )
            reply = "".join([choice.delta.content or "" async for chunk in stream for choice in chunk.choices])
            messages.append({"role": "assistant", "content": reply})
            return reply

        return talk

    async with AsyncOpenAI(base_url=url, api_key=API_KEY) as client:
        yield open_session
