"""What the actors need to know of tools. The runtime provides them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

import anyio
import msgspec
from msgspec import Struct

from ..values.errors import ToolError
from ..values.events import MemorySaved, Notice
from ..values.settings import Settings
from ..values.snapshot import TOOLS, Snapshot, ToolSpec
from ..values.transcript import Image, Injection
from .profile import Profile
from .store import Lease, Setup

Deps = TypeVar("Deps")


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext(Generic[Deps]):
    """Passed to a tool that has a parameter of this type, and to hooks. The model never sees it."""

    deps: Deps
    session_id: str
    profile: str | None
    cwd: Path | None = None
    agent: str | None = None  # the one at work, which may be a delegate of that session's agent


class Invocation(Struct, frozen=True):
    """The circumstances of one tool call."""

    context: ToolContext[Any]
    profile: Profile
    settings: Settings
    snapshot: Snapshot
    result_chars: int  # a longer result is cut
    approved: bool = False  # an approval hook said yes, rather than nothing
    lease: Lease | None = None  # under which the session's context was loaded
    made_by: Literal["agent", "review"] = "agent"
    timeout: anyio.CancelScope | None = None  # ends the call; a tool that must queue first may move its deadline


class ToolOutput(Struct, frozen=True):
    text: str
    is_error: bool = False
    injected: tuple[Injection, ...] = ()
    images: tuple[Image, ...] = ()
    saved: MemorySaved | None = None  # the memory write that it made, for a review to report


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    @property
    def former_spec(self) -> ToolSpec:
        """The same tool as release 0.1 described it. It is compared with that release's snapshots, and never sent."""

    def needs_approval(self, settings: Settings) -> bool:
        """Whether a person would want to be asked first."""

    async def run(self, arguments: str, invocation: Invocation) -> ToolOutput:
        """`arguments` is the model's raw JSON. The text of a ToolError goes to the model."""


@dataclass(frozen=True, slots=True)
class _Declared:
    """A tool with no function of its own. The session sees to its calls."""

    spec: ToolSpec

    @property
    def former_spec(self) -> ToolSpec:
        return self.spec

    def needs_approval(self, settings: Settings) -> bool:
        return False

    async def run(self, arguments: str, invocation: Invocation) -> ToolOutput:
        raise ToolError(f"The tool {self.spec.name!r} is not run here.")


class External(_Declared):
    """A tool that the host runs. A call to it waits for `Session.resolve()` to bring the result."""


class ClientTool(External):
    """An external tool that a client of the server has declared for its session, and runs itself."""


class Delegate(_Declared):
    """A tool that hands a task to the agent of the same name, in a session of its own."""

    @classmethod
    def of(cls, agent: str, description: str) -> "Delegate":
        task = {"type": "string", "description": "All that the agent needs to know. It cannot see this conversation."}
        schema = {"type": "object", "properties": {"task": task}, "required": ["task"]}
        about = description or f"Hand a task to the agent {agent}, and get its answer."
        return cls(ToolSpec(agent, about, msgspec.json.encode(schema).decode()))


class Toolset:
    """The tools that a session may use now, sorted by name so that their order never splits the cache."""

    def __init__(self, tools: Iterable[Tool], notices: tuple[Notice, ...] = ()) -> None:
        self.by_name = {tool.spec.name: tool for tool in sorted(tools, key=lambda tool: tool.spec.name)}
        self.specs = tuple(tool.spec for tool in self.by_name.values())
        self.listing = "\n".join(map(_line, self.specs))
        self.names = frozenset(self.by_name)
        self.notices = notices  # why some are missing

    def listing_for(self, frozen: Snapshot) -> str:
        """The listing to compare with a snapshot's. An upgrade that describes the same tools better is no drift."""
        known = frozen.sources.get(TOOLS, "")
        return known if known == self.listing or frozen.tools == self._former_specs else self.listing

    @cached_property
    def _former_specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.former_spec for tool in self.by_name.values())


def _line(spec: ToolSpec) -> str:
    """Describe a tool for drift to compare. The keys are sorted, so a new order of properties is no change."""
    schema = msgspec.json.encode(msgspec.json.decode(spec.parameters), order="sorted").decode()
    return f"{spec.name}: {spec.description} {schema}"


class Toolbox(Protocol):
    async def select(
        self,
        profile: Profile,
        settings: Settings,
        setup: Setup,
        skills: bool,
        exact: bool,
        frozen: Snapshot | None = None,
    ) -> Toolset:
        """Called at every turn, so it returns a cached set. With `exact`, remote tools are listed afresh.

        A server that has never answered keeps the tools that it has in `frozen`: unreachable is not empty.
        """
