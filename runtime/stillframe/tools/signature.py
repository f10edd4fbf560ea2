"""From a function's signature and docstring to what the model is shown. No I/O."""

import inspect
import re
import typing
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any

import docstring_parser
import msgspec

from stillframe_actors.ports.tools import Invocation, ToolContext
from stillframe_actors.values.snapshot import ToolSpec

from . import former
from .schema import Schema, encode
from .typed import JsonType, has_pydantic_rules, parts, pydantic_field, readable

# The parser drops the prose that it has no name for, so the description is the docstring without these.
_PARAMETER_DOCS = re.compile(
    r"^(Args|Arguments|Parameters|Params): *(\n+[ \t].*)+\n*"  # Google
    r"|^Parameters\n-+(\n(?!.+\n-+$).*)*\n*"  # NumPy
    r"|^:(param|parameter|arg|argument|type) .*(\n[ \t].*)*\n?",  # Sphinx
    re.MULTILINE,
)


class Signature:
    """A function's parameters: those that the runtime fills in, and a struct of those that the model gives."""

    def __init__(self, function: Callable[..., Any], described: Callable[..., Any]) -> None:
        self._name, self._docstring = described.__name__, inspect.getdoc(described) or ""
        self._notes: dict[str, str] = {}  # the descriptions that are written in `Annotated`
        self._aliases: dict[str, str] = {}
        self.supplied: dict[str, type] = {}
        bound = function.keywords if isinstance(function, partial) else {}
        fields = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{parameter} cannot be passed by name")
            if name in bound:
                continue
            hint = _hint(parameter, described)
            # However it is wrapped: as an argument, it would let the model say whose profile this is.
            alias = getattr(hint, "__value__", hint)  # of a `type` statement
            if kind := next((part for part in parts(alias) if part is ToolContext or part is Invocation), None):
                self.supplied[name] = kind
            else:
                fields.append(self._argument(name, hint, parameter.default))
        self._struct = msgspec.defstruct(
            "_Arguments", fields, kw_only=True, forbid_unknown_fields=True, rename=self._aliases
        )
        self.arguments = JsonType(self._struct)

    def _argument(self, name: str, hint: Any, default: object) -> Any:
        if note := _note(hint):
            self._notes[name] = note
        if not has_pydantic_rules(hint) and not has_pydantic_rules(default):
            return _field(name, readable(hint), default)
        field = pydantic_field(hint, ... if default is inspect.Parameter.empty else default)
        self._aliases[name] = field.alias or name
        return (name, field.hint, msgspec.field(default_factory=field.default)) if field.default else (name, field.hint)

    def spec(self) -> ToolSpec:
        return self._describe(self.arguments.schema, self._notes, encode)

    def former_spec(self) -> ToolSpec:
        return self._describe(former.of_struct(self._struct), {}, former.encode)

    def _describe(self, schema: Schema, notes: dict[str, str], to_text: Callable[[Schema], str]) -> ToolSpec:
        documented = {
            p.arg_name: p.description for p in docstring_parser.parse(self._docstring).params if p.description
        }
        properties = {name: _without_null(value) for name, value in schema["properties"].items()}
        for name, description in (documented | notes).items():
            if (key := self._aliases.get(name, name)) in properties:
                properties[key] = properties[key] | {"description": description}
        whole = {key: value for key, value in schema.items() if key != "title"} | {"properties": properties}
        return ToolSpec(self._name, _PARAMETER_DOCS.sub("", self._docstring).strip(), to_text(whole))


def _hint(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """Resolve one parameter's annotation. Those of the result and of `deps` may exist only for type checkers."""
    written = parameter.annotation
    if written is parameter.empty:
        return Any
    if isinstance(written, str) and re.match(r"(\w+\.)?ToolContext\b", written):
        return ToolContext
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(SimpleNamespace(__annotations__={"": written}), scope, include_extras=True)[""]


def _note(hint: Any) -> str:
    """Find the plain text in `Annotated[int, "How many"]`, also when that is optional."""
    annotated = (one for one in (hint, *typing.get_args(hint)) if typing.get_origin(one) is Annotated)
    return next((item for one in annotated for item in typing.get_args(one)[1:] if isinstance(item, str)), "")


def _field(name: str, hint: Any, default: object) -> tuple[Any, ...]:
    if default is inspect.Parameter.empty:
        return name, hint
    if default is None:
        return name, hint | None, None
    if isinstance(default, str | int | float):
        return name, hint, default
    return name, hint, msgspec.field(default_factory=lambda: default)  # it may be mutable, or have no JSON form


def _without_null(schema: Schema) -> Schema:
    """Describe `X | None = None` as an optional `X`, which says the same in a shorter prompt."""
    kinds = [kind for kind in schema.get("anyOf", ()) if kind != {"type": "null"}]
    if len(kinds) != 1 or schema.get("default", ...) is not None:
        return schema
    only: Schema = kinds[0]
    return only | {key: value for key, value in schema.items() if key not in ("anyOf", "default")}
