"""Rewrites of a JSON Schema that make providers take it and models follow it. No I/O."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import msgspec

Schema = dict[str, Any]

INLINED_CHARS = 50_000  # references can make a small schema stand for a huge one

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
    """Encode a schema canonically: `type` first, then the other keywords by name.

    `properties` keep their order, since models and grammars follow it.
    """
    return msgspec.json.encode(_ordered(schema)).decode()


def _ordered(schema: Schema) -> Schema:
    return dict(sorted(map_children(schema, _ordered).items(), key=lambda item: (item[0] != "type", item[0])))


def portable(schema: Schema) -> Schema:
    """Write out what JSON Schema leaves implied, where a provider would refuse the whole request without it."""
    schema = map_children(schema, portable)
    if "type" not in schema and (choices := schema.get("enum")) and all(isinstance(one, str) for one in choices):
        schema["type"] = "string"  # for Gemini
    if "array" in stated_types(schema):
        schema.setdefault("items", {})  # for OpenAI
    return schema


def stated_types(schema: Schema) -> list[str]:
    stated = schema.get("type", [])
    return stated if isinstance(stated, list) else [stated]


def resolve(reference: str, root: Schema) -> Schema:
    """Find what a `$ref` points to. One that leads nowhere, or out of the document, allows any value."""
    found: Any = root if reference == "#" or reference.startswith("#/") else None
    for step in unquote(reference).split("/")[1:]:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def moved(schema: Schema, pointer: str) -> Schema:
    """Adjust a schema's references for its new place, `pointer`, inside another schema."""
    schema = map_children(schema, lambda inner: moved(inner, pointer))
    if schema.get("$ref", "").startswith("#"):
        schema["$ref"] = pointer + schema["$ref"][1:]
    return schema


def inline(root: Schema) -> Schema:
    """Replace each `$ref` with its target, since many chat templates never show the model `$defs`.

    A reference stays where a type holds itself, or once the copies have come to `INLINED_CHARS`.
    """
    room = INLINED_CHARS
    kept: dict[str, str] = {}  # each reference that stays, and its name in the new `$defs`
    waiting: list[str] = []

    def keep(reference: str) -> str:
        if reference not in kept:
            name = re.sub(r"\W", "_", reference.rpartition("/")[2])
            kept[reference] = f"{name}_{len(kept)}" if name in kept.values() else name
            waiting.append(reference)
        return f"#/$defs/{kept[reference]}"

    def expand(schema: Schema, within: tuple[str, ...]) -> Schema:
        nonlocal room
        # A discriminator names its choices by reference, and each choice states its own tag anyway.
        own = {key: schema[key] for key in schema if key not in ("$ref", "$defs", "definitions", "discriminator")}
        own = map_children(own, lambda inner: expand(inner, within))
        if (reference := schema.get("$ref")) is None:
            return own
        if reference in within or room < 0:
            return {"$ref": keep(reference), **own}
        target = resolve(reference, root)
        room -= len(msgspec.json.encode(target))
        return expand(target, (*within, reference)) | own

    result = expand(root, ("#",))
    for reference in waiting:  # it grows meanwhile
        result.setdefault("$defs", {})[kept[reference]] = expand(resolve(reference, root), (reference,))
    return result
