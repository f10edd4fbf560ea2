"""What a workload is played against: the simulator in process, or a real server."""

import ipaddress
import os
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args
from urllib.parse import urlsplit

import msgspec

from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.settings import CachingSettings, ModelSettings, Settings
from stillframe_actors.values.snapshot import ModelSpec

from ..simulator import SimulatorOptions
from ..simulator.options import BYTES_PER_TOKEN
from .scenario import Choice, Scenario, Ttl, check_keys, convert
from .scratch_home import HomeContents
from .workload import respond

UNLIMITED_BLOCKS = 10**9

# Round figures for a hosted model. They shape the latencies, and the overlap of requests.
_SPEED = {"first_token_seconds": 0.4, "seconds_per_input_token": 0.0001, "seconds_per_output_token": 0.015}
_LONG_REPLY = 4096  # tokens; above this, the default output limit could cut it


@dataclass(frozen=True)
class Server:
    base_url: str
    key_variable: str | None = None
    budget: int | None = None  # input and output tokens, over all runs

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.base_url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ConfigError("--base-url must be a URL such as http://127.0.0.1:8080/v1")
        if self.key_variable and not os.environ.get(self.key_variable):
            raise ConfigError("--api-key-env must name an environment variable that is set")

    @property
    def loopback(self) -> bool:
        """Whether the server is on this machine.

        No name is looked up: that would be a connection, and the answer could change.
        """
        host = urlsplit(self.base_url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"


def simulator_options(scenario: Scenario) -> SimulatorOptions:
    known = tuple(name for name in SimulatorOptions.__struct_fields__ if name not in ("respond", "output_tokens"))
    check_keys(scenario.simulator, known, "simulator")
    sizes = {"context_window": scenario.context_length, "capacity_blocks": UNLIMITED_BLOCKS}
    options = convert({**_SPEED, **sizes, "seed": scenario.seed, **scenario.simulator}, SimulatorOptions, "simulator: ")
    return msgspec.structs.replace(options, respond=partial(respond, scenario))


def choice_of(scenario: Scenario, server: Server | None) -> Choice:
    options = simulator_options(scenario)
    own_cache = not server and options.cache == "blocks"
    limited = own_cache and options.capacity_blocks < UNLIMITED_BLOCKS
    capacity = options.capacity_blocks * options.block_tokens if limited else None
    return Choice(scenario.on_drift, scenario.cache_ttl, scenario.keep_alive, own_cache, capacity)


def with_capacity(scenario: Scenario, capacity: float, in_tokens: bool) -> Scenario:
    """The scenario on a cache of that many blocks or tokens, which may be infinite."""
    block = simulator_options(scenario).block_tokens
    unit = block if in_tokens else 1
    if capacity < unit:
        raise ConfigError(f"the capacity must be at least one block, of {block} tokens")
    cache = {"cache": "blocks", "capacity_blocks": int(min(capacity / unit, UNLIMITED_BLOCKS))}
    return msgspec.structs.replace(scenario, simulator=scenario.simulator | cache)


def runtime_config(scenario: Scenario, contents: HomeContents, server: Server | None) -> dict[str, Any]:
    model: dict[str, Any] = {"default": scenario.model, "context_length": scenario.context_length}
    if scenario.api_mode:
        model["api_mode"] = scenario.api_mode
    if server:
        model |= {"base_url": server.base_url, "max_tokens": scenario.reply_tokens}
        if server.key_variable:
            model["api_key"] = os.environ[server.key_variable]
    else:
        model["provider"] = _maker(scenario.model)
        model["extra_body"] = {"thinking": None}  # so that reply_tokens is the whole of a reply
        if scenario.reply_tokens > _LONG_REPLY:  # it comes in two chunks, and the gap must not pass for a stall
            model |= {"max_tokens": scenario.reply_tokens, "idle_timeout": scenario.reply_tokens}
    config: dict[str, Any] = {
        "model": model,
        "context": {"on_drift": scenario.on_drift},
        "prompt_caching": {"cache_ttl": scenario.cache_ttl, "keep_alive": scenario.keep_alive},
        "sessions": {"persist": True},  # or a restart would lose them
        "limits": {"shutdown_seconds": 300},  # so that the last reviews are paid for too
    }
    if contents.soul is None:
        config["context_file_max_chars"] = (scenario.prompt_tokens + 100) * BYTES_PER_TOKEN
    elif contents.soul_chars:
        config["context_file_max_chars"] = contents.soul_chars
    for section, values in (*contents.config.items(), *scenario.config.items()):
        config[section] = config.get(section, {}) | values
    return config


def model_specs(name: str) -> list[ModelSpec]:
    """The model as its maker serves it, once for each `cache_ttl` that it takes, the default first."""
    model = ModelSettings(provider=_maker(name), default=name)
    specs = [Settings(model=model, prompt_caching=CachingSettings(ttl)).model_spec for ttl in get_args(Ttl)]
    return specs if specs[0].claude else specs[:1]


def _maker(model: str) -> str:
    if "/" in model:
        return "openrouter"
    return {"claude": "anthropic", "gpt": "openai", "deepseek": "deepseek", "gemini": "gemini"}.get(
        model.partition("-")[0], "custom"
    )
