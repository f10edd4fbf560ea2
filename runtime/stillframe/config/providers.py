"""What each `model.provider` stands for, and what is still missing before a request can be made."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from stillframe_actors.provider import prices
from stillframe_actors.values.caching import EXPLICIT_GPT
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import ModelSettings, Settings

Dialect = Literal["chat_completions", "anthropic_messages", "responses"]


class Preset(NamedTuple):
    base_url: str
    key_variable: str = ""
    api_mode: Dialect = "chat_completions"
    # The variables that the provider's own SDK takes its address from, each with the URL that its value goes into.
    addresses: tuple[tuple[str, str], ...] = ()


_BEDROCK = "https://bedrock-mantle.{}.api.aws/anthropic"
_FOUNDRY = "https://{}.services.ai.azure.com/anthropic"

PRESETS = {
    "anthropic": Preset(
        "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic_messages", (("ANTHROPIC_BASE_URL", "{}"),)
    ),
    "openai": Preset("https://api.openai.com/v1", "OPENAI_API_KEY", "responses", (("OPENAI_BASE_URL", "{}"),)),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "deepseek": Preset("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "gemini": Preset("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "groq": Preset("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "azure": Preset("", "AZURE_OPENAI_API_KEY", "responses", (("AZURE_OPENAI_ENDPOINT", "{}/openai/v1"),)),
    "bedrock": Preset(
        "",
        "AWS_BEARER_TOKEN_BEDROCK",
        "anthropic_messages",
        (("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "{}"), ("AWS_REGION", _BEDROCK), ("AWS_DEFAULT_REGION", _BEDROCK)),
    ),
    "foundry": Preset(
        "",
        "ANTHROPIC_FOUNDRY_API_KEY",
        "anthropic_messages",
        (("ANTHROPIC_FOUNDRY_BASE_URL", "{}"), ("ANTHROPIC_FOUNDRY_RESOURCE", _FOUNDRY)),
    ),
    "custom": Preset(""),
    "local": Preset(""),
    "simulator": Preset(""),
}

VARIABLE = re.compile(r"\$\{(\w+)\}")

# Ollama drops old messages without a word once they pass its window, so compression has to come first.
_WINDOWS = {"local": 8192, "ollama": 4096}
_SMALLEST_CLAUDE_WINDOW = 200_000
_CLOUDS = ("azure", "bedrock", "foundry")
_OURS = ("model", "messages", "input", "system", "stream")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def resolve(model: ModelSettings, environment: Mapping[str, str], in_process: bool) -> tuple[ModelSettings, str | None]:
    """Fill in the provider's defaults. The second value says why no request can be made, if none can. It blocks."""
    provider = model.provider.lower()
    if provider in ("", "auto"):
        known = PRESETS.get(model.hosted_by, PRESETS["custom"]).base_url and model.base_url.startswith("https://")
        provider = model.hosted_by if known else "custom"  # a key never goes out unasked
    preset = PRESETS.get(provider, PRESETS["custom"])
    fallback_name = "simulator" if provider == "simulator" else "scripted" if in_process else ""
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
        default=model.default or fallback_name,
        base_url=address + mark + query,
        api_key=(model.api_key or environment.get(preset.key_variable, "")).strip(),
        api_mode="responses" if api_mode == "codex_responses" else api_mode,
        extra_headers={name.lower(): value.strip() for name, value in model.extra_headers.items()},
    )
    problem = _extras_problem(resolved) or (None if in_process else _problem(resolved, preset, not model.base_url))
    if not model.context_length and not problem:
        listed = bool(variable or resolved.hosted_by or provider in _CLOUDS)
        resolved = replace(resolved, context_length=_window(resolved, listed))
    return resolved, problem.replace("model.base_url", variable) if problem and variable else problem


def _address_from(environment: Mapping[str, str], model: ModelSettings) -> tuple[str, str]:
    """The variable that gives the provider's address, and that address. Both are empty if `base_url` is set."""
    preset = PRESETS.get(model.provider.lower())
    for variable, template in preset.addresses if preset and not model.base_url else ():
        if value := environment.get(variable, "").strip().rstrip("/"):
            return variable, template.format(value.removesuffix(template.rpartition("}")[2]))
    return "", ""


def _dialect(model: ModelSettings, address: str, preset: Preset) -> Dialect:
    """The dialect to speak where `api_mode` is not set. A cloud serves several, so an address of its own decides."""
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
    """The model's window. The price list's figure holds only where it is `listed`: any other server sets its own."""
    if listed:
        spec = Settings(model).model_spec
        info = prices.look_up_family(spec)
        return (info and info.context_window) or (_SMALLEST_CLAUDE_WINDOW if spec.claude else None)
    return None if model.provider == "local" and model.base_url else _WINDOWS.get(model.provider)


def price_step(model: ModelSettings) -> int | None:
    """The prompt size at which a hosted model's price rises, if it does. `model` is resolved. It blocks."""
    hosted = model.hosted_by or PRESETS.get(model.provider, PRESETS["custom"]).key_variable
    info = prices.look_up_family(Settings(model).model_spec) if hosted else None
    return prices.price_step(info) if info else None


def price_problem(model: ModelSettings) -> str | None:
    """Why a budget cannot count this model's requests, if so. `model` is resolved. It blocks."""
    spec = Settings(model).model_spec
    problem = prices.budget_problem(spec, model.price or prices.look_up(spec))
    return problem and f"{problem}; set model.price to {{input: ..., output: ...}}, in US dollars for a million tokens"


def _extras_problem(model: ModelSettings) -> str | None:
    if taken := [name for name in _OURS if name in model.extra_body]:
        return f"model.extra_body cannot set {taken[0]!r}, which Stillframe writes itself"
    if not isinstance(model.extra_body.get("tools"), list | None):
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


def _problem(model: ModelSettings, preset: Preset, preset_address: bool) -> str | None:
    for key in ("default", "base_url", "api_key"):
        if unset := VARIABLE.search(getattr(model, key)):
            return f"model.{key} needs {unset[1]}, which is set neither in .env nor in the environment"
    if model.provider not in PRESETS and not model.base_url:
        return f"model.provider {model.provider!r} needs model.base_url; those that do not: {', '.join(PRESETS)}"
    if preset.addresses and not model.base_url:
        variables = " or ".join(variable for variable, _ in preset.addresses)
        return f"{model.provider} needs model.base_url, or {variables} in .env or the environment"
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
    at_provider = model.base_url == preset.base_url if preset.base_url else preset_address and not model.extra_headers
    if preset.key_variable and not model.api_key and at_provider:
        return f"{model.provider} needs a key: set {preset.key_variable} in .env or the environment, or model.api_key"
    return None


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
