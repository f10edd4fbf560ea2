"""What each `model.provider` stands for, and what is still missing before a request can be made."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from stillframe_actors.settings import ModelSettings


class Preset(NamedTuple):
    base_url: str
    key_variable: str = ""
    api_mode: Literal["chat_completions", "anthropic_messages", "responses"] = "chat_completions"


PRESETS = {
    "anthropic": Preset("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic_messages"),
    "openai": Preset("https://api.openai.com/v1", "OPENAI_API_KEY", "responses"),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "deepseek": Preset("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "gemini": Preset("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "groq": Preset("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "custom": Preset(""),
    "local": Preset(""),
    "simulator": Preset(""),
}

VARIABLE = re.compile(r"\$\{(\w+)\}")


def resolve(model: ModelSettings, environment: Mapping[str, str], in_process: bool) -> tuple[ModelSettings, str | None]:
    """Fill in the provider's defaults. The second value says why no request can be made, if none can."""
    provider = model.provider.lower()
    if provider in ("", "auto"):
        provider = next((name for name, p in PRESETS.items() if p.base_url == model.base_url.rstrip("/")), "custom")
    preset = PRESETS.get(provider, PRESETS["custom"])
    fallback_name = "simulator" if provider == "simulator" else "scripted" if in_process else ""
    resolved = replace(
        model,
        provider=provider,
        default=model.default or fallback_name,
        base_url=(model.base_url or preset.base_url).rstrip("/"),
        api_key=(model.api_key or environment.get(preset.key_variable, "")).strip(),
        api_mode=model.api_mode or preset.api_mode,
    )
    return resolved, None if in_process else _problem(resolved, preset)


def _problem(model: ModelSettings, preset: Preset) -> str | None:
    for key in ("default", "base_url", "api_key"):
        if unset := VARIABLE.search(getattr(model, key)):
            return f"model.{key} needs {unset[1]}, which is set neither in .env nor in the environment"
    if model.provider not in PRESETS and not model.base_url:
        return f"model.provider {model.provider!r} needs model.base_url; those that do not: {', '.join(PRESETS)}"
    if not model.default:
        return "no model is configured: set model.provider and model.default in config.yaml"
    if not model.base_url:
        served_here = model.provider in ("local", "simulator")
        return None if served_here else "set model.provider, or model.base_url, in config.yaml"
    if not _is_http(model.base_url):
        return "model.base_url must be a URL that starts with http:// or https://"
    if preset.key_variable and not model.api_key and model.base_url == preset.base_url:
        return f"{model.provider} needs a key: set {preset.key_variable} in .env or the environment, or model.api_key"
    return None


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
