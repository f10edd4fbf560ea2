"""What a Hermes configuration forbids. A restriction that cannot be kept here turns its tools off."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .keys import look_up, words

_FILES = ("read_file", "write_file", "patch", "search_files")
_WORKSPACE = ("terminal", *_FILES)
_ALL = (*_WORKSPACE, "memory", "session_search", "skill_view")
# Hermes's toolsets, with those of their tools that are built in here too.
_TOOLSETS = {
    "terminal": ("terminal",),
    "file": _FILES,
    "debugging": _WORKSPACE,
    "memory": ("memory",),
    "session_search": ("session_search",),
    "skills": ("skill_view",),
    "all": _ALL,
    "*": _ALL,
}


def tools_off(theirs: Mapping[str, Any], environment: Mapping[str, str]) -> dict[str, str]:
    """Map each built-in tool that must not be offered to the reason, which is empty if its toolset is simply off."""
    return {tool: reason for tools, reason in _restrictions(theirs, environment) for tool in tools}


def _restrictions(theirs: Mapping[str, Any], environment: Mapping[str, str]) -> Iterator[tuple[Collection[str], str]]:
    backends = {
        "terminal.backend": look_up(theirs, "terminal.backend"),
        "terminal.env_type": look_up(theirs, "terminal.env_type"),
        "TERMINAL_ENV": environment.get("TERMINAL_ENV"),
    }
    key, backend = next(((key, value) for key, value in backends.items() if value), ("", "local"))
    if str(backend).lower() != "local":
        yield _WORKSPACE, f"{key} is {backend}, and Stillframe can only work on this machine"
    if (
        look_up(theirs, "security.tirith_fail_open") is False
        and look_up(theirs, "security.tirith_enabled") is not False
    ):
        yield ("terminal",), "security.tirith_fail_open is false, and Stillframe cannot scan commands"
    guards = look_up(theirs, "hooks.pre_tool_call")
    for guard in guards if isinstance(guards, list) else ():
        yield _guarded(guard), "hooks.pre_tool_call could block a call, and Stillframe does not run it"
    if isinstance(enabled := look_up(theirs, "platform_toolsets.cli"), list):
        offered = {tool for name in words(enabled) for tool in (_ALL if _is_bundle(name) else _TOOLSETS.get(name, ()))}
        yield [tool for tool in _ALL if tool not in offered], ""
    for name in words(look_up(theirs, "agent.disabled_toolsets")):  # as in Hermes, a bundle keeps these tools
        yield _TOOLSETS.get(name, ()), ""


def _is_bundle(toolset: str) -> bool:
    return toolset == "coding" or (toolset.startswith("hermes-") and toolset != "hermes-webhook")


def _guarded(guard: object) -> list[str]:
    """List the file and shell tools that a hook's `matcher` selects: all of them, if it has none that can be read."""
    matcher = guard.get("matcher") if isinstance(guard, Mapping) else None
    try:
        return [tool for tool in _WORKSPACE if not matcher or re.fullmatch(str(matcher), tool)]
    except re.error:
        return list(_WORKSPACE)


def servers_off(theirs: Mapping[str, Any], servers: Collection[str]) -> list[str]:
    """List the MCP servers that the toolsets leave out. Naming any of them as a toolset leaves out the others."""

    def among(path: str) -> set[str]:
        return {name.removeprefix("mcp-") if name not in servers else name for name in words(look_up(theirs, path))}

    enabled, disabled = among("platform_toolsets.cli"), among("agent.disabled_toolsets")
    allowed = () if "no_mcp" in enabled else enabled.intersection(servers) or servers
    return [name for name in servers if name in disabled or name not in allowed]
