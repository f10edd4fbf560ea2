"""`ExternalTool`: a tool that the model may call, and that the host runs in its own time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from stillframe_actors.ports.tools import External
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.snapshot import ToolSpec

from .function import TOOL_NAME


@dataclass(frozen=True)
class ExternalTool:
    """Declares a tool without a function. A call to it pauses the turn until `Session.resolve()` gives the result.

    Args:
        name: Up to 64 ASCII letters, digits, `_` or `-`.
        description: Tells the model what the tool does.
        parameters: The JSON Schema of an object. The model's arguments are handed over unchecked.
    """

    name: str
    description: str
    parameters: Mapping[str, Any]

    def __post_init__(self) -> None:
        as_tool(self)


def as_tool(tool: ExternalTool) -> External:
    """Convert an external tool for the actors. Raises UsageError if it cannot be sent to a model."""
    if not isinstance(tool.name, str) or not TOOL_NAME.fullmatch(tool.name):
        raise UsageError(f"an external tool's name has up to 64 ASCII letters, digits, _ or -, unlike {tool.name!r}")
    if not isinstance(tool.description, str):
        raise UsageError(f"the description of the external tool {tool.name!r} must be a string")
    if not isinstance(tool.parameters, Mapping) or tool.parameters.get("type", "object") != "object":
        raise UsageError(f'the parameters of the external tool {tool.name!r} must be a JSON Schema of type "object"')
    try:
        orjson.dumps(tool.description)
        schema = orjson.dumps({"type": "object", "properties": {}, **tool.parameters}).decode()
    except orjson.JSONEncodeError as error:
        raise UsageError(f"the external tool {tool.name!r} cannot be written as JSON: {error}") from error
    return External(ToolSpec(tool.name, tool.description, schema))
