"""LangGraph, through LangChain's prebuilt agent, with the SQLite checkpointer on disk."""

from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from ...replies import CHAT, MESSAGES, RESPONSES
from ...workload import API_KEY, MODEL, SYSTEM_PROMPT, TOOLS

IMPORT = "from langgraph.graph import StateGraph"  # less than the agent above needs


def _model(url, dialect):
    if dialect == MESSAGES:
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model=MODEL, base_url=url.removesuffix("/v1"), api_key=API_KEY)
    return ChatOpenAI(model=MODEL, base_url=url, api_key=API_KEY, use_responses_api=dialect == RESPONSES)


@asynccontextmanager
async def connect(url, folder, *, dialect=CHAT):
    async def open_session(name):
        config = {"configurable": {"thread_id": str(name)}}

        async def talk(text, note=str):
            chunks = agent.astream({"messages": [{"role": "user", "content": text}]}, config, stream_mode="messages")
            return "".join([note(chunk.text) async for chunk, _ in chunks])

        return talk

    async with AsyncSqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        agent = create_agent(_model(url, dialect), TOOLS, system_prompt=SYSTEM_PROMPT, checkpointer=saver)
        yield open_session
