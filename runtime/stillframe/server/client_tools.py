"""The tools that a client declares for its session, and runs itself."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.snapshot import ToolSpec

from ..tools.external import ExternalTool, as_tool
from .problems import invalid

MOST_TOOLS = 512
MOST_CHARS = 500_000  # of their descriptions and schemas together


class Function(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


def read_tools(functions: Sequence[Function]) -> tuple[ToolSpec, ...]:
    """Check a client's tools and sort them by name, so that the same tools in another order are no change."""
    if len(functions) > MOST_TOOLS:
        raise invalid(f"a client can have at most {MOST_TOOLS} tools", "tools")
    try:
        tools = [as_tool(ExternalTool(each.name, each.description or "", each.parameters or {})) for each in functions]
    except UsageError as error:
        raise invalid(str(error)[:500], "tools") from None
    specs = sorted((tool.spec for tool in tools), key=lambda spec: spec.name)
    if twice := next((one.name for one, other in pairwise(specs) if one.name == other.name), None):
        raise invalid(f"two tools are named {twice!r}", "tools")
    if sum(len(spec.description) + len(spec.parameters) for spec in specs) > MOST_CHARS:
        raise invalid(f"a client's tools are limited to {MOST_CHARS:,} characters in all", "tools")
    return tuple(specs)
