"""Checking a value against a JSON Schema that has no Python type, and that may come from a server's client. No I/O."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import re2
from jsonschema import Draft202012Validator, SchemaError, ValidationError, exceptions, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from stillframe_actors.values.errors import UsageError

from .tools.schema import Schema, inline, map_children

SCHEMA_CHARS = 20_000
STEPS = 2000  # references followed; they can make a small schema take endless checking

_QUIET = re2.Options()
_QUIET.log_errors = False


def prepare(schema: object) -> Schema:
    """Refuse a schema that cannot be used, and write its references out."""
    try:
        if not isinstance(schema, dict) or len(msgspec.json.encode(schema)) > SCHEMA_CHARS:
            raise ValueError(f"it must be a JSON object of at most {SCHEMA_CHARS:,} characters")
        Draft202012Validator.check_schema(schema, format_checker=None)
        return _with_safe_patterns(inline(schema))
    except (SchemaError, ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"the schema of the output is not valid: {getattr(error, 'message', error)}") from None


def _with_safe_patterns(schema: Schema) -> Schema:
    """Check that a schema's pattern runs on RE2, since with `re` one pattern could stop every session."""
    if "patternProperties" in schema:
        raise ValueError("patternProperties is not supported")
    try:
        re2.compile(schema.get("pattern", ""), _QUIET)
    except re2.error:
        raise ValueError(f"the pattern {schema['pattern']!r} is not valid RE2") from None
    # With `$schema`, jsonschema would go over to a validator of its own, which has neither RE2 nor a bound.
    return {key: value for key, value in map_children(schema, _with_safe_patterns).items() if key != "$schema"}


def validate(value: object, schema: Schema) -> None:
    """Raise a `ValueError` that says where and why the value does not fit."""
    steps = iter(range(STEPS))

    def counted(keyword: Any) -> Any:
        def check(*arguments: Any) -> Any:
            if next(steps, None) is None:
                raise ValueError("It takes too long to check against the schema")
            return keyword(*arguments)

        return check

    keywords = {name: counted(Draft202012Validator.VALIDATORS[name]) for name in ("$ref", "$dynamicRef")}
    kind = validators.extend(Draft202012Validator, keywords | {"pattern": _pattern})
    try:
        error = exceptions.best_match(kind(schema, registry=Registry()).iter_errors(value))  # which fetches nothing
    except Unresolvable as lost:
        raise ValueError(f"The schema refers to {lost.ref}, which is not in it") from None
    if error:
        raise ValueError(f"{error.message} - at `{error.json_path}`")


def _pattern(validator: object, pattern: str, value: object, schema: Schema) -> Iterator[ValidationError]:
    with suppress(re2.error):  # only a Python type's pattern can be beyond RE2, and the type checks that itself
        if isinstance(value, str) and not re2.search(pattern, value, _QUIET):
            yield ValidationError(f"{value!r} does not match {pattern!r}")
