"""Named agents: merging their entries from each layer, and making each one's settings from the profile's. No I/O.

An agent that is wrongly described fails alone, where it is used, and is reported in a notice.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.events import Notice
from stillframe_actors.values.roles import Role
from stillframe_actors.values.settings import ModelSettings, Settings
from stillframe_actors.values.text import clean

from .invalid import locate
from .layers import Layer, coerce

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")  # it is also the name of a tool
_SERVED_MODELS = ("stillframe", "stillframe-bare", "hermes-agent")
_PROFILE_SECTIONS = ("sessions", "limits", "agents", "skills", "mcp_servers")
_OWN_MEMORY_KEYS = ("memory_enabled", "nudge_interval")  # the rest is the memory writer's, which serves every agent


class _Entry(Struct, forbid_unknown_fields=True):
    instructions: str = ""
    description: str = ""
    builtin_tools: tuple[str, ...] = ()
    delegates: tuple[str, ...] = ()
    config: dict[str, Any] = {}
    memory: bool = True
    skills: bool = True
    mcp_servers: bool = True
    public: bool = False


_KEYS = {field.name: field.type for field in msgspec.structs.fields(_Entry)}


def name_problem(name: object) -> str | None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return f"an agent's name has up to 64 ASCII letters, digits, _ or -, unlike {name!r}"
    return f"the name {name!r} is taken by the server's own model" if name in _SERVED_MODELS else None


def with_agents(profile: Settings, layers: Sequence[Layer], overlaid: Callable[[list[Layer]], Settings]) -> Settings:
    """Add each agent's settings to the profile's. `overlaid` builds the profile's again, with more layers on top."""
    given = _given(layers)
    if not given:
        return profile
    agents, entries, problems = {}, {}, {}
    for name, parts in given.items():
        try:
            entries[name] = _entry(name, parts)
        except ConfigError as error:
            problems[name] = str(error)
    for name, entry in entries.items():
        try:
            if missing := [other for other in entry.delegates if other not in given]:
                raise ConfigError(f"{given[name][-1].origin}: agents.{name}.delegates: no agent {missing[0]!r} exists")
            own = _within(overlaid(_config_layers(name, given[name], profile.model)), profile, entry.memory)
            agents[name] = replace(own, loaded=replace(own.loaded, role=_role(name, entry, entries)))
        except ConfigError as error:
            problems[name] = str(error)
    agents |= {name: _unusable(name, problem) for name, problem in problems.items()}
    notices = (*profile.loaded.notices, *(Notice("config.yaml", problem) for problem in problems.values()))
    return replace(profile, loaded=replace(profile.loaded, agents=agents, notices=notices))


def _given(layers: Sequence[Layer]) -> dict[str, list[Layer]]:
    """Collect what each layer says of each agent. A null takes away what the layers before it said."""
    given: dict[str, list[Layer]] = {}
    for origin, values in layers:
        section = values.get("agents") if isinstance(values, Mapping) else None
        for name, entry in section.items() if isinstance(section, Mapping) else ():
            if entry is None:
                given.pop(str(name), None)
            else:
                given.setdefault(str(name), []).append(Layer(origin, entry))
    return given


def _entry(name: str, parts: list[Layer]) -> _Entry:
    """Merge an agent's entries, key by key. Each is checked as it comes, so that an error names the right file."""
    merged: dict[str, Any] = {}
    for origin, values in parts:
        if problem := name_problem(name):
            raise ConfigError(f"{origin}: {problem}")
        if not isinstance(values, Mapping):
            raise ConfigError(f"{origin}: agents.{name} must hold `key: value` pairs")
        merged |= {key: coerce(value, _KEYS.get(key)) for key, value in values.items()}
        merged = {key: value for key, value in merged.items() if value is not None}
        try:
            entry = msgspec.convert(merged, _Entry)
        except msgspec.ValidationError as error:
            path, problem = locate(error)
            keys = f"; the keys are {', '.join(_KEYS)}" if "unknown field" in problem else ""
            raise ConfigError(f"{origin}: agents.{name}{path and '.'}{path}: {problem}{keys}") from None
    return entry


def _config_layers(name: str, parts: list[Layer], inherited: ModelSettings) -> list[Layer]:
    layers = []
    for origin, values in parts:
        assert isinstance(values, Mapping)
        config, origin = values.get("config") or {}, f"{origin}: agents.{name}.config"
        memory = config["memory"] if isinstance(config.get("memory"), Mapping) else {}
        shared = [key for key in config if key in _PROFILE_SECTIONS]
        shared += [f"memory.{key}" for key in memory if key not in _OWN_MEMORY_KEYS]
        if shared:
            raise ConfigError(f"{origin}: {shared[0]} belongs to the profile, so an agent cannot set it")
        if _names_another_server(config.get("model"), inherited):  # which must not get the profile's key or headers
            layers.append(Layer(origin, {"model": dict.fromkeys(ModelSettings.__struct_fields__)}))
        layers.append(Layer(origin, config))
    return layers


def _names_another_server(model: object, inherited: ModelSettings) -> bool:
    if not isinstance(model, Mapping):
        return False
    provider, address = model.get("provider") or inherited.provider, model.get("base_url") or inherited.base_url
    return (str(provider).lower(), str(address).rstrip("/")) != (inherited.provider, inherited.base_url)


def _within(own: Settings, profile: Settings, memory: bool) -> Settings:
    """Hold an agent's settings to what the profile allows. Whether sessions are stored is the profile's choice."""
    remembers = memory and own.memory.memory_enabled and profile.memory.memory_enabled
    return replace(
        own,
        memory=replace(own.memory, memory_enabled=remembers),
        budget=own.budget.within(profile.budget),
        sessions=replace(profile.sessions, persist=profile.persist),
    )


def _role(name: str, entry: _Entry, entries: Mapping[str, _Entry]) -> Role:
    described = {other: entries.get(other, _Entry()).description for other in entry.delegates}
    return Role(
        name,
        clean(entry.instructions).strip(),
        clean(entry.description).strip(),
        tuple((other, clean(description).strip()) for other, description in described.items()),
        tuple(dict.fromkeys(entry.builtin_tools)),
        entry.skills,
        entry.mcp_servers,
        entry.public,
    )


def _unusable(name: str, problem: str) -> Settings:
    return Settings(loaded=replace(Settings().loaded, role=Role(name, problem=problem)))
