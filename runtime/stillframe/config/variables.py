"""Expanding `${NAME}` in settings, and deciding what fails when a variable is missing. No I/O."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from stillframe_actors.values.errors import ConfigError
from stillframe_actors.values.events import Notice

VARIABLE = re.compile(r"\$\{(\w+)\}")
_UNSET = "is set neither in .env nor in the environment"

# The defaults of these would store, remember or spend what the setting was there to prevent.
_NO_DEFAULT = ("sessions.", "memory.", "budget.")
# Without their beginning these would name another server or folder.
_ADDRESSES = ("model.provider", "model.default", "model.base_url", "skills.external_dirs")
# Each entry of these is checked where it is used, so that it fails alone.
_CHECKED_LATER = ("mcp_servers", "agents", "model.extra_headers", "model.fallbacks")


class Problems(NamedTuple):
    model: str | None
    store: str | None
    notices: list[Notice]


def expand(path: str, value: object, environment: Mapping[str, str], named: set[str]) -> object:
    """Replace `${NAME}` in every string of the setting at `path`, and add each name to `named`.

    A missing variable stays as it is written. Raises UnicodeEncodeError if the result is not valid text.
    """
    if isinstance(value, Mapping):
        return {key: expand(path, item, environment, named) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [expand(path, item, environment, named) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str):
        return value
    named.update(VARIABLE.findall(value))
    first = VARIABLE.match(value)
    if first and path.startswith((*_NO_DEFAULT, *_ADDRESSES)) and not environment.get(first[1], "").strip():
        return value
    return VARIABLE.sub(lambda match: environment.get(match[1], match[0]), value).encode().decode()


def needs_variable(text: str) -> str | None:
    """Say which variable `expand` has left in this text, if any, in words that follow a setting's name."""
    unset = VARIABLE.search(text)
    return f"needs {unset[1]}, which {_UNSET}" if unset else None


def take_out_missing(
    merged: dict[str, Any], origins: Mapping[str, str], environment: Mapping[str, str], named: Collection[str]
) -> Problems:
    """Say what cannot work for want of a variable, and take out of `merged` the values that would not validate."""
    missing = {name for name in named if not environment.get(name, "").strip()}
    model = store = None
    notices = []
    for path, origin in origins.items() if missing else ():
        section, _, key = path.rpartition(".")
        values = merged[section] if section else merged
        name = next((name for name in _names(values.get(key)) if name in missing), None)
        if name is None or path in _CHECKED_LATER:
            continue
        state = "is empty" if name in environment else _UNSET
        problem = f"{path} needs {name}, which {state}"
        if path == "sessions.store":
            store = f"{origin}: {problem}"
        elif path.startswith(_NO_DEFAULT):
            raise ConfigError(f"{origin}: {problem}")
        elif section == "model":
            model = model or problem
            if path not in (*_ADDRESSES, "model.api_key"):  # without these, another model would be chosen
                del values[key]
        elif isinstance(values[key], list):
            values[key] = [item for item in values[key] if missing.isdisjoint(_names(item))]
            notices.append(Notice("config.yaml", f"{origin}: {problem}; that item is left out"))
        else:
            del values[key]
            notices.append(Notice("config.yaml", f"{origin}: {problem}; the default is used"))
    return Problems(model, store, notices)


def _names(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from VARIABLE.findall(value)
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _names(item)
