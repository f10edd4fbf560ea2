"""A plain typed Python function as a tool: the schema comes from its signature, and arguments are validated."""

import contextvars
import inspect
import json
import re
import typing
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Any

import docstring_parser
import msgspec
import orjson

from stillframe_actors.errors import ToolError, UsageError
from stillframe_actors.kernel import Workers
from stillframe_actors.settings import Settings
from stillframe_actors.snapshot import ToolSpec
from stillframe_actors.tools import Invocation, ToolContext, ToolOutput

CANCEL_GRACE_SECONDS = 2  # a thread cannot be cancelled, only waited for

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class FunctionTool:
    """A `ToolContext` parameter, or an `Invocation` for built-in tools, is filled in and left out of the schema."""

    def __init__(
        self,
        function: Callable[..., Any],
        workers: Workers,
        needs_approval: Callable[[Settings], bool] = lambda settings: False,
    ) -> None:
        self._function, self._workers, self._needs_approval = function, workers, needs_approval
        described = function.func if isinstance(function, partial) else function
        name = getattr(described, "__name__", "")
        if not callable(function) or not _NAME.fullmatch(name):
            raise UsageError(f"a tool must be a function named with up to 64 ASCII letters, digits or _: {function!r}")
        try:
            self._supplied, arguments = _split_parameters(function, described)
            self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
                arguments, strict=False, dec_hook=_from_json
            )
            self.spec = _describe(name, arguments, inspect.getdoc(described) or "")
        except (TypeError, NameError, NotImplementedError) as error:
            raise UsageError(f"the tool {name!r} has a signature that cannot be described: {error}") from error

    def needs_approval(self, settings: Settings) -> bool:
        return self._needs_approval(settings)

    async def run(self, arguments: str, invocation: Invocation) -> ToolOutput:
        given = msgspec.structs.asdict(decode_arguments(self._decoder, arguments))
        for name, kind in self._supplied.items():
            given[name] = invocation if kind is Invocation else invocation.context
        call = partial(self._function, **given)
        if inspect.iscoroutinefunction(self._function):
            result = call()
        else:
            result = await self._workers.run(contextvars.copy_context().run, call, grace=CANCEL_GRACE_SECONDS)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, ToolOutput):
            return result
        return ToolOutput(result if isinstance(result, str) else to_json(result))


def decode_arguments(decoder: msgspec.json.Decoder[Any], arguments: str) -> Any:
    try:
        return decoder.decode(arguments.strip() or "{}")
    except (msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"Invalid arguments: {error}. The call was not run.") from None


def to_json(value: object) -> str:
    """Canonical, so that equal values are equal bytes."""
    plain = msgspec.to_builtins(value, str_keys=True, order="deterministic", enc_hook=_to_plain)
    try:
        return orjson.dumps(plain, option=orjson.OPT_SORT_KEYS).decode()
    except orjson.JSONEncodeError:  # a lone surrogate, or an integer beyond 64 bits
        return json.dumps(plain, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def _split_parameters(function: Callable[..., Any], described: Callable[..., Any]) -> tuple[dict[str, type], type]:
    hints = typing.get_type_hints(described, include_extras=True)
    bound = function.keywords if isinstance(function, partial) else {}
    supplied: dict[str, type] = {}
    fields: list[Any] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{parameter} cannot be passed by name")
        hint = hints.get(name, Any)
        if (kind := typing.get_origin(hint) or hint) in (ToolContext, Invocation):
            supplied[name] = kind
        elif name not in bound:
            fields.append((name, hint) if parameter.default is parameter.empty else (name, hint, parameter.default))
    return supplied, msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _describe(name: str, arguments: type, docstring: str) -> ToolSpec:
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
    schema = components.pop("Arguments")
    del schema["title"]
    if components or nested:
        schema["$defs"] = components | nested
    schema["properties"] = {name: _without_null(value) for name, value in schema["properties"].items()}
    parsed = docstring_parser.parse(docstring)
    for parameter in parsed.params:
        if parameter.description and parameter.arg_name in schema["properties"]:
            schema["properties"][parameter.arg_name]["description"] = parameter.description
    return ToolSpec(name, (parsed.description or "").strip(), to_json(schema))


def _without_null(schema: dict[str, Any]) -> dict[str, Any]:
    """For `X | None = None`, leaving the argument out says the same as null, and every prompt is shorter."""
    kinds = [kind for kind in schema.get("anyOf", ()) if kind != {"type": "null"}]
    if len(kinds) != 1 or schema.get("default", ...) is not None:
        return schema
    return {key: value for key, value in (kinds[0] | schema).items() if key not in ("anyOf", "default")}


def _from_json(kind: Any, value: object) -> object:
    """msgspec leaves three kinds of type to us: `object`, paths, and pydantic models."""
    if kind is object:
        return value
    return kind(value) if issubclass(kind, PurePath) else kind.model_validate(value)


def _to_plain(value: Any) -> object:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
