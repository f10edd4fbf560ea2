"""What `save_config` may store, and how a change joins what is stored already. No I/O."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.settings import Settings

from .variables import VARIABLE

MAX_BYTES = 64 * 1024
VENDOR_KEY = r"sk-[\w-]{16,}|AIza[\w-]{35}"

_SECTIONS = frozenset(Settings.__struct_fields__) - {"loaded"}
_NOT_SAVED = {
    "limits": "it is read from the root's configuration when the runtime starts",
    "sessions.store": "it says where saved settings are",
    "mcp_servers": "a server's command, arguments and environment can hold keys",
}
_SECRET_NAME = re.compile(r"(^|[._-])(api_?key|key|token|secret|password|auth(orization)?|headers)(\.|$)", re.I)
# A URL with a password or a query, the value of an Authorization header, or a key in a vendor's well-known form.
_SECRET_VALUE = re.compile(rf"^\s*\w+://([^/\s]*@|\S*\?)|^Bearer \S+$|(?<![\w-])({VENDOR_KEY})")
_ONLY_VARIABLE = re.compile(rf"(Bearer |Basic )?{VARIABLE.pattern}")


def checked(config: object) -> dict[str, Any]:
    """Return `config` as JSON values. Raises ConfigError if it holds a key, or a setting that cannot be saved."""
    if not isinstance(config, Mapping):
        raise ConfigError(f"config must hold `key: value` pairs, or be None, not {type(config).__name__}")
    try:
        given = msgspec.to_builtins(config, enc_hook=_as_dict)
        json.dumps(given, allow_nan=False)  # msgspec would write NaN and infinity as null, which takes a key out
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(given))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"config cannot be saved as JSON: {error}") from None
    if isinstance(plain.get("model"), str):
        plain["model"] = {"default": plain["model"]}
    plain = _blank_as_null(plain)
    for path, value in _leaves("", plain):
        for start, reason in _NOT_SAVED.items():
            if f"{path}.".startswith(f"{start}."):
                raise ConfigError(f"{start} cannot be saved, since {reason}; put it in config.yaml")
        if _may_be_key(path, value):
            raise ConfigError(f"{path} may hold a key, and none is ever stored; save ${{NAME}} and set NAME in .env")
    return plain


def check_known(config: Mapping[str, Any]) -> None:
    """Refuse the keys that only Hermes Agent has, which a config.yaml may hold."""
    for name, value in config.items():
        known = getattr(getattr(Settings(), name), "__struct_fields__", None) if name in _SECTIONS else ()
        if known == ():
            raise ConfigError(f"config: unknown key {name}")
        for key in value if known and isinstance(value, Mapping) else ():
            if known and key not in known:
                raise ConfigError(f"config: unknown key {name}.{key}")


def merge(saved: Mapping[str, Any], change: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `change` over `saved` at every depth. A null takes a key out, so that the layers below decide again."""
    merged = dict(saved)
    for key, value in change.items():
        if isinstance(value, Mapping):
            value = merge(merged[key] if isinstance(merged.get(key), dict) else {}, value) or None
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged


def check_size(config: Mapping[str, Any]) -> None:
    if len(msgspec.json.encode(config)) > MAX_BYTES:
        raise ConfigError(f"a profile's saved configuration is limited to {MAX_BYTES // 1024} KiB")


def _blank_as_null(config: dict[str, Any], depth: int = 2) -> dict[str, Any]:
    """Make a blank setting, as a form sends one, take its key out. Stored, it would undo the root's setting too."""
    return {
        key: _blank_as_null(value, 1) if depth > 1 and isinstance(value, dict) else None if value == "" else value
        for key, value in config.items()
    }


def _may_be_key(path: str, value: object) -> bool:
    if not isinstance(value, str):  # YAML reads a key of only digits as a number
        return value is not None and (path.endswith("api_key") or "headers." in path)
    return bool(value and (_SECRET_NAME.search(path) or _SECRET_VALUE.search(value))) and not (
        _ONLY_VARIABLE.fullmatch(value)
    )


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _leaves(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}".lstrip("."), item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(path, item)
    else:
        yield path, value
