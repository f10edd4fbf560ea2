"""A value that fits a JSON Schema, for a forced tool or structured output. Patterns and formats are not met."""

from collections.abc import Iterator
from typing import Any

from .wire import LABEL

MAX_VALUES = 10_000  # references can make a small schema describe a huge value, or an endless one
MAX_DEPTH = 32
MAX_CHARACTERS = 2**26

_PLAIN = {"string": LABEL, "boolean": True, "array": [], "object": {}}


def example(schema: dict[str, Any]) -> Any:
    values = min(MAX_VALUES, MAX_CHARACTERS // len(str(schema)))  # no one value is longer than the schema
    return _value(schema, schema, iter(range(values, 0, -1)), MAX_DEPTH)


def _value(schema: object, root: dict[str, Any], budget: Iterator[int], depth: int) -> Any:
    def inner(schema: object) -> Any:
        return _value(schema, root, budget, depth - 1)

    if not depth or not next(budget, 0):
        return None
    match schema:
        case {"$ref": str(reference)}:
            return inner(_resolve(reference, root))
        case {"const": first} | {"enum": [first, *_]}:
            return first
        case {"anyOf": [*_, {"type": "null"}]}:  # which is how a type that holds itself comes to an end
            return None
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]} | {"allOf": [first]}:
            return inner(first)
        case {"properties": dict(properties), "required": list(required)}:
            return {name: inner(field) for name, field in properties.items() if name in required}
        case {"items": items, "minItems": int(least)}:
            return [inner(items) for _, _ in zip(range(least), budget, strict=False)]
        case {"type": "integer" | "number" | ["integer" | "number", *_], **limits}:
            return limits.get("minimum", limits.get("maximum", 1))
        case {"type": str(kind) | [str(kind), *_]}:
            return _PLAIN.get(kind)
    return None


def _resolve(reference: str, root: object) -> object:
    for key in reference.split("/")[1:]:
        root = root.get(key) if isinstance(root, dict) else None
    return root
