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
from stillframe_actors.values.keep_alive import MAX_MINUTES, KeepAlive
from stillframe_actors.values.rates import Price
from stillframe_actors.values.settings import Loaded, Settings

from . import fallbacks, hermes, providers, variables
from .invalid import locate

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
    """Merge layers into settings. Later ones win, key by key, and a null or empty value restores the default."""
    merged: dict[str, Any] = {}
    theirs: dict[str, Any] = {}  # the keys that only Hermes has
    origins: dict[str, str] = {}
    notices = []
    for layer in layers:
        for section, key, value in _entries(layer):
            known, path = _SECTIONS[section] if section else _FIELDS, f"{section}.{key}".lstrip(".")
            if key not in known and key not in hermes.hermes_keys(section):
                notices.append(_unknown(layer.origin, section, key, list(known)))
                continue
            try:
                value = variables.expand(path, value, environment, secrets)
            except UnicodeEncodeError:
                raise ConfigError(f"{layer.origin}: {path}, or a variable in it, is not valid UTF-8") from None
            if key not in known or (path == "sessions.retention_days" and hermes.keeps_sessions(layer.values)):
                hermes.merge(theirs, section or key, {key: value} if section else value)
                continue
            target, value = merged.setdefault(section, {}) if section else merged, coerce(value, known[key])
            if isinstance(value, dict) and isinstance(target.get(key), dict):
                target[key] |= value
            elif value is None or value == "":
                target.pop(key, None)
            else:
                target[key] = value
            origins[path] = layer.origin
    missing = variables.take_out_missing(merged, origins, environment, secrets)
    notices += missing.notices
    from_hermes = hermes.carry_over(theirs, merged, environment, secrets)
    notices += fallbacks.tidy(merged["model"], origins.get("model.fallbacks", "config.yaml"))
    settings = _validate(merged, origins)
    if settings.memory.provider not in ("file", "builtin", "postgres"):
        notices.append(
            Notice("config.yaml", f"memory.provider {settings.memory.provider!r} is unknown; files are used")
        )
    model, problem = providers.resolve(settings.model, environment, in_process)
    problem = problem if in_process else missing.model or problem
    if settings.budget.is_set and not problem:
        problem = providers.price_problem(model)
    model, left_out = fallbacks.resolve(model, environment, in_process, settings.budget.is_set)
    notices += (*providers.address_notices(settings.model, environment), *left_out)
    loaded = Loaded(
        tuple(notices),
        frozenset(secrets),
        problem,
        price_step=None if problem or "threshold" in merged.get("compression", ()) else providers.price_step(model),
        default_dialect=not settings.model.api_mode,
        store_problem=missing.store,
        hermes=from_hermes,
    )
    skills = replace(settings.skills, external_dirs=tuple(map(os.path.expanduser, settings.skills.external_dirs)))
    return replace(settings, model=model, skills=skills, loaded=loaded)


def _entries(layer: Layer) -> Iterator[tuple[str, str, object]]:
    """Yield each section, key and value. The section of a top-level key is empty."""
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


def _unknown(origin: str, section: str, key: str, known: list[str]) -> Notice:
    prefix = f"{section}." if section else ""
    nearest = [prefix + name for name in difflib.get_close_matches(key, known + hermes.hermes_keys(section), n=1)]
    misplaced = [f"{other}.{key}" for other, keys in _SECTIONS.items() if key in keys]
    hint = f"; did you mean {(misplaced + nearest)[0]}?" if misplaced or nearest else ""
    return Notice("config.yaml", f"{origin}: unknown key {prefix}{key}{hint}")


def coerce(value: object, wanted: object) -> object:
    """Take what people plainly mean: a quoted "no", a model named 4, one folder where a list is expected."""
    if isinstance(value, str) and wanted in (bool, bool | None):
        return _BOOLEANS.get(value.strip().lower(), value)
    if isinstance(value, str) and value and wanted == tuple[str, ...]:
        return [value]
    if wanted == KeepAlive and value is False:  # as YAML reads a bare `off`
        return "off"
    if wanted == KeepAlive and isinstance(value, str) and value.isdecimal():  # from a variable
        return int(value)
    if value == {} and get_origin(wanted) is not dict:  # as Hermes saves a null
        return None
    if type(value) in (int, float) and wanted is str:
        return str(value)
    return "responses" if value == "codex_responses" else value  # Hermes's name for that dialect


def _validate(merged: dict[str, Any], origins: dict[str, str]) -> Settings:
    try:
        settings = msgspec.convert(merged, Settings, strict=False)
        orjson.dumps(settings.model.extra_body)
    except msgspec.ValidationError as error:
        path, problem = locate(error)
        section, *keys = re.findall(r"[a-z_]\w*", path) or [""]
        origin = origins.get(".".join([section, *keys[:1]]), "config")
        if get_origin(wanted := _SECTIONS.get(section, {}).get(keys[-1] if keys else "")) is Literal:
            problem += f"; use one of {', '.join(filter(None, get_args(wanted)))}"
        elif wanted == KeepAlive:
            problem = f"use off, auto, or a number of minutes up to {MAX_MINUTES:,}"
        elif "unknown field" in problem and keys[-1:] == ["price"]:
            problem += f"; the keys are {', '.join(Price.__struct_fields__)}"
        raise ConfigError(f"{origin}: {path}: {problem}") from None
    except orjson.JSONEncodeError as error:
        raise ConfigError(
            f"{origins.get('model.extra_body', 'config')}: model.extra_body is not JSON: {error}"
        ) from None
    return settings
