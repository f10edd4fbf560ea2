"""The OpenAPI description, made from the operations that are served, so the two cannot disagree."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from types import NoneType
from typing import Any

import msgspec
from starlette.responses import Response

from .operations import Operation
from .problems import ErrorBody

_PARAMETERS = {
    "profile": "Default: the key's profile, or the root for the owner's key.",
    "session_id": "Any text of 1 to 256 characters, percent-encoded. Or `-`, with the ID in `?session_id=`.",
    "offset": "Except in the list of sessions, a negative one counts from the end.",
    "after": "The `next` of the page before.",
    "q": "Part of an ID or a title, in any case.",
    "target": "`user` or `memory`.",
}
_HEALTH = {
    "operationId": "get_health",
    "summary": "Say whether the runtime is running.",
    "security": [],
    "responses": {"200": {"description": "It is."}, "503": {"description": "It is not."}},
}


def describe(operations: Sequence[Operation], prefix: str) -> dict[str, Any]:
    kinds = [kind for each in operations for kind in (_body(each), _reply(each), each.events) if kind is not None]
    kinds = [ErrorBody, *(kind for kind in kinds if kind not in (NoneType, Response))]
    made, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, made, strict=True))
    paths: dict[str, dict[str, Any]] = {"/health": {"get": _HEALTH}}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _operation(operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Stillframe", "version": version("stillframe")},
        "servers": [{"url": prefix or "/"}],
        "security": [{"key": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _body(operation: Operation) -> Any:
    return operation.body or operation.hints.get("body")


def _reply(operation: Operation) -> Any:
    """The type of the JSON answer. None for a route that only streams."""
    return operation.reply or (None if operation.events else operation.hints["return"])


def _operation(operation: Operation, schemas: dict[Any, Any]) -> dict[str, Any]:
    def content(kind: Any, media_type: str = "application/json") -> dict[str, Any]:
        return {media_type: {"schema": schemas[kind]}}

    reply, body = _reply(operation), _body(operation)
    responses: dict[str, Any] = {"default": {"description": "An error.", "content": content(ErrorBody)}}
    if reply is NoneType:
        responses["204"] = {"description": "Done."}
    elif reply is Response:
        responses["200"] = {"description": "Text.", "content": {"text/plain": {"schema": {"type": "string"}}}}
    elif reply is None:
        events = content(operation.events, "text/event-stream")
        responses["200"] = {"description": "The data of each event.", "content": events}
        responses["204"] = {"description": "The client has had every event."}
    else:
        events = content(operation.events, "text/event-stream") if operation.events else {}
        meaning = "The answer, or with `stream` the data of each event." if events else "The answer."
        responses["200"] = {"description": meaning, "content": content(reply) | events}
    places = {"path": re.findall(r"{(\w+)}", operation.path), "query": operation.query, "header": operation.headers}
    return {
        "operationId": operation.handler.__name__,
        "summary": (operation.handler.__doc__ or "") + (" Needs the owner's key." if operation.owner_only else ""),
        "parameters": [_parameter(name, place) for place, names in places.items() for name in names],
        **({"requestBody": {"required": True, "content": content(body)}} if body else {}),
        "responses": responses,
    }


def _parameter(name: str, place: str) -> dict[str, Any]:
    schema = {"type": "integer" if name in ("limit", "offset") else "string"}
    meaning = {"description": _PARAMETERS[name]} if name in _PARAMETERS else {}
    return {"name": name, "in": place, "required": place == "path", "schema": schema, **meaning}
