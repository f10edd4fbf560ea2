"""Reading `model.fallbacks`. Each entry is a whole `model` section, and takes nothing from the one around it."""

import difflib
from collections.abc import Mapping
from typing import Any

import orjson
from msgspec.structs import replace

from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import ModelSettings

from . import providers
from .variables import needs_variable

_KEYS = [name for name in ModelSettings.__struct_fields__ if name != "fallbacks"]


def tidy(model: dict[str, Any], origin: str) -> list[Notice]:
    """Make the entries of a `model` section ready to validate. One that lacks a variable is left out, with a notice."""
    entries = model.get("fallbacks", [])
    if not isinstance(entries, list) or not all(isinstance(entry, Mapping) for entry in entries):
        raise ConfigError(f"{origin}: model.fallbacks must be a list of model sections, each with `key: value` pairs")
    notices, kept = [], []
    for index, entry in enumerate(entries):
        where = f"{origin}: model.fallbacks[{index}]"
        if "fallbacks" in entry:
            raise ConfigError(f"{where} cannot have fallbacks of its own; add them to the same list")
        section = {"default" if key == "model" else str(key): v for key, v in entry.items() if v not in (None, "")}
        if type(section.get("default")) in (int, float):  # as YAML reads a model named 4
            section["default"] = str(section["default"])
        for key in sorted(section.keys() - _KEYS):
            hint = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(key, _KEYS, n=1))
            notices.append(Notice("config.yaml", f"{where}: unknown key {key}{hint}"))
        try:
            unset = needs_variable(orjson.dumps(section).decode())
        except orjson.JSONEncodeError as error:
            raise ConfigError(f"{where} is not JSON: {error}") from None
        if unset:
            notices.append(Notice("config.yaml", f"{where} is left out: it {unset}"))
        else:
            kept.append(section)
    if entries:
        model["fallbacks"] = kept
    return notices


def resolve(
    model: ModelSettings, environment: Mapping[str, str], in_process: bool, budgeted: bool
) -> tuple[ModelSettings, list[Notice]]:
    """Fill in each fallback's defaults. One that cannot be asked, or priced for a budget, is left out. It blocks."""
    notices, usable = [], []
    for given in model.fallbacks:
        fallback, problem = providers.resolve(given, environment, in_process)
        if budgeted and not problem:
            problem = providers.price_problem(fallback)
        if problem:
            notices.append(Notice("config.yaml", f"the fallback {given.default!r} is left out: {problem}"))
        else:
            notices += providers.address_notices(given, environment)
            usable.append(fallback)
    return replace(model, fallbacks=tuple(usable)), notices
