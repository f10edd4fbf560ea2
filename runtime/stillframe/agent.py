"""`Agent`: a role with its own instructions, tools and model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from stillframe_actors.values.errors import UsageError

from . import arguments
from .config.agents import name_problem
from .tools.external import ExternalTool


@dataclass(frozen=True, kw_only=True)
class Agent:
    """One of a runtime's named agents. A field that is left out is taken from `agents` in config.yaml, if it is there.

    Args:
        instructions: Its part of the system prompt, ahead of a session's own instructions.
        description: Tells an agent that delegates to this one what it is for.
        tools: Typed functions and `ExternalTool`s. It does not have those of `Runtime(tools=...)`.
        builtin_tools: Which of the file and shell tools it has, in a session with a `cwd`.
        delegates: The names of the agents that it may hand a task to. Each is offered as a tool of that name.
        config: Overlays the profile's configuration. It cannot turn memory on or raise a budget.
        memory: False leaves out the profile's memory, and the tools that write and search it.
        skills: False leaves out the profile's skills.
        mcp_servers: False leaves out the tools of the profile's MCP servers.
        public: True lets a profile's key name it over HTTP.
    """

    instructions: str | None = None
    description: str | None = None
    tools: Sequence[Callable[..., Any] | ExternalTool] = ()
    builtin_tools: Sequence[str] | None = None
    delegates: Sequence[str] | None = None
    config: Mapping[str, Any] | None = None
    memory: bool | None = None
    skills: bool | None = None
    mcp_servers: bool | None = None
    public: bool | None = None

    def __post_init__(self) -> None:
        for name in ("tools", "builtin_tools", "delegates"):
            if name == "tools" or getattr(self, name) is not None:
                object.__setattr__(self, name, arguments.items(getattr(self, name), name))


def checked_agents(agents: Mapping[str, Agent] | None) -> dict[str, Agent]:
    """A copy of the `agents` argument. What each agent holds is checked when the runtime starts."""
    if not isinstance(agents, Mapping | None):
        raise UsageError(f'agents must map names to agents, as in {{"billing": Agent(...)}}, not {agents!r}')
    for name, agent in (agents or {}).items():
        if problem := name_problem(name):
            raise UsageError(f"agents: {problem}")
        if not isinstance(agent, Agent):
            raise UsageError(f"agents: {name!r} must be an Agent, not {type(agent).__name__}")
    return dict(agents or {})


def as_config(agents: Mapping[str, Agent]) -> dict[str, Any]:
    """The agents as config.yaml would have them, which is without their Python tools."""
    keys = [field.name for field in fields(Agent) if field.name != "tools"]
    entries = {name: {key: getattr(agent, key) for key in keys} for name, agent in agents.items()}
    return {"agents": {name: {k: v for k, v in entry.items() if v is not None} for name, entry in entries.items()}}
