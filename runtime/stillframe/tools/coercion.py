"""Reading a value that a model wrote in the wrong form, where its schema leaves only one meaning. No I/O."""

from contextlib import suppress
from typing import Any

import msgspec

from .schema import Schema, resolve, stated_types

_TYPES: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("integer", "number"),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}
_BLANKS = ("", "null", "None")


def coerce(value: Any, schema: Schema, root: Schema | None = None) -> Any:
    """Parse JSON that came as a string, and take a blank for "no value". Anything else is left for validation."""
    root = root or schema
    if isinstance(value, str) and not matching(value, schema, root):
        with suppress(msgspec.DecodeError):
            parsed = None if value.strip() in _BLANKS else msgspec.json.decode(value)
            value = parsed if matching(parsed, schema, root) else value
    match value, matching(value, schema, root):
        case list(), [{"items": dict(items)} as only] if "prefixItems" not in only:
            return [coerce(item, items, root) for item in value]
        case dict(), [only]:
            return _coerce_object(value, only, root)
    return value


def _coerce_object(value: dict[str, Any], schema: Schema, root: Schema) -> dict[str, Any]:
    coerced = {}
    for name, item in value.items():
        declared = schema.get("properties", {}).get(name)
        inner = schema.get("additionalProperties") if declared is None else declared
        optional = declared is not None and name not in schema.get("required", ())
        if not isinstance(inner, dict):
            coerced[name] = item
        elif not (optional and item in (None, *_BLANKS) and not matching(item, inner, root)):
            coerced[name] = coerce(item, inner, root)
    return coerced


def matching(value: Any, schema: Schema, root: Schema) -> list[Schema]:
    """List the alternatives of a schema that take this type of value."""
    found, waiting, followed = [], [schema], set()
    for choice in waiting:  # it grows meanwhile
        if reference := choice.get("$ref"):
            waiting += [] if reference in followed else [resolve(reference, root)]
            followed.add(reference)
        elif "type" not in choice and (inner := choice.get("anyOf") or choice.get("oneOf")):
            waiting += [one for one in inner if isinstance(one, dict)]
        elif _takes(choice, value):
            found.append(choice)
    return found


def _takes(schema: Schema, value: Any) -> bool:
    if "enum" in schema:
        return value in schema["enum"]
    if value in _BLANKS and schema.get("format") in ("date", "time", "date-time", "duration", "uuid"):
        return False
    stated = stated_types(schema)
    return not stated or any(name in stated for name in _TYPES[type(value)])
