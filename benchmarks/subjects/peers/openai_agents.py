"""OpenAI Agents SDK, with a SQLiteSession on disk and tracing off."""

from contextlib import ExitStack, asynccontextmanager

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

from ...replies import CHAT, RESPONSES
from ...workload import API_KEY, MODEL, SYSTEM_PROMPT, TOOLS

IMPORT = "from agents import Agent, Runner"


@asynccontextmanager
async def connect(url, folder, *, dialect=CHAT):
    set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=url, api_key=API_KEY)
    agent = Agent(
        name="support",
        instructions=SYSTEM_PROMPT,
        model={CHAT: OpenAIChatCompletionsModel, RESPONSES: OpenAIResponsesModel}[dialect](MODEL, client),
        tools=[function_tool(tool) for tool in TOOLS],
    )

    async def open_session(name):
        session = SQLiteSession(str(name), folder / "sessions.db")
        sessions.callback(session.close)

        async def talk(text, note=str):
            events = Runner.run_streamed(agent, text, session=session).stream_events()
            raw = (event.data async for event in events if event.type == "raw_response_event")
            return "".join([note(event.delta) async for event in raw if event.type == "response.output_text.delta"])

        return talk

    async with client:
        with ExitStack() as sessions:
            yield open_session
