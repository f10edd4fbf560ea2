"""What each `model.provider` stands for, and what is still missing before a request can be made."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from stillframe_actors.provider import prices
from stillframe_actors.values.settings import ModelSettings, Settings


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

# Ollama drops old messages without a word once they pass its window, so compression has to come first.
_WINDOWS = {"local": 8192, "ollama": 4096}
_OURS = ("model", "messages", "input", "system", "stream")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def resolve(model: ModelSettings, environment: Mapping[str, str], in_process: bool) -> tuple[ModelSettings, str | None]:
    """Fill in the provider's defaults. The second value says why no request can be made, if none can. Blocks."""
    provider = model.provider.lower()
    if provider in ("", "auto"):
        known = model.hosted_by in PRESETS and model.base_url.startswith("https://")  # a key never goes out unasked
        provider = model.hosted_by if known else "custom"
    preset = PRESETS.get(provider, PRESETS["custom"])
    fallback_name = "simulator" if provider == "simulator" else "scripted" if in_process else ""
    address, mark, query = (model.base_url or preset.base_url).strip().partition("?")
    address = address.rstrip("/")
    api_mode = model.api_mode or ("anthropic_messages" if address.endswith("/anthropic") else preset.api_mode)
    if address and api_mode == "anthropic_messages" and not address.endswith("/v1"):  # as Anthropic's SDK takes it
        address += "/v1"
    resolved = replace(
        model,
        provider=provider,
        default=model.default or fallback_name,
        base_url=address + mark + query,
        api_key=(model.api_key or environment.get(preset.key_variable, "")).strip(),
        api_mode="responses" if api_mode == "codex_responses" else api_mode,
        extra_headers={name.lower(): value.strip() for name, value in model.extra_headers.items()},
    )
    problem = _extras_problem(resolved) or (None if in_process else _problem(resolved, preset))
    if not model.context_length and not problem:
        resolved = replace(resolved, context_length=_window(resolved))
    return resolved, problem


def _window(model: ModelSettings) -> int | None:
    """The price list's figure holds only at the provider itself: any other server sets its own."""
    if model.hosted_by:
        info = prices.look_up(Settings(model).model_spec)
        return info.context_window if info else None
    return None if model.provider == "local" and model.base_url else _WINDOWS.get(model.provider)


def _extras_problem(model: ModelSettings) -> str | None:
    if taken := [name for name in _OURS if name in model.extra_body]:
        return f"model.extra_body cannot set {taken[0]!r}, which Stillframe writes itself"
    if not isinstance(model.extra_body.get("tools", []), list):
        return "model.extra_body.tools must be a list; its items are added to the agent's tools"
    if not _fits_header(model.api_key):
        return "model.api_key holds a character that HTTP does not allow"
    for name, value in model.extra_headers.items():
        if not _HEADER_NAME.fullmatch(name):
            return "a name in model.extra_headers holds a character that HTTP does not allow"
        if not _fits_header(value):
            return f"model.extra_headers.{name} holds a character that HTTP does not allow"
        if name in ("accept-encoding", "content-length", "transfer-encoding"):
            return f"model.extra_headers cannot set {name}"
        if unset := VARIABLE.search(value):
            return f"model.extra_headers.{name} needs {unset[1]}, which is set neither in .env nor in the environment"
    return None


def _fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def _problem(model: ModelSettings, preset: Preset) -> str | None:
    for key in ("default", "base_url", "api_key"):
        if unset := VARIABLE.search(getattr(model, key)):
            return f"model.{key} needs {unset[1]}, which is set neither in .env nor in the environment"
    if model.provider not in PRESETS and not model.base_url:
        return f"model.provider {model.provider!r} needs model.base_url; those that do not: {', '.join(PRESETS)}"
    if not model.default:
        return "no model is configured: set model.provider and model.default in config.yaml"
    if model.provider == "local" and not model.base_url and not all(map(find_spec, ("xllamacpp", "huggingface_hub"))):
        return "model.provider 'local' needs an extra: pip install 'stillframe[local]'"
    if not model.base_url:
        served_here = model.provider in ("local", "simulator")
        return None if served_here else "set model.provider, or model.base_url, in config.yaml"
    if not _is_http(model.base_url):
        return "model.base_url must be a URL that starts with http:// or https://"
    if model.api_key and "@" in urlsplit(model.base_url).netloc:
        return "model.base_url holds a login and there is also a key; only one can go in the Authorization header"
    if preset.key_variable and not model.api_key and model.base_url == preset.base_url:
        return f"{model.provider} needs a key: set {preset.key_variable} in .env or the environment, or model.api_key"
    return None


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
