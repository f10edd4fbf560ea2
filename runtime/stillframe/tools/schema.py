"""Rewrites of a JSON Schema that make providers take it and models follow it. No I/O."""

from collections.abc import Callable
from typing import Any

import msgspec

Schema = dict[str, Any]

# The keywords that hold schemas: by name, or else one or a list of them. Any other keyword holds data.
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_UNNAMED = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)


def map_children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Return a copy of a schema, with `change` applied to each schema directly inside it."""

    def each(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(each, value))
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            copy[key] = {name: each(inner) for name, inner in value.items()}
        elif key in _UNNAMED:
            copy[key] = each(value)
    return copy


def encode(schema: Schema) -> str:
    """Encode a schema canonically. `properties` keep their order, since models and grammars follow it."""
    return msgspec.json.encode(_ordered(schema)).decode()


def _ordered(schema: Schema) -> Schema:
    return dict(sorted(map_children(schema, _ordered).items()))
