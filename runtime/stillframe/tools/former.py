"""Schemas as release 0.1 wrote them, with sorted keys and `$defs`. No I/O.

Its sessions keep these in their snapshots. A tool that still gives the same one has not changed, so it is no drift.
"""

from typing import Any

import msgspec

from .results import to_json
from .schema import Schema
from .typed import foreign_schema


def of_struct(arguments: type) -> Schema:
    nested: Schema = {}

    def without_definitions(kind: Any) -> Schema:
        found = dict(foreign_schema(kind))
        nested.update(found.pop("$defs", {}))
        return found

    _, components = msgspec.json.schema_components([arguments], schema_hook=without_definitions)
    schema: Schema = components.pop(arguments.__name__)
    return schema | {"$defs": components | nested} if components or nested else schema


def encode(schema: Schema) -> str:
    return to_json(_with_typed_enums({"type": "object", "properties": {}} | schema))


def _with_typed_enums(schema: Any) -> Any:
    match schema:
        case {"enum": list(choices)} if all(isinstance(choice, str) for choice in choices):
            return {"type": "string", **schema}
        case dict():
            return {key: _with_typed_enums(value) for key, value in schema.items()}
        case list():
            return [_with_typed_enums(value) for value in schema]
    return schema
