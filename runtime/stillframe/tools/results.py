"""What a tool returns, as text for the model."""

import json
from collections.abc import AsyncIterator, Collection, Iterator
from typing import Any

import msgspec
import orjson

from stillframe_actors.values.errors import UsageError


def to_json(value: object) -> str:
    """Canonical, so that equal values are equal bytes."""
    try:
        plain = msgspec.to_builtins(value, str_keys=True, order="deterministic", enc_hook=_to_plain)
    except TypeError:  # keys that JSON cannot hold; the work is done, so this is no reason to report a failure
        plain = str(value)
    try:
        return orjson.dumps(plain, option=orjson.OPT_SORT_KEYS).decode()
    except orjson.JSONEncodeError:  # a lone surrogate, or an integer beyond 64 bits
        return json.dumps(plain, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def _to_plain(value: Any) -> object:
    """The `str` of a container often leaves out what it holds."""
    if isinstance(value, Iterator | AsyncIterator):  # reading it here could block the event loop, or never end
        raise UsageError(f"a tool cannot return a {type(value).__name__}: return a list")
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):  # arrays and their scalars
        return value.tolist()
    if isinstance(value, Collection) and not isinstance(value, str):
        return dict(value) if hasattr(value, "keys") else list(value)
    return str(value)
