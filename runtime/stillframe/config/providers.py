"""Filling in a `model` section from its provider's preset, the environment and the price list."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec.structs import replace

from stillframe_actors.provider import prices
from stillframe_actors.values.caching import EXPLICIT_GPT
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import ModelSettings, Settings

from . import model_problems
from .presets import PRESETS, Dialect, Preset

# Ollama drops old messages without a word once they pass its window, so compression has to come first.
_WINDOWS = {"local": 8192, "ollama": 4096}
_SMALLEST_CLAUDE_WINDOW = 200_000
_CLOUDS = ("azure", "bedrock", "foundry")


def resolve(model: ModelSettings, environment: Mapping[str, str], in_process: bool) -> tuple[ModelSettings, str | None]:
    """Fill in the provider's defaults. The second value says why no request can be made, if none can. It blocks."""
    provider = model.provider.lower()
    if provider in ("", "auto"):
        known = PRESETS.get(model.hosted_by, PRESETS["custom"]).base_url and model.base_url.startswith("https://")
        provider = model.hosted_by if known else "custom"  # a key never goes out unasked
    preset = PRESETS.get(provider, PRESETS["custom"])
    default_name = "simulator" if provider == "simulator" else "scripted" if in_process else ""
    variable, found = _address_from(environment, model)
    address, mark, query = (model.base_url or found or preset.base_url).strip().partition("?")
    address = address.rstrip("/")
    if provider == "azure" and re.fullmatch(r"https://[\w.-]+\.azure\.com", address):  # the portal's "endpoint"
        address += "/openai/v1"
    api_mode = model.api_mode or _dialect(replace(model, provider=provider), address, preset)
    if address and api_mode == "anthropic_messages" and not address.endswith("/v1"):  # as Anthropic's SDK takes it
        address += "/v1"
    resolved = replace(
        model,
        provider=provider,
        default=model.default or default_name,
        base_url=address + mark + query,
        api_key=(model.api_key or environment.get(preset.key_variable, "")).strip(),
        api_mode="responses" if api_mode == "codex_responses" else api_mode,
        extra_headers={name.lower(): value.strip() for name, value in model.extra_headers.items()},
    )
    problem = model_problems.in_request(resolved)
    if not problem and not in_process:
        problem = model_problems.in_endpoint(resolved, preset, preset_address=not model.base_url)
    if not model.context_length and not problem:
        listed = bool(variable or resolved.hosted_by or provider in _CLOUDS)
        resolved = replace(resolved, context_length=_window(resolved, listed))
    return resolved, problem.replace("model.base_url", variable) if problem and variable else problem


def _address_from(environment: Mapping[str, str], model: ModelSettings) -> tuple[str, str]:
    """Find the variable that gives the provider's address, and that address. `base_url` overrides both."""
    preset = PRESETS.get(model.provider.lower())
    for variable, template in preset.addresses if preset and not model.base_url else ():
        if value := environment.get(variable, "").strip().rstrip("/"):
            return variable, template.format(value.removesuffix(template.rpartition("}")[2]))
    return "", ""


def _dialect(model: ModelSettings, address: str, preset: Preset) -> Dialect:
    """Choose a dialect where `api_mode` is not set. A cloud serves several, so an address of its own decides."""
    if address.endswith("/anthropic") or (model.provider in _CLOUDS and address.endswith("/anthropic/v1")):
        return "anthropic_messages"
    if preset.base_url or not model.base_url:
        return preset.api_mode
    needs_responses = Settings(model).model_spec.gpt >= EXPLICIT_GPT  # for tools
    at_azure = model.server == "azure" and address.endswith("/v1")
    return "responses" if at_azure and needs_responses else "chat_completions"


def address_notices(model: ModelSettings, environment: Mapping[str, str]) -> list[Notice]:
    """Say so if a variable sends the key to another host than the provider's. `model` is not yet resolved."""
    variable, address = _address_from(environment, model)
    usual = PRESETS[model.provider.lower()].base_url if variable else ""
    host = replace(model, base_url=address).host
    if not usual or not host or host == urlsplit(usual).hostname:
        return []
    return [Notice("model", f"requests go to {host}, since {variable} is set; model.base_url would override it")]


def _window(model: ModelSettings, listed: bool) -> int | None:
    """Find the model's window. The price list's figure holds only where it is `listed`; other servers set their own."""
    if listed:
        spec = Settings(model).model_spec
        info = prices.look_up_family(spec)
        return (info and info.context_window) or (_SMALLEST_CLAUDE_WINDOW if spec.claude else None)
    return None if model.provider == "local" and model.base_url else _WINDOWS.get(model.provider)


def price_step(model: ModelSettings) -> int | None:
    """Find the prompt size at which a hosted model's price rises, if it does. `model` is resolved. It blocks."""
    hosted = model.hosted_by or PRESETS.get(model.provider, PRESETS["custom"]).key_variable
    info = prices.look_up_family(Settings(model).model_spec) if hosted else None
    return prices.price_step(info) if info else None


def price_problem(model: ModelSettings) -> str | None:
    """Say why a budget cannot count this model's requests, if so. `model` is resolved. It blocks."""
    spec = Settings(model).model_spec
    problem = prices.budget_problem(spec, model.price or prices.look_up(spec))
    return problem and f"{problem}; set model.price to {{input: ..., output: ...}}, in US dollars for a million tokens"
