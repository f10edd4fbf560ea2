"""LangGraph, through LangChain's prebuilt agent, with the SQLite checkpointer on disk."""

from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from ...workload import API_KEY, MODEL, SYSTEM_PROMPT, TOOLS

IMPORT = "from langgraph.graph import StateGraph"  # less than the agent above needs


@asynccontextmanager
async def connect(url, folder):
    async def open_session(name):
        config = {"configurable": {"thread_id": str(name)}}

        async def talk(text):
            chunks = agent.astream({"messages": [{"role": "user", "content": text}]}, config, stream_mode="messages")
            return "".join([chunk.content async for chunk, _ in chunks])

        return talk

    async with AsyncSqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        model = ChatOpenAI(model=MODEL, base_url=url, api_key=API_KEY)
        agent = create_agent(model, TOOLS, system_prompt=SYSTEM_PROMPT, checkpointer=saver)
        yield open_session
