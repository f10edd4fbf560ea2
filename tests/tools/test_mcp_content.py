"""Schemas and results as careless MCP servers write them."""

import json
import re
import sys
from pathlib import Path

from jsonschema import Draft202012Validator

from tests.providers.wire import one_backend
from tests.tools.test_schemas import schema_of

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def serving(**schemas):
    tools = [{"name": name, "inputSchema": schema, "outputSchema": {}} for name, schema in schemas.items()]
    arguments = [str(Path(__file__).with_name("careless_server.py")), json.dumps(tools)]
    return {"mcp_servers": {"x": {"command": sys.executable, "args": arguments, "connect_timeout": 90}}}


def of(**properties):
    return {"type": "object", "properties": properties}


@one_backend
async def test_a_bad_schema_is_mended_or_left_out_by_name_and_the_other_tools_stay(start, provider):
    doubling = {f"d{n}": of(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"}) for n in range(40)}
    cases = {
        "choice": (
            {"oneOf": [of(id=NUMBER, q=TEXT) | {"required": ["id"]}, of(url=TEXT, q=NUMBER) | {"required": ["url"]}]},
            of(id=NUMBER, q={"anyOf": [TEXT, NUMBER]}, url=TEXT)
            | {"description": "Give one of these sets of arguments: id; url."},
        ),
        "both": (
            {
                "allOf": [{"$ref": "#/definitions/A"}, of(b=TEXT) | {"required": ["b"]}],
                "definitions": {"A": of(a=TEXT)},
            },
            of(a=TEXT, b=TEXT) | {"required": ["b"]},
        ),
        "no_items": (of(tags={"type": ["array", "null"]}), of(tags={"type": ["array", "null"], "items": {}})),
        "no_type": ({"properties": {"type": {"properties": {}}}}, of(type=of())),
        "nothing": (None, of()),
        "old_draft": (
            of(n={"type": "int", "required": True, "minimum": 0, "exclusiveMinimum": True}, lost={"$ref": "#/gone"}),
            of(n={"exclusiveMinimum": 0}, lost={}),
        ),
    }
    schemas = {name: given for name, (given, _) in cases.items()}
    async with start(serving(**schemas, huge={"$ref": "#/$defs/d0", "$defs": doubling}, text=TEXT)) as runtime:
        reply = await (await runtime.session()).send("Hi")
    for name, (_, mended) in cases.items():
        assert schema_of(provider.last, f"mcp__x__{name}") == mended
        Draft202012Validator.check_schema(mended)
    assert list(schema_of(provider.last, "mcp__x__choice")["properties"]) == ["id", "q", "url"]
    assert "$defs" in schema_of(provider.last, "mcp__x__huge")
    [notice] = reply.notices
    assert "mcp__x__text is left out: its arguments are of type string" in notice.message


@one_backend
async def test_arguments_in_the_wrong_form_are_read_before_the_server_gets_them(start, use):
    schema = of(ids={"type": "array", "items": NUMBER}, limit=NUMBER, page=NUMBER, note=TEXT)
    async with start(serving(echo=schema)) as runtime:
        sent = await use(await runtime.session(), "mcp__x__echo", ids='["1", 2]', limit="", page=None, note="[1]")
    assert json.loads(sent) == {"ids": [1, 2], "note": "[1]"}


@one_backend
async def test_text_and_structured_content_both_arrive_and_nothing_is_said_twice(start, use):
    cases = [
        (["Found one."], {"id": 7, "name": "a"}, 'Found one.\n{"id":7,"name":"a"}'),
        (['{"name": "a",\n"id": 7}'], {"id": 7, "name": "a"}, '{"name": "a",\n"id": 7}'),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        (["The file."], {"content": "The file."}, "The file."),
        (["The file."], {"content": "The file.", "size": 9}, '{"content":"The file.","size":9}'),
        ([], {"rows": []}, '{"rows":[]}'),
    ]
    async with start(serving(echo=of())) as runtime:
        session = await runtime.session()
        for texts, data, expected in cases:
            result = {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": data}
            assert await use(session, "mcp__x__echo", result=result) == expected


@one_backend
async def test_an_argument_whose_name_claude_refuses_has_another_only_for_the_model(start, provider, use):
    schema = of(**{"$top": NUMBER, "_top": TEXT, "page[size]": NUMBER}) | {"required": ["$top"]}
    async with start(serving(echo=schema)) as runtime:
        session = await runtime.session()
        await session.send("Hi")
        offered = schema_of(provider.last, "mcp__x__echo")
        top, _, size = names = list(offered["properties"])
        sent = await use(session, "mcp__x__echo", **{top: "1", "_top": "a", size: 2})
    assert all(re.fullmatch(r"[\w.-]+", name) for name in names) and offered["required"] == [top]
    assert json.loads(sent) == {"$top": 1, "_top": "a", "page[size]": 2}
