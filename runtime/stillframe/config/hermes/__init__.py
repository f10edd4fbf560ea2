"""What the keys of Hermes Agent's config.yaml mean here. Each is obeyed, listed as not obeyed, or has no bearing."""

from collections.abc import Mapping
from typing import Any

from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import HermesSettings

from . import models, restrictions
from .keys import hermes_keys, look_up, not_obeyed, words

__all__ = ["carry_over", "hermes_keys", "keeps_sessions", "merge"]


def merge(theirs: dict[str, Any], key: str, value: object) -> None:
    """Lay one value over `theirs`. Mappings merge at every depth, so a profile keeps the root's restrictions."""
    if isinstance(value, Mapping):
        below = theirs[key] = theirs[key] if isinstance(theirs.get(key), dict) else {}
        for name, item in value.items():
            merge(below, name, item)
    elif value is not None or not isinstance(theirs.get(key), dict):
        theirs[key] = value


def keeps_sessions(layer: object) -> bool:
    """Whether this is a file of Hermes's, whose `sessions.retention_days` counts only beside `auto_prune: true`."""
    if not isinstance(layer, Mapping):
        return False
    prune = look_up(layer, "sessions.auto_prune")
    return prune is not True and (prune is not None or "_config_version" in layer)


def carry_over(
    theirs: Mapping[str, Any], ours: dict[str, Any], environment: Mapping[str, str], named: set[str]
) -> HermesSettings:
    """Write into `ours` what Hermes's keys mean in our own, and return what has no key of ours.

    The variables that are read are added to `named`.
    """
    model, listed = ours.setdefault("model", {}), list(not_obeyed(theirs))
    listed += models.fill_in_provider(model, theirs, environment, named)
    listed += models.fill_in_effort(model, theirs)
    listed += models.fill_in_fallbacks(model, theirs, environment, named)
    off = restrictions.tools_off(theirs, environment)
    if "memory" in off:  # a review could save nothing
        ours.setdefault("memory", {})["nudge_interval"] = 0
    if isinstance(servers := ours.get("mcp_servers"), dict):
        for name in restrictions.servers_off(theirs, list(servers)):
            del servers[name]
    if hidden := words(look_up(theirs, "skills.platform_disabled.cli")):
        skills = ours.setdefault("skills", {})
        skills["disabled"] = words(skills.get("disabled")) + hidden
    if look_up(theirs, "sessions.auto_prune") is True and not look_up(ours, "sessions.retention_days"):
        listed.append(Notice("sessions.auto_prune", "sessions are erased only after sessions.retention_days"))
    return HermesSettings(
        system_prompt="\n".join(words(look_up(theirs, "agent.system_prompt"))),
        denied_commands=tuple(words(look_up(theirs, "approvals.deny"))),
        tools_off=tuple(off.items()),
        not_obeyed=tuple(listed),
    )
