"""From a function's signature and docstring to what the model is shown, and from its JSON to arguments. No I/O."""

import inspect
import re
import typing
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import docstring_parser
import msgspec

from stillframe_actors.ports.tools import Invocation, ToolContext
from stillframe_actors.values.snapshot import ToolSpec

from .schema import encode

# The parser drops the prose that it has no name for, so the description is the docstring without these.
_PARAMETER_DOCS = re.compile(
    r"^(Args|Arguments|Parameters|Params): *(\n+[ \t].*)+\n*"  # Google
    r"|^Parameters\n-+(\n(?!.+\n-+$).*)*\n*"  # NumPy
    r"|^:(param|parameter|arg|argument|type) .*(\n[ \t].*)*\n?",  # Sphinx
    re.MULTILINE,
)


def split_parameters(function: Callable[..., Any], described: Callable[..., Any]) -> tuple[dict[str, type], type]:
    """The parameters that the runtime fills in, and a struct of those that the model gives."""
    bound = function.keywords if isinstance(function, partial) else {}
    supplied: dict[str, type] = {}
    fields: list[Any] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{parameter} cannot be passed by name")
        if name in bound:
            continue
        hint = _hint(parameter, described)
        # However it is wrapped: as an argument, it would let the model say whose profile this is.
        alias = getattr(hint, "__value__", hint)  # of a `type` statement
        if kind := next((part for part in _parts(alias) if part is ToolContext or part is Invocation), None):
            supplied[name] = kind
        elif any(map(_is_pydantic_rule, (*_parts(hint), parameter.default))):
            raise TypeError(f"pydantic's rules for {name} would not be applied; use msgspec.Meta, or a whole model")
        else:
            fields.append(_field(name, hint, parameter.default))
    return supplied, msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _hint(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """One at a time, since the types of the result and of `deps` may be imported only for type checkers."""
    written = parameter.annotation
    if written is parameter.empty:
        return Any
    if isinstance(written, str) and re.match(r"(\w+\.)?ToolContext\b", written):
        return ToolContext
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(SimpleNamespace(__annotations__={"": written}), scope, include_extras=True)[""]


def _parts(hint: Any) -> Iterator[Any]:
    yield typing.get_origin(hint) or hint
    for inner in typing.get_args(hint):
        yield from _parts(inner)


def _is_pydantic_rule(value: object) -> bool:
    return not isinstance(value, type) and type(value).__module__.startswith(("pydantic.", "annotated_types"))


def _field(name: str, hint: Any, default: object) -> tuple[Any, ...]:
    if default is inspect.Parameter.empty:
        return name, hint
    if default is None:
        return name, hint | None, None
    if isinstance(default, str | int | float):
        return name, hint, default
    return name, hint, msgspec.field(default_factory=lambda: default)  # it may be mutable, or have no JSON form


def describe(name: str, arguments: type, docstring: str) -> ToolSpec:
    nested: dict[str, Any] = {}

    def foreign_schema(kind: Any) -> dict[str, Any]:
        if kind is object:  # msgspec takes an empty schema for no answer
            return {"description": "Any JSON value."}
        if issubclass(kind, PurePath):
            return {"type": "string"}
        if not hasattr(kind, "model_json_schema"):
            raise TypeError(f"{kind.__name__} has no JSON form")
        found: dict[str, Any] = kind.model_json_schema()
        nested.update(found.pop("$defs", {}))
        return found

    _, components = msgspec.json.schema_components([arguments], schema_hook=foreign_schema)
    schema = components.pop(arguments.__name__)
    del schema["title"]
    if components or nested:
        schema["$defs"] = components | nested
    schema["properties"] = {name: _without_null(value) for name, value in schema["properties"].items()}
    for parameter in docstring_parser.parse(docstring).params:
        if parameter.description and parameter.arg_name in schema["properties"]:
            schema["properties"][parameter.arg_name]["description"] = parameter.description
    return ToolSpec(name, _PARAMETER_DOCS.sub("", docstring).strip(), encode(with_typed_enums(schema)))


def with_typed_enums(schema: Any) -> Any:
    """JSON Schema lets a list of choices go without a type, but Gemini then refuses the whole request."""
    match schema:
        case {"enum": list(choices)} if all(isinstance(choice, str) for choice in choices):
            return {"type": "string", **schema}
        case dict():
            return {key: with_typed_enums(value) for key, value in schema.items()}
        case list():
            return [with_typed_enums(value) for value in schema]
    return schema


def _without_null(schema: dict[str, Any]) -> dict[str, Any]:
    """For `X | None = None`, leaving the argument out says the same as null, and every prompt is shorter."""
    kinds = [kind for kind in schema.get("anyOf", ()) if kind != {"type": "null"}]
    if len(kinds) != 1 or schema.get("default", ...) is not None:
        return schema
    return {key: value for key, value in (kinds[0] | schema).items() if key not in ("anyOf", "default")}


def from_json(kind: Any, value: object) -> object:
    """msgspec leaves three kinds of type to us: `object`, paths, and pydantic models."""
    if kind is object:
        return value
    return kind(value) if issubclass(kind, PurePath) else kind.model_validate_json(msgspec.json.encode(value))
