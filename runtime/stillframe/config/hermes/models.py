"""Turning Hermes's named providers, reasoning effort and fallbacks into a `model` section."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from stillframe_actors.values.events import Notice

from ..presets import PRESETS
from .keys import look_up

# Our name for each field of a provider's entry, and the names that Hermes takes for it.
_FIELDS = {
    "base_url": ("base_url", "baseUrl", "url", "api"),
    "api_key": ("api_key", "apiKey"),
    "api_mode": ("api_mode", "apiMode", "transport"),
    "default": ("default_model", "defaultModel", "model"),
    "context_length": ("context_length", "contextLength"),
    "max_tokens": ("max_output_tokens", "max_tokens"),
    "extra_body": ("extra_body",),
    "extra_headers": ("extra_headers",),
}
_KEY_VARIABLE = ("key_env", "keyEnv", "api_key_env", "apiKeyEnv")
_API_MODES = ("chat_completions", "anthropic_messages", "codex_responses")
_EFFORTS = {"false": "none", "disabled": "none", "ultra": "max"} | {
    level: level for level in ("none", "minimal", "low", "medium", "high", "xhigh", "max")
}
_REASONING_MODEL = re.compile(r"\b(gpt-([5-9]|oss)|o\d|claude-(?!3)|gemini-(2\.5|[3-9]))", re.IGNORECASE)
_NOT_OBEYED = {
    "ssl_ca_cert": "set SSL_CERT_FILE in the environment",
    "ssl_verify": "certificates are always checked",
    "rate_limit_delay": "set model.max_concurrency",
    "request_timeout_seconds": "model.first_byte_timeout applies",
    "stale_timeout_seconds": "model.idle_timeout applies",
}


def fill_in_provider(
    model: dict[str, Any], theirs: Mapping[str, Any], environment: Mapping[str, str], named: set[str]
) -> list[Notice]:
    """Add to `model` what its entry in `providers` or `custom_providers` says, and list what is not obeyed.

    What `model` sets itself wins. An entry's key and headers only ever go to the entry's own URL.
    """
    provider, url = _normal(model.get("provider", "")), str(model.get("base_url", "")).rstrip("/")
    notices = []
    for path, names, entry in _entries(theirs):
        fields = _fields(entry, environment, named)
        same_url = bool(url) and url == str(fields.get("base_url", "")).rstrip("/")
        is_named = provider.removeprefix("custom:") in names
        if not (is_named or same_url):
            continue
        notices += [
            Notice(f"{path}.{key}", why) for key, why in _NOT_OBEYED.items() if entry.get(key) not in (None, True)
        ]
        if is_named and (provider == "custom" or provider not in PRESETS) and "base_url" in fields:
            if url and not same_url:
                notices.append(Notice(path, "not used, because model.base_url names another server"))
                continue
        elif same_url:
            fields = {key: fields[key] for key in ("context_length", "extra_body", "extra_headers") if key in fields}
        else:
            continue
        if window := _window(entry.get("models"), model.get("default") or fields.get("default")):
            fields["context_length"] = window
        for key, value in fields.items():
            own = model.get(key, value)
            model[key] = {**value, **own} if isinstance(own, dict) and isinstance(value, dict) else own
    return notices


def fill_in_effort(model: dict[str, Any], theirs: Mapping[str, Any]) -> list[Notice]:
    """Set the reasoning effort, if the model is known to take one: others may refuse the whole request."""
    name, overrides = str(model.get("default", "")), look_up(theirs, "agent.reasoning_overrides")
    path, asked = "agent.reasoning_effort", look_up(theirs, "agent.reasoning_effort")
    for other, effort in overrides.items() if isinstance(overrides, Mapping) else ():
        if _bare_name(other) == _bare_name(name):
            path, asked = "agent.reasoning_overrides", effort
    if asked is None or asked is True or asked == "" or "reasoning_effort" in model:
        return []
    if _normal(asked) not in _EFFORTS:
        return [Notice(path, f"{asked!r} is not a level of effort, so none is sent")]
    if not _REASONING_MODEL.search(name) and _normal(model.get("provider")) != "openrouter":
        return [Notice(path, "not sent, since this model is not known to take it; model.reasoning_effort sends it")]
    model["reasoning_effort"] = _EFFORTS[_normal(asked)]
    return []


def fill_in_fallbacks(
    model: dict[str, Any], theirs: Mapping[str, Any], environment: Mapping[str, str], named: set[str]
) -> list[Notice]:
    """Make `model.fallbacks` of `fallback_providers` and then the older `fallback_model`, unless it is set."""
    notices, sections = [], []
    for key in ("fallback_providers", "fallback_model"):
        if not (given := look_up(theirs, key)):
            continue
        if "fallbacks" in model:
            notices.append(Notice(key, "not used, because model.fallbacks is set"))
            continue
        for entry in given if isinstance(given, list) else [given]:
            if not isinstance(entry, Mapping) or not entry.get("provider") or not entry.get("model"):
                notices.append(Notice(key, "an entry without both `provider` and `model` is not used"))
                continue
            section = {"provider": str(entry["provider"]), **_fields(entry, environment, named)}
            notices += fill_in_provider(section, theirs, environment, named)
            if section not in sections:
                sections.append(section)
    if sections:
        model["fallbacks"] = sections
    return notices


def _bare_name(model: object) -> str:
    return _normal(model).rpartition("/")[2].replace(".", "-")


def _entries(theirs: Mapping[str, Any]) -> Iterator[tuple[str, set[str], Mapping[str, Any]]]:
    """Yield each provider's place in the file, the names that it goes by, and its entry."""
    keyed, listed = look_up(theirs, "providers"), look_up(theirs, "custom_providers")
    for key, entry in keyed.items() if isinstance(keyed, Mapping) else ():
        if isinstance(entry, Mapping) and entry.get("enabled") is not False:
            yield f"providers.{key}", {_normal(key), _normal(entry.get("name") or key)}, entry
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, Mapping) and entry.get("name"):
            yield f"custom_providers.{entry['name']}", {_normal(entry["name"])}, entry


def _fields(entry: Mapping[str, Any], environment: Mapping[str, str], named: set[str]) -> dict[str, Any]:
    fields = {ours: value for ours, names in _FIELDS.items() if (value := _first(entry, names))}
    if variable := str(_first(entry, _KEY_VARIABLE) or ""):
        named.add(variable)
        fields["api_key"] = environment.get(variable) or fields.get("api_key") or f"${{{variable}}}"
    if fields.get("api_mode") not in _API_MODES:
        fields.pop("api_mode", None)
    return fields


def _first(entry: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next(filter(None, map(entry.get, names)), None)


def _window(models: object, name: object) -> object:
    """Find a model's window in an entry's `models`, which is a mapping by name or a list."""
    if isinstance(models, list):
        models = {str(item.get("id") or item.get("name")): item for item in models if isinstance(item, Mapping)}
    about = models.get(str(name)) if isinstance(models, Mapping) else None
    return about.get("context_length") if isinstance(about, Mapping) else None


def _normal(name: object) -> str:
    return str(name).strip().lower().replace(" ", "-")
