"""Merging layers of configuration into `Settings`. No I/O."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec
import orjson
from msgspec.structs import replace

from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import Loaded, Settings

from . import providers
from .hermes import ignored_keys

_FIELDS = {field.name: field.type for field in msgspec.structs.fields(Settings) if field.name != "loaded"}
_SECTIONS = {
    name: {field.name: field.type for field in msgspec.structs.fields(section)}
    for name, section in _FIELDS.items()
    if hasattr(section, "__struct_fields__")
}
_BOOLEANS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


class Layer(NamedTuple):
    origin: str  # the file or argument to blame
    values: object


def build(layers: Sequence[Layer], environment: Mapping[str, str], secrets: set[str], in_process: bool) -> Settings:
    """Later layers win, key by key. A null or empty value restores the default."""
    merged: dict[str, Any] = {}
    origins: dict[str, str] = {}
    notices = []
    for layer in layers:
        for section, key, value in _entries(layer):
            known, path = _SECTIONS[section] if section else _FIELDS, f"{section}.{key}".lstrip(".")
            if key not in known:
                notices += _unknown(layer.origin, section, key, list(known))
                continue
            target = merged.setdefault(section, {}) if section else merged
            try:
                value = _coerce(_expand(value, environment, secrets), known[key])
            except UnicodeEncodeError:
                raise ConfigError(f"{layer.origin}: {path}, or a variable in it, is not valid UTF-8") from None
            if isinstance(value, dict) and isinstance(target.get(key), dict):
                target[key] |= value
            elif value is None or value == "":
                target.pop(key, None)
            else:
                target[key] = value
            origins[path] = layer.origin
    settings = _validate(merged, origins)
    if settings.memory.provider not in ("file", "builtin", "postgres"):
        notices.append(
            Notice("config.yaml", f"memory.provider {settings.memory.provider!r} is unknown; files are used")
        )
    model, problem = providers.resolve(settings.model, environment, in_process)
    notices += providers.address_notices(settings.model, environment)
    loaded = Loaded(
        tuple(notices),
        frozenset(secrets),
        problem,
        price_step=None if problem or "threshold" in merged.get("compression", ()) else providers.price_step(model),
        default_dialect=not settings.model.api_mode,
    )
    skills = replace(settings.skills, external_dirs=tuple(map(os.path.expanduser, settings.skills.external_dirs)))
    return replace(settings, model=model, skills=skills, loaded=loaded)


def _entries(layer: Layer) -> Iterator[tuple[str, str, object]]:
    """Each section, key and value. The section of a top-level key is empty."""
    if not isinstance(layer.values, Mapping | None):
        raise ConfigError(f"{layer.origin} must hold `key: value` pairs")
    for name, value in (layer.values or {}).items():
        if name == "model" and isinstance(value, str):
            value = {"default": value} if value else None
        if name not in _SECTIONS:
            yield "", str(name), value
        elif not isinstance(value, Mapping | None):
            raise ConfigError(f"{layer.origin}: {name} must hold `key: value` pairs")
        else:
            for key, item in (value or {}).items():
                yield name, "default" if (name, key) == ("model", "model") else str(key), item


def _unknown(origin: str, section: str, key: str, known: list[str]) -> list[Notice]:
    if key in ignored_keys(section):
        return []
    prefix = f"{section}." if section else ""
    nearest = [prefix + name for name in difflib.get_close_matches(key, known + ignored_keys(section), n=1)]
    misplaced = [f"{other}.{key}" for other, keys in _SECTIONS.items() if key in keys]
    hint = f"; did you mean {(misplaced + nearest)[0]}?" if misplaced or nearest else ""
    return [Notice("config.yaml", f"{origin}: unknown key {prefix}{key}{hint}")]


def _expand(value: object, environment: Mapping[str, str], secrets: set[str]) -> object:
    """Replace `${VAR}` in every string. One that is not set stays as it is. The result must be encodable."""
    if isinstance(value, Mapping):
        return {key: _expand(item, environment, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_expand(item, environment, secrets) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str):
        secrets.update(providers.VARIABLE.findall(value))
        return providers.VARIABLE.sub(lambda match: environment.get(match[1], match[0]), value).encode().decode()
    return value


def _coerce(value: object, wanted: object) -> object:
    """Take what people plainly mean: a quoted "no", a model named 4, one folder where a list is expected."""
    if isinstance(value, str) and wanted in (bool, bool | None):
        return _BOOLEANS.get(value.strip().lower(), value)
    if isinstance(value, str) and value and wanted == tuple[str, ...]:
        return [value]
    if type(value) in (int, float) and wanted is str:
        return str(value)
    return "responses" if value == "codex_responses" else value  # Hermes's name for that dialect


def _validate(merged: dict[str, Any], origins: dict[str, str]) -> Settings:
    try:
        settings = msgspec.convert(merged, Settings, strict=False)
        orjson.dumps(settings.model.extra_body)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at ")
        path = ".".join(re.findall(r"\.(\w+)", where))
        section, _, key = path.partition(".")
        if get_origin(wanted := _SECTIONS.get(section, {}).get(key)) is Literal:
            problem += f"; use one of {', '.join(filter(None, get_args(wanted)))}"
        raise ConfigError(f"{origins.get(path, 'config')}: {path}: {problem.replace('`', '')}") from None
    except orjson.JSONEncodeError as error:
        raise ConfigError(f"{origins['model.extra_body']}: model.extra_body is not JSON: {error}") from None
    return settings
