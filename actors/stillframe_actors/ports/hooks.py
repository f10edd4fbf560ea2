"""The points where a host's code takes part in a session, and how a failing hook is contained."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import anyio
import anyio.lowlevel

from ..values.errors import UsageError
from ..values.events import Notice
from ..values.receipts import Receipt
from ..values.transcript import Message
from .tools import ToolContext

T = TypeVar("T")

HookPoint = Literal[
    "pre_llm_call", "approve_tool", "before_compression", "memory_provider", "after_review", "after_request"
]

log = logging.getLogger("stillframe")


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnStart:
    context: ToolContext[Any]
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolRequest:
    context: ToolContext[Any]
    name: str
    arguments: str  # the model's raw JSON
    sensitive: bool  # it writes a file, runs a command, or is a memory write under `write_approval`


@dataclass(frozen=True, slots=True, kw_only=True)
class CompressionStart:
    session_id: str
    profile: str | None
    trigger: str
    messages: list[Message]  # those about to leave the context


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryQuery:
    profile: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ReviewEnd:
    session_id: str
    profile: str | None
    saved: list[str]  # a line for each write, such as "USER.md: added 'Prefers tea'"


@dataclass(frozen=True, slots=True, kw_only=True)
class RequestEnd:
    session_id: str
    profile: str | None
    agent: str | None
    receipt: Receipt


@dataclass(frozen=True, slots=True)
class Inject:
    """Text for the model to read."""

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"Inject takes a string, not {type(self.text).__name__}")


@dataclass(frozen=True, slots=True)
class Approval:
    """`reason` tells the model why a call was refused."""

    allow: bool
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Defer:
    """Leave the decision for later. The turn pauses, and the call waits for `Session.resolve()`."""


@dataclass(frozen=True, slots=True)
class Hook:
    point: HookPoint
    name: str
    function: Callable[[Any], Awaitable[object]]

    async def call(
        self, argument: object, returns: type[T] | tuple[type[T], ...], seconds: float | None
    ) -> T | Notice | None:
        """The hook's answer, or a notice of its failure. The exception itself is only logged."""
        try:
            with anyio.fail_after(seconds):
                answer = await self.function(argument)
        except BaseException as error:
            await pass_on_if_real(error)
            log.exception("the %s hook %r failed", self.point, self.name)
            problem = "timed out" if isinstance(error, TimeoutError) else f"raised {type(error).__name__}"
        else:
            if answer is None or isinstance(answer, returns):
                return answer
            names = ", ".join(kind.__name__ for kind in (returns if isinstance(returns, tuple) else (returns,)))
            problem = f"returned {type(answer).__name__}, not {names} or None"
        return Notice(f"hook:{self.name}", f"the {self.point} hook {self.name!r} {problem}")


async def pass_on_if_real(error: BaseException) -> None:
    """A tool's or hook's `sys.exit()`, or the cancellation of some task that it awaited, is only its own failure."""
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        raise error
    if not isinstance(error, Exception):
        await anyio.lowlevel.checkpoint_if_cancelled()


class Hooks:
    def __init__(self, hooks: tuple[Hook, ...]) -> None:
        self._by_point: dict[HookPoint, list[Hook]] = {}
        for hook in hooks:
            others = self._by_point.setdefault(hook.point, [])
            if hook.point == "memory_provider" and any(other.name == hook.name for other in others):
                raise UsageError(f"hooks: two memory providers are named {hook.name!r}; give each its own __name__")
            others.append(hook)

    def __getitem__(self, point: HookPoint) -> list[Hook]:
        return self._by_point.get(point, [])
