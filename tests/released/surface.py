"""List all that a program can rely on, one fact to a line: python -m tests.released.surface > tests/released/N.txt

Run it at each release, and never edit the list of an earlier one. It works with any release installed.
"""

import dataclasses
import importlib
import inspect
import json

import anyio
import click
import httpx
import msgspec

from stillframe import Runtime
from stillframe.cli import main
from stillframe.server import create_app
from stillframe_actors.values.settings import Settings

MODULES = ("", ".events", ".hooks", ".server", ".simulator", ".testing")


def arguments(name, function):
    try:
        given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    except ValueError:  # an exception with no constructor of its own
        return
    named = [p for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    for place, parameter in enumerate(named):
        yield f"{name}({parameter.name})"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name}) is argument {place}"
    yield f"{name} needs only ({', '.join(p.name for p in named if p.default is p.empty)})"


def members(name, kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    own = [base for base in kind.__mro__ if base.__module__.startswith("stillframe")]
    yield from (f"{name} is a {base.__name__}" for base in own[1:] if not base.__name__.startswith("_"))
    for member in {*fields, *(member for base in own for member in vars(base) if not member.startswith("_"))}:
        yield f"{name}.{member}"
        if inspect.isfunction(method := getattr(kind, member, None)):
            yield from arguments(f"{name}.{member}", method)


def names():
    for module in (importlib.import_module(f"stillframe{suffix}") for suffix in MODULES):
        for export in module.__all__:
            yield (name := f"{module.__name__}.{export}")
            value = getattr(module, export)
            if inspect.isclass(value):
                yield from members(name, value)
            handle = export in ("Session", "Memory")  # only the runtime makes these
            if (inspect.isclass(value) or inspect.isfunction(value)) and not handle:
                yield from arguments(name, value)


def flags(words="stillframe", command=main):
    yield words
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (f"{words} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
        for choice in getattr(parameter.type, "choices", ()):
            yield f"{words} {parameter.opts[-1]} {choice}"
    if isinstance(command, click.Group):
        for name in command.list_commands(context := click.Context(command)):
            yield from flags(f"{words} {name}", command.get_command(context, name))


def settings():
    for name, section in msgspec.structs.asdict(Settings()).items():
        if name != "loaded":
            yield from (f"config {name}.{key}" for key in getattr(section, "__struct_fields__", ("*",)))


def fields(schema, schemas, seen=()):
    """Yield the path of each field in a JSON Schema."""
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in seen:
        yield from fields(schemas[name], schemas, (*seen, name))
    for inner in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from fields(inner, schemas, seen)
    for field, inner in schema.get("properties", {}).items():
        yield f".{field}"
        yield from (f".{field}{path}" for path in fields(inner, schemas, seen))


async def routes():
    async with Runtime() as runtime:
        transport = httpx.ASGITransport(create_app(runtime, api_key="key"))
        async with httpx.AsyncClient(transport=transport, headers={"authorization": "Bearer key"}) as client:
            description = json.loads((await client.get("http://test/openapi.json")).content)
    found, schemas = [], description["components"]["schemas"]
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            found.append(route := f"{method.upper()} {path}")
            found += [f"{route} {each['in']} {each['name']}" for each in operation.get("parameters", ())]
            bodies = {"takes": operation.get("requestBody", {}), "gives": operation["responses"].get("200", {})}
            for verb, body in bodies.items():
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                found += [f"{route} {verb} {field}" for field in fields(schema, schemas)]
    return found


def facts():
    return sorted({*names(), *flags(), *settings(), *anyio.run(routes)})


if __name__ == "__main__":
    print(*facts(), sep="\n")
