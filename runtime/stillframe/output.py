"""Typed output: from what a caller passes as `output` to the request in its message, and from a reply to a value.

A message stores the schema and the name of the type, so any process can finish its turn. A process that has imported
the type gives instances of it. Any other checks the reply against the schema, and gives plain JSON.
"""

import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union

import msgspec
from msgspec import Struct

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.output import request
from stillframe_actors.values.transcript import Injection

from .tools.coercion import matching
from .tools.schema import Schema, encode
from .tools.typed import UNDESCRIBABLE, JsonType

REMEMBERED_TYPES = 256

_FENCE = "```"


class JsonSchema(Struct, frozen=True):
    """Stands in place of a type, for the server's clients. The output is then plain JSON."""

    schema: Schema


class Output:
    """One kind of output: how it is asked for, and how it is read."""

    def __init__(self, asked: Injection, schema: Schema, decode: Callable[[str], Any]) -> None:
        self.asked, self._schema, self._decode = asked, schema, decode

    def read(self, text: str) -> Any:
        """Make the value that a reply holds. A `ValueError` says why it does not fit, in words for the model."""
        try:
            return self._decode(self._json_in(text.strip()))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None

    def _json_in(self, text: str) -> str:
        """Find the JSON: the whole reply, what a code fence holds, or a string that lacks its quotes."""
        outermost = text.partition(_FENCE)[2].rpartition(_FENCE)[0]  # its strings may hold fences too
        for candidate in (text, outermost, *reversed(text.split(_FENCE)[1::2])):
            candidate = candidate[4:] if candidate[:4].lower() == "json" else candidate
            with suppress(msgspec.DecodeError):
                msgspec.json.decode(candidate)
                return candidate
        if text and text[0] not in '{["' and _FENCE not in text and matching(text, self._schema, self._schema):
            return msgspec.json.encode(text).decode()
        return outermost.removeprefix("json") or text  # for the decoder to say what is wrong with it


class Outputs:
    """A runtime's outputs. Describing a type takes far longer than a turn's other work, so it is done once."""

    def __init__(self) -> None:
        self._of_type = lru_cache(REMEMBERED_TYPES)(_of_type)
        self._by_request: dict[Injection, Output] = {}

    def given(self, output: Any) -> Output:
        """Check a caller's `output`, which is a type or a `JsonSchema`."""
        if isinstance(output, JsonSchema):
            return _of_schema(output.schema)
        if not isinstance(output, type) and not typing.get_origin(output) and not hasattr(output, "__value__"):
            raise UsageError(f"output must be a type, such as a dataclass or list[str], not {output!r}")
        try:
            found = self._of_type(output)
        except UNDESCRIBABLE as error:
            raise UsageError(f"output is a type that cannot be described: {error}") from error
        self._by_request.pop(found.asked, None)
        self._by_request[found.asked] = found
        if len(self._by_request) > REMEMBERED_TYPES:
            del self._by_request[next(iter(self._by_request))]
        return found

    def stored(self, asked: Injection) -> Output:
        """Find the output that a stored message asked for."""
        if known := self._by_request.get(asked):
            return known
        schema = msgspec.json.decode(asked.basis)
        with suppress(KeyError, AttributeError, msgspec.DecodeError, *UNDESCRIBABLE):
            decode = JsonType(_find(msgspec.json.decode(asked.key))).decode
            return Output(asked, schema, partial(_check, schema, decode))
        return Output(asked, schema, partial(_check, schema, msgspec.json.decode))


def _of_type(hint: Any) -> Output:
    kind = JsonType(hint)
    return Output(request(encode(kind.schema), msgspec.json.encode(_name(hint)).decode()), kind.schema, kind.decode)


def _of_schema(schema: Schema) -> Output:
    from .validation import prepare

    schema = prepare(schema)
    return Output(request(encode(schema), ""), schema, partial(_check, schema, msgspec.json.decode))


def _check(schema: Schema, decode: Callable[[str], Any], text: str) -> Any:
    from .validation import validate  # jsonschema is slow to import, and most programs never need it

    validate(msgspec.json.decode(text), schema)
    return decode(text)


def _name(hint: Any) -> Any:
    """Name a class as "module:Class", and a generic or a union as a list. Constraints are left to the schema."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _name(inner[0])
    if origin is Literal:
        return ["|", *(_name(type(choice)) for choice in inner)]
    if origin:
        return ["|" if origin in (Union, UnionType) else _name(origin), *map(_name, inner)]
    if hint is NoneType or hint is ...:
        return None if hint is NoneType else "builtins:Ellipsis"
    return f"{getattr(hint, '__module__', '')}:{getattr(hint, '__qualname__', getattr(hint, '__name__', ''))}"


def _find(name: Any) -> Any:
    """Look a name up among the modules that the program has imported. Nothing is imported on the store's word."""
    match name:
        case ["|", *members]:
            return reduce(or_, map(_find, members))
        case [origin, *inner]:
            return _find(origin)[tuple(map(_find, inner))]
        case str():
            module, _, path = name.partition(":")
            return reduce(getattr, path.split("."), sys.modules[module])
    return NoneType
