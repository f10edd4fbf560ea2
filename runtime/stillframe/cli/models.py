"""Choosing a model from flags, config.yaml and whichever provider key is set. Nothing here makes a request."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.settings import ModelSettings, Settings

from ..config.loader import ConfigLoader, Overlay
from ..config.presets import PRESETS

F = TypeVar("F", bound=Callable[..., Any])

# In the order in which their keys are looked for.
DEFAULT_MODELS = {
    "anthropic": "claude-sonnet-5-5",
    "openai": "gpt-6.2-sol",
    "openrouter": "anthropic/claude-sonnet-5.5",
    "deepseek": "deepseek-flash",
    "gemini": "gemini-3.8-flash",
    "groq": "openai/gpt-oss-120b",
}
_MAKERS = {
    r".*\.gguf$": "local",
    r".*/": "openrouter",
    r"claude": "anthropic",
    r"gpt|o\d": "openai",
    r"deepseek": "deepseek",
    r"gemini": "gemini",
}
# What config.yaml says of one endpoint, its key above all, must not follow a flag to another.
_PER_ENDPOINT = ("provider", "base_url", "api_key", "api_mode", "context_length", "extra_body", "extra_headers")


class Flags(NamedTuple):
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_mode: str | None = None
    api_key_env: str | None = None

    @property
    def words(self) -> list[str]:
        """The flags, as they would be typed."""
        given = [(f"--{name.replace('_', '-')}", value) for name, value in self._asdict().items() if value]
        return [word for pair in given for word in pair]


class Choice(NamedTuple):
    config: dict[str, Any]  # for `Runtime(config=...)`
    settings: Settings
    problem: str | None  # why no request can be made, and what to do
    found_key: str | None = None  # the variable that decided the provider, where nothing else did

    def usable(self) -> "Choice":
        if self.problem:
            raise ConfigError(self.problem)
        return self


def model_options(command: F) -> F:
    """Adds the fields of `Flags`."""
    modes = click.Choice(["chat_completions", "anthropic_messages", "responses"])
    for option in (
        click.option("--api-key-env", metavar="VARIABLE", help="The variable that holds the key for --base-url."),
        click.option("--api-mode", type=modes, help="The dialect. Default: the provider's own."),
        click.option("--base-url", metavar="URL", help="A server, such as http://127.0.0.1:8080/v1."),
        click.option("--model", metavar="NAME", help="The model's name; for local, a GGUF file."),
        click.option("--provider", metavar="NAME", help=f"One of {', '.join(PRESETS)}."),
    ):
        command = option(command)
    return command


def choose(folders: tuple[Path, ...], flags: Flags) -> Choice:
    """Choose the model, from the flags and the config.yaml and .env in `folders`. This blocks."""

    def load(model: dict[str, Any]) -> Settings:
        return ConfigLoader((Overlay("the command line", {"model": model}),), in_process=False).load(folders, None)

    model, found_key = _overrides(load({}).model, flags), None
    resolved = load(model).model
    if _has_no_endpoint(resolved):
        for provider in _candidates(resolved.default):
            preset = PRESETS[provider]
            if not preset.key_variable or load(model | {"provider": provider, "api_key": None}).model.api_key:
                model |= {"provider": provider, "api_key": model.get("api_key")}
                found_key = preset.key_variable or None
                break
    resolved = load(model).model
    if not resolved.default and resolved.provider in DEFAULT_MODELS:
        model["default"] = DEFAULT_MODELS[resolved.provider]
    settings = load(model)
    problem = _problem(settings, folders)
    if problem and flags.base_url:
        problem = problem.replace("model.base_url", "--base-url")
    return Choice({"model": model}, settings, problem, found_key)


def _overrides(configured: ModelSettings, flags: Flags) -> dict[str, Any]:
    for name, value in flags._asdict().items():
        if value is not None and not (value.strip() and value.isprintable()):
            raise ConfigError(f"--{name.replace('_', '-')} is empty, or has a character that cannot be printed")
    if flags.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", flags.api_key_env):
        raise ConfigError("--api-key-env takes the name of a variable, not the key itself")
    if flags.provider and flags.provider.lower().partition(":")[0] not in PRESETS and not flags.base_url:
        raise ConfigError(f"--provider {flags.provider!r} is unknown; use --base-url, or one of {', '.join(PRESETS)}")
    other_provider = flags.provider and flags.provider.lower() != configured.provider
    other_url = flags.base_url and flags.base_url.rstrip("/") != configured.base_url
    model: dict[str, Any] = {}
    if (other_provider or other_url) and not _has_no_endpoint(configured):
        model = dict.fromkeys((*_PER_ENDPOINT, "default") if other_provider else _PER_ENDPOINT)
    given = {
        "provider": flags.provider,
        "default": flags.model,
        "base_url": flags.base_url,
        "api_mode": flags.api_mode,
        "api_key": flags.api_key_env and f"${{{flags.api_key_env}}}",
    }
    return model | {key: value for key, value in given.items() if value}


def _has_no_endpoint(model: ModelSettings) -> bool:
    return model.provider == "custom" and not model.base_url


def _candidates(name: str) -> list[str]:
    """List the providers to try. A model's name is only ever offered to the provider that it belongs to."""
    if not name:
        return list(DEFAULT_MODELS)
    return [provider for pattern, provider in _MAKERS.items() if re.match(pattern, name)][:1]


def _problem(settings: Settings, folders: tuple[Path, ...]) -> str | None:
    model = settings.model
    if _has_no_endpoint(model):
        variables = [PRESETS[provider].key_variable for provider in _candidates(model.default)]
        keys = "one of " * (len(variables) > 1) + ", ".join(variables)
        where = f" in the environment or {folders[-1] / '.env'}" if folders else ""
        what = f"no provider is configured for {model.default!r}" if model.default else "no model is configured"
        set_key = f"set {keys}{where}; or " if keys else ""
        return f"{what}: {set_key}give --provider or --base-url (--provider simulator needs no key)"
    if not model.default and (model.base_url or model.provider in PRESETS):
        return "no model is named: give --model" + (", or set model.default in config.yaml" if folders else "")
    preset = PRESETS.get(model.provider)
    if not folders and preset and preset.key_variable and not model.api_key and model.base_url == preset.base_url:
        return f"{model.provider} needs a key: set {preset.key_variable} in the environment"
    return settings.loaded.model_problem
