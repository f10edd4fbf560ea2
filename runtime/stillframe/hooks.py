"""Decorators that turn async functions into hooks, for `Runtime(hooks=[...])`.

@hooks.pre_llm_call
async def local_time(turn: hooks.TurnStart) -> hooks.Inject:
    return hooks.Inject(f"It is {datetime.now():%H:%M}.")
"""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from stillframe_actors.ports.hooks import (
    Approval,
    CompressionStart,
    Defer,
    Hook,
    HookPoint,
    Inject,
    MemoryQuery,
    RequestEnd,
    ReviewEnd,
    ToolRequest,
    TurnStart,
)
from stillframe_actors.values.errors import UsageError

__all__ = [
    "Approval",
    "CompressionStart",
    "Defer",
    "Hook",
    "Inject",
    "MemoryQuery",
    "RequestEnd",
    "ReviewEnd",
    "ToolRequest",
    "TurnStart",
    "after_request",
    "after_review",
    "approve_tool",
    "before_compression",
    "memory_provider",
    "pre_llm_call",
]


def pre_llm_call(function: Callable[[TurnStart], Awaitable[Inject | None]]) -> Hook:
    """Runs once for each turn. Its text is appended to that turn's user message, and replayed from then on."""
    return _hook("pre_llm_call", function)


def approve_tool(function: Callable[[ToolRequest], Awaitable[Approval | Defer | None]]) -> Hook:
    """Runs before each tool call. None has no opinion, `Defer` pauses the turn, and a refusal or failure stops it."""
    return _hook("approve_tool", function)


def before_compression(function: Callable[[CompressionStart], Awaitable[None]]) -> Hook:
    """Sees the messages that are about to be summarised."""
    return _hook("before_compression", function)


def memory_provider(function: Callable[[MemoryQuery], Awaitable[Inject | None]]) -> Hook:
    """Adds a block to the volatile tier. It is a source like any other, named `memory:` and the function's name."""
    return _hook("memory_provider", function)


def after_review(function: Callable[[ReviewEnd], Awaitable[None]]) -> Hook:
    """Learns what a background review saved."""
    return _hook("after_review", function)


def after_request(function: Callable[[RequestEnd], Awaitable[None]]) -> Hook:
    """Gets the receipt of each request to a model, whatever it was for, even if it failed or was cancelled."""
    return _hook("after_request", function)


def _hook(point: HookPoint, function: Callable[[Any], Awaitable[object]]) -> Hook:
    if not inspect.iscoroutinefunction(function):
        raise UsageError(f"a {point} hook must be an async function, not {function!r}")
    return Hook(point, getattr(function, "__name__", point), function)
