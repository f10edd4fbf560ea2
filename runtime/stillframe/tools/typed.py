"""A Python type as a JSON Schema for the model, and as a decoder for what the model writes. No I/O.

msgspec does both for most types. A type that it refuses is replaced by a `stand_in`, which it hands back to us.
"""

import dataclasses
import typing
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, NotRequired, Required, TypedDict, Union

import msgspec

from .coercion import coerce, matching
from .schema import Schema, inline, moved, portable

# What `JsonType` and `readable` raise for a type that has no JSON form.
UNDESCRIBABLE = (TypeError, ValueError, NameError, NotImplementedError, ImportError, RecursionError)


class JsonType:
    def __init__(self, hint: Any) -> None:
        hint = readable(hint)
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(hint, strict=False, dec_hook=_from_json)
        self.schema = _schema_of(hint)

    def decode(self, text: str | bytes) -> Any:
        """Read a value from JSON. Raises `msgspec.DecodeError` with the cause, or `RecursionError`."""
        try:
            return self._decoder.decode(text)
        except msgspec.ValidationError:
            given = msgspec.json.decode(text)
            if (coerced := coerce(given, self.schema)) == given:
                raise
        return self._decoder.decode(msgspec.json.encode(coerced))


class _StandIn(type):
    schema: Schema
    read: Callable[[Any], Any]

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks what `read` returns


def stand_in(schema: Schema, read: Callable[[Any], Any]) -> Any:
    """Make a type that has this schema, and whose values `read` makes from parsed JSON."""
    return _StandIn("StandIn", (), {"schema": schema, "read": staticmethod(read)})


def readable(hint: Any) -> Any:
    """Return a type that msgspec can decode, which gives the same values as `hint`."""
    if has_pydantic_rules(hint) or (_is_dataclass(hint) and _fields_have_rules(hint, set())):
        return pydantic_field(hint).hint
    try:
        msgspec.json.Decoder(hint)
    except TypeError:
        if (rebuilt := _from_readable_parts(hint)) is None:
            raise
        return rebuilt
    return _from_readable_parts(hint) if _fields_have_rules(hint, set()) else hint


def _from_readable_parts(hint: Any) -> Any:
    """Make a type again, with each type inside it made readable. The result is None if it has none inside."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, UnionType):
        union = _union([JsonType(member) for member in inner if member is not NoneType])
        return union | None if NoneType in inner else union
    if origin is Annotated:
        return Annotated[readable(inner[0]), *inner[1:]]
    if origin:
        return origin[tuple(part if part is ... else readable(part) for part in inner)]
    if hasattr(hint, "__value__"):  # of a `type` statement
        return readable(hint.__value__)
    if typing.is_typeddict(hint):
        return _typed_dict(hint)
    return _dataclass(hint) if _is_dataclass(hint) else None


def _is_dataclass(hint: Any) -> bool:
    return isinstance(hint, type) and dataclasses.is_dataclass(hint)


def _fields_have_rules(hint: Any, seen: set[type]) -> bool:
    """Whether a dataclass or TypedDict anywhere in this type has a field with pydantic's rules."""
    for kind in parts(hint):
        if (_is_dataclass(kind) or typing.is_typeddict(kind)) and kind not in seen:
            seen.add(kind)
            defaults = [field.default for field in dataclasses.fields(kind)] if _is_dataclass(kind) else []
            for inner in (*typing.get_type_hints(kind, include_extras=True).values(), *defaults):
                if has_pydantic_rules(inner) or _fields_have_rules(inner, seen):
                    return True
    return False


def parts(hint: Any) -> Iterator[Any]:
    """Yield a type's own class, and all that is inside its brackets."""
    yield typing.get_origin(hint) or hint
    for inner in typing.get_args(hint):
        yield from parts(inner)


def has_pydantic_rules(hint: Any) -> bool:
    """Whether it holds a `Field`, a validator or a constraint, which msgspec would silently ignore."""
    modules = (type(part).__module__ for part in parts(hint) if not isinstance(part, type))
    return any(module.startswith(("pydantic.", "annotated_types")) for module in modules)


class PydanticField(NamedTuple):
    hint: Any
    alias: str | None
    default: Callable[[], object] | None  # None if it is required


