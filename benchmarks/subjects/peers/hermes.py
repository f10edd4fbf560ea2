"""Hermes Agent, through `run_agent.AIAgent`, with sessions in state.db. It blocks, so each turn takes a thread."""

import math
import os
from contextlib import asynccontextmanager
from functools import partial

import anyio

from ... import homes
from ...replies import CHAT, MESSAGES, RESPONSES
from ...workload import API_KEY, MODEL, TOOLS, require, tool_schema

IMPORT = "from run_agent import AIAgent"
_API_MODES = {CHAT: "chat_completions", MESSAGES: "anthropic_messages", RESPONSES: "codex_responses"}
_OFFLINE = {
    "model_catalog": {"enabled": False},
    "agent": {"environment_probe": False},
    "security": {"allow_lazy_installs": False, "tirith_enabled": False},
}


def _agents(url, folder, *toolsets, skills=0, dialect=CHAT):
    """Makes agents. Hermes finds its home when it is imported, so the home comes first."""
    model = {**homes.model_config(url), "context_length": 128_000}
    os.environ["HERMES_HOME"] = str(homes.write_home(folder / "home", url, skills=skills, model=model, **_OFFLINE))
    os.environ["TERMINAL_CWD"] = str(project := folder / "project")
    project.mkdir(exist_ok=True)

    from hermes_state import SessionDB
    from run_agent import AIAgent
    from tools.registry import registry

    for tool in TOOLS:
        registry.register(tool.__name__, "workload", tool_schema(tool), lambda args, tool=tool, **_: tool(**args))
    return partial(
        AIAgent,
        base_url=url,
        api_key=API_KEY,
        provider="custom",
        api_mode=_API_MODES[dialect],
        model=MODEL,
        enabled_toolsets=["workload", *toolsets],
        quiet_mode=True,
        session_db=SessionDB(),
    )


@asynccontextmanager
async def connect(url, folder, *, dialect=CHAT):
    new_agent = _agents(url, folder, dialect=dialect)
    anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf

    async def open_session(name):
        agent, history = new_agent(session_id=f"session-{name}"), []
        require({tool.__name__ for tool in TOOLS} <= agent.valid_tool_names, "Hermes did not take the tools")

        def talk(text, note=str):
            def take(piece):
                pieces.append(note(piece or ""))

            pieces = []
            result = agent.run_conversation(text, conversation_history=list(history), stream_callback=take)
            history[:] = result["messages"]
            return "".join(pieces)

        return partial(anyio.to_thread.run_sync, talk)

    yield open_session


@asynccontextmanager
async def rebuilding(url, folder):
    """Hermes's rebuild ends with the prompt in RAM: storing it is not counted."""
    homes.write_rebuild_sources(folder / "home", folder / "project")
    agent = _agents(url, folder, "memory", "skills", skills=homes.REBUILD_SKILLS)(session_id="rebuilt")

    async def rebuild(fact):
        agent._invalidate_system_prompt()
        prompt = agent._build_system_prompt()
        require(fact in prompt, "the rebuild missed the edit to USER.md")
        return prompt

    prompt = await rebuild(homes.edit_user(folder / "home", 0))
    require(all(mark in prompt for mark in homes.REBUILD_MARKS), "the prompt lacks one of the home's sources")
    yield rebuild
