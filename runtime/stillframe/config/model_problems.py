"""Why no request can be made with a resolved `model` section. Each check gives a message, or None."""

import re
from importlib.util import find_spec
from urllib.parse import urlsplit

from stillframe_actors.values.settings import ModelSettings

from .presets import PRESETS, Preset
from .variables import needs_variable

_OURS = ("model", "messages", "input", "system", "stream")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def in_request(model: ModelSettings) -> str | None:
    """Check the key, and the extra fields and headers."""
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
        if unset := needs_variable(value):
            return f"model.extra_headers.{name} {unset}"
    return None


def _fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def in_endpoint(model: ModelSettings, preset: Preset, preset_address: bool) -> str | None:
    """Check that there is a model, a server and a key. `preset_address` says that the user gave no `base_url`."""
    for key in ("default", "base_url", "api_key"):
        if unset := needs_variable(getattr(model, key)):
            return f"model.{key} {unset}"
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