def pydantic_field(hint: Any, default: object = ...) -> PydanticField:
    """Let pydantic describe and validate one value, as the only field of a model."""
    import pydantic

    if any(isinstance(part, msgspec.Meta) for part in parts(hint)):
        raise TypeError("one type cannot have both msgspec.Meta and pydantic's rules")
    model: Any = pydantic.create_model("Argument", value=(hint, default))
    try:
        whole = model.model_json_schema()
    except pydantic.PydanticUserError as error:
        raise TypeError(error.message) from error
    [(key, schema)] = whole["properties"].items()
    schema.pop("title", None)

    def read(value: object) -> object:
        return _validate(model, {key: value}, skipped=1).value

    kind = stand_in(schema | {"$defs": whole.get("$defs", {})}, read)
    return PydanticField(kind, None if key == "value" else key, None if "required" in whole else lambda: model().value)


def _union(members: list[JsonType]) -> Any:
    """Make a union without tags, whose value becomes the member that takes it and knows most of its keys."""

    def closeness(member: JsonType, value: Any) -> int:
        keys = value.keys() if isinstance(value, dict) else set()
        choices = matching(value, member.schema, member.schema)
        return max((len(keys & choice.get("properties", {}).keys()) for choice in choices), default=-1)

    def read(value: Any) -> Any:
        errors = []
        for member in sorted(members, key=lambda member: -closeness(member, value)):
            try:
                return member.decode(msgspec.json.encode(value))
            except msgspec.ValidationError as error:
                errors.append(error)
        raise ValueError(f"It fits none of the choices. For the closest: {errors[0]}")

    return stand_in({"anyOf": [moved(member.schema, f"#/anyOf/{n}") for n, member in enumerate(members)]}, read)


def _dataclass(kind: Any) -> Any:
    """Decode a dataclass that holds such a union through a copy whose fields are readable."""
    hints = typing.get_type_hints(kind, include_extras=True)
    fields: list[Any] = [
        (
            own.name,
            readable(hints[own.name]),
            dataclasses.field(default=own.default, default_factory=own.default_factory),
        )
        for own in dataclasses.fields(kind)
        if own.init
    ]
    copy = JsonType(dataclasses.make_dataclass(kind.__name__, fields, kw_only=True))
    schema = {key: value for key, value in copy.schema.items() if key != "description"}
    return stand_in(schema, lambda value: kind(**vars(copy.decode(msgspec.json.encode(value)))))


def _typed_dict(kind: Any) -> Any:
    """Copy a TypedDict, with fields that are readable."""
    fields = {}
    for name, hint in typing.get_type_hints(kind, include_extras=True).items():
        presence = typing.get_origin(hint)
        if presence in (Required, NotRequired):
            [hint] = typing.get_args(hint)
        else:
            presence = Required if name in kind.__required_keys__ else NotRequired
        fields[name] = presence[readable(hint)]
    make: Any = TypedDict
    return make(kind.__name__, fields)


def _schema_of(hint: Any) -> Schema:
    """Describe a type. Each foreign schema gets a place of its own, so that two types with one name stay apart."""
    foreign: Schema = {}

    def refer(kind: Any) -> Schema:
        pointer = f"#/foreign/{len(foreign)}"
        foreign[str(len(foreign))] = moved(foreign_schema(kind), pointer)
        return {"$ref": pointer}

    schema = inline(msgspec.json.schema(hint, schema_hook=refer) | {"foreign": foreign})
    del schema["foreign"]
    return portable(schema)


def foreign_schema(kind: Any) -> Schema:
    """Describe a type that msgspec leaves to us: a stand-in, `object`, a path or a pydantic model."""
    if isinstance(kind, _StandIn):
        return kind.schema
    if kind is object:
        return {"description": "Any JSON value."}
    if issubclass(kind, PurePath):
        return {"type": "string"}
    if not hasattr(kind, "model_json_schema"):
        raise TypeError(f"{kind.__name__} has no JSON form")
    schema: Schema = kind.model_json_schema()
    return schema


def _from_json(kind: Any, value: object) -> object:
    if isinstance(kind, _StandIn):
        try:
            return kind.read(value)
        except msgspec.ValidationError as error:  # to a ValueError, msgspec adds where the stand-in is
            raise ValueError(str(error)) from None
    if kind is object:
        return value
    return kind(value) if issubclass(kind, PurePath) else _validate(kind, value)


def _validate(model: Any, value: object, skipped: int = 0) -> Any:
    """Make a pydantic model. An error gives each field and cause, without the first `skipped` steps of its path."""
    import pydantic

    try:
        return model.model_validate_json(msgspec.json.encode(value))
    except pydantic.ValidationError as error:
        causes = ((".".join(map(str, cause["loc"][skipped:])), cause["msg"]) for cause in error.errors())
        raise ValueError("; ".join(": ".join(filter(None, cause)) for cause in causes)) from None
