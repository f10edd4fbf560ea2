"""A scenario: the traffic, and the settings under test. Each described field is both a YAML key and a flag."""

import difflib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from stillframe_actors.ports.files import parse_yaml, read_text
from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.keep_alive import KeepAlive

from ..config.invalid import locate

T = TypeVar("T")

MAX_TURNS = 10_000_000
MAX_SECONDS = 100 * 86_400

Policy = Literal["hold", "notify", "rebuild_when_cold", "rebuild"]
Ttl = Literal["5m", "1h"]
ApiMode = Literal["chat_completions", "anthropic_messages", "responses"]

# A real server is waited for in real time, and only its model decides whether to call a tool.
LIVE_DEFAULTS = {
    "sessions": 4,
    "profiles": 2,
    "turns": 5,
    "arrival_rate": 0.5,
    "think_seconds": 3,
    "tool_calls": 0,
    "prompt_tokens": 1200,
    "reply_tokens": 32,
}


def _from(low: float, high: float, description: str) -> Meta:
    return Meta(ge=low, le=high, description=description)


class Choice(Struct, frozen=True):
    """The settings in which the runs of one report differ."""

    on_drift: Policy
    cache_ttl: Ttl
    keep_alive: KeepAlive = "off"
    self_hosted: bool = False
    capacity_tokens: int | None = None


class Scenario(Struct, frozen=True, kw_only=True):
    sessions: Annotated[int, _from(1, 1_000_000, "Conversations.")] = 30
    profiles: Annotated[int, _from(1, 100_000, "People, each with their own memory, who share the sessions.")] = 10
    turns: Annotated[int, _from(1, 100_000, "Turns in each session.")] = 15
    arrival_rate: Annotated[float, _from(1e-6, 1e6, "New sessions a second.")] = 0.02
    think_seconds: Annotated[float, _from(0, 604_800, "Mean time between a session's messages.")] = 120
    tool_calls: Annotated[float, _from(0, 50, "Mean tool calls in a turn.")] = 0.4
    prompt_tokens: Annotated[int, _from(0, 100_000, "Size of the generated SOUL.md.")] = 2000
    user_tokens: Annotated[int, _from(1, 250_000, "Mean size of a user's message.")] = 80
    reply_tokens: Annotated[int, _from(1, 100_000, "Size of a reply.")] = 200
    tool_result_tokens: Annotated[int, _from(1, 24_000, "Size of a tool's result.")] = 600
    memory_writes: Annotated[float, _from(0, 1, "Share of turns in which the agent writes MEMORY.md.")] = 0.05
    hand_edits: Annotated[float, _from(0, 1, "Share of turns before which USER.md is edited on disk.")] = 0.02
    restarts: Annotated[int, _from(0, 1000, "Restarts of the runtime, evenly spaced.")] = 0
    model: Annotated[str, Meta(min_length=1, max_length=200, description="Sets prices and cache rules.")] = (
        "claude-sonnet-5-5"
    )
    api_mode: Annotated[ApiMode, Meta(description="The dialect, if not the model's usual one.")] | None = None
    context_length: Annotated[int, _from(1000, 10_000_000, "The window; summaries start at half of it.")] = 128_000
    on_drift: Annotated[Policy, Meta(description="What happens when memory differs from a snapshot.")] = "hold"
    cache_ttl: Annotated[Ttl, Meta(description="The cache lifetime to ask the provider for.")] = "5m"
    seed: Annotated[int, _from(0, 2**32, "The same seed gives the same traffic.")] = 0
    keep_alive: KeepAlive = "off"
    config: dict[str, dict[str, Any]] = {}  # sections of config.yaml
    simulator: dict[str, Any] = {}  # options of the simulator

    @property
    def total_turns(self) -> int:
        return self.sessions * self.turns


# Any other section could reach outside the temporary home, as a store or an MCP server does.
_SECTIONS = ("memory", "compression", "agent", "limits")


def read_scenario(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if text is None:
        raise ConfigError(f"{path} does not exist")
    values = parse_yaml(text, path)
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must hold keys and values, such as `sessions: 100`")
    check_keys(values, Scenario.__struct_fields__, str(path))
    values = _without_empty(values, ("config", "simulator"))
    if values.get("keep_alive") is False:  # as YAML reads a bare `off`
        values["keep_alive"] = "off"
    if isinstance(values.get("config"), dict):
        values["config"] = _without_empty(values["config"], _SECTIONS)
    convert(values, Scenario, f"{path}: ")
    return values


def _without_empty(values: dict[str, Any], sections: tuple[str, ...]) -> dict[str, Any]:
    """Drop null values, which YAML gives for a section whose keys are all commented out."""
    return {key: value for key, value in values.items() if value is not None or key not in sections}


def build_scenario(values: Mapping[str, Any]) -> Scenario:
    scenario = convert(values, Scenario)
    check_keys(scenario.config, _SECTIONS, "config")
    if scenario.total_turns > MAX_TURNS:
        raise ConfigError(f"sessions × turns is {scenario.total_turns:,}, over the limit of {MAX_TURNS:,}")
    if scenario.sessions / scenario.arrival_rate + scenario.turns * scenario.think_seconds > MAX_SECONDS:
        raise ConfigError("the scenario would last over the limit of 100 days; raise arrival_rate or cut think_seconds")
    return msgspec.structs.replace(scenario, profiles=min(scenario.profiles, scenario.sessions))


def check_keys(values: Mapping[Any, Any], known: tuple[str, ...], where: str) -> None:
    for key in values:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise ConfigError(f"{where}: unknown key {key!r}; {hint}")


def convert(values: Mapping[str, Any], kind: type[T], where: str = "", spelling: Callable[[str], str] = str) -> T:
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        path, problem = locate(error)
        key = path.partition("[")[0]
        given = f"{spelling(key)} is {str(values[key])[:40]!r}: " if key in values else ""
        raise ConfigError(f"{where}{given}{problem[0].lower()}{problem[1:]}") from None
