"""Making a server's schema one that providers take, since a single bad one fails every request. No I/O.

A mended schema may allow more than the server does. The server still checks each call, and tells the model.
"""

import re
from typing import Any

from stillframe_actors.values.text import clean, digest

from ..schema import Schema, inline, map_children, portable, stated_types

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_SHAPES: dict[str, Any] = {
    **dict.fromkeys(("properties", "patternProperties", "$defs", "definitions"), dict),
    **dict.fromkeys(("required", "enum", "examples", "anyOf", "oneOf", "allOf", "prefixItems"), list),
    **dict.fromkeys(("$ref", "title", "description", "format", "pattern"), str),
    **dict.fromkeys(("items", "additionalProperties", "not"), dict | bool),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), int | float),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), int),
}
_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "not", "enum", "const")
_ARGUMENT_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")  # Claude refuses any other, such as `$filter`


def mend(schema: object) -> Schema:
    """Return a schema that providers take. Raises `ValueError` if it does not describe named arguments."""
    if not isinstance(schema, dict | None):
        raise ValueError("its schema is not a JSON object")
    root = _flatten(inline(_well_formed(schema or {})))
    if "object" not in (stated_types(root) or ["object"]):
        raise ValueError(f"its arguments are of type {root['type']}, and must be an object")
    return portable(root | {"type": "object"})


def with_plain_names(schema: Schema) -> tuple[Schema, dict[str, str]]:
    """Rename the arguments whose names a provider would refuse. The second value maps them back."""
    plain = {
        name: f"{re.sub(r'[^a-zA-Z0-9_.-]', '_', name)[:57]}-{digest(clean(name))[:6]}"
        for name in schema["properties"]
        if not _ARGUMENT_NAME.fullmatch(name)
    }
    schema = schema | {"properties": {plain.get(name, name): inner for name, inner in schema["properties"].items()}}
    if "required" in schema:
        schema["required"] = [plain.get(name, name) for name in schema["required"]]
    return schema, {new: old for old, new in plain.items()}


def _well_formed(schema: Schema) -> Schema:
    """Bring earlier drafts up to date, and drop each keyword whose value JSON Schema does not allow."""
    schema = map_children(schema, _well_formed)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    schema = {key: value for key, value in schema.items() if isinstance(value, _SHAPES.get(key, object))}
    if not stated_types(schema) or not all(name in _TYPES for name in stated_types(schema)):
        schema.pop("type", None)
        schema |= {"type": "object"} if "properties" in schema else {"type": "array"} if "items" in schema else {}
    if "properties" in schema:
        named = schema["properties"].items()
        schema["properties"] = {name: inner if isinstance(inner, dict | bool) else {} for name, inner in named}
    if "required" in schema:
        schema["required"] = list(dict.fromkeys(name for name in schema["required"] if isinstance(name, str)))
    return schema


def _flatten(schema: Schema) -> Schema:
    """Merge alternatives at the root, which OpenAI and Anthropic refuse, into one object with the rule in words."""
    flat = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    variants = {name: [inner] for name, inner in schema.get("properties", {}).items()}
    required, rules = list(schema.get("required", ())), [schema.get("description")]
    for keyword in ("allOf", "anyOf", "oneOf"):
        branches = [_flatten(branch) for branch in schema.get(keyword, ()) if isinstance(branch, dict)]
        needs = [branch.get("required", []) for branch in branches]
        own = set(variants)
        for branch in branches:
            for name, inner in branch["properties"].items():
                if name not in own and inner not in variants.setdefault(name, []):
                    variants[name].append(inner)
        required += [name for need in needs for name in need if keyword == "allOf" or all(name in n for n in needs)]
        if keyword != "allOf" and len(sets := dict.fromkeys(map(", ".join, needs))) > 1 and all(sets):
            rules.append(f"Give one of these sets of arguments: {'; '.join(sets)}.")
    flat["properties"] = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in variants.items()}
    if required:
        flat["required"] = list(dict.fromkeys(required))
    if any(rules):
        flat["description"] = " ".join(filter(None, rules))
    return flat
