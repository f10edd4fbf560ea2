"""What the model is shown of a function's arguments, and how its JSON is read."""

import enum
import shutil
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, PositiveInt, create_model
from pydantic.dataclasses import dataclass as pydantic_dataclass

from stillframe import Runtime, hooks
from stillframe.testing import ScriptedModel
from tests.providers.wire import one_backend
from tests.support.provider import calls


def schema_of(request, name):
    return next(tool["function"]["parameters"] for tool in request.json["tools"] if tool["function"]["name"] == name)


async def test_properties_are_sent_in_their_declared_order_and_a_new_order_is_no_drift(start, provider):
    def after(amount: int = 0, zone: str = ""): ...

    def before(zone: str = "", amount: int = 0): ...

    after.__name__ = "before"
    async with start(tools=[before]) as runtime:
        await (await runtime.session("s")).send("Hi")
    first = provider.last
    assert list(schema_of(first, "before")["properties"]) == ["zone", "amount"]
    assert list(schema_of(first, "memory")["properties"]) == ["action", "target", "content", "old_text"]
    async with start(tools=[after]) as runtime:
        assert (await (await runtime.session("s")).send("Hi")).stale == []
    assert provider.last.extends(first)


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Card:
    number: str = ""


@dataclass
class Bank:
    iban: str


@dataclass
class Payment:
    by: Card | Bank
    tags: list[str] = field(default_factory=list)


@dataclass
class Node:
    children: list["Node"]


@dataclass
class Line:
    count: PositiveInt


@pydantic_dataclass
class Box:
    size: int = Field(gt=0, alias="Size")


class Basket(TypedDict):
    by: Card | Bank
    count: NotRequired[PositiveInt]


class Order(BaseModel):
    order_id: str = Field(alias="orderId")


Person = create_model("Person", address=create_model("Address", city=str))
Server = create_model("Server", address=create_model("Address", host=str))
Folder = create_model("Node", name=str, parent=("Node | None", None))


def offered(schema, arguments):
    """Whether an outside validator finds that the schema is well formed and allows these arguments."""
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema).is_valid(arguments)


@one_backend
@pytest.mark.parametrize(
    ("hint", "given", "read", "wrong"),
    [
        (Colour, "red", Colour.RED, "blue"),
        (Card | Bank, {"iban": "x"}, Bank("x"), 1),
        (list[Card | Bank | int] | None, [{"number": "1"}, 2], [Card("1"), 2], [[]]),
        (Payment, {"by": {"iban": "x"}}, Payment(Bank("x")), {"by": 1}),
        (Order | Person, {"orderId": "A"}, Order(orderId="A"), {"order_id": "A"}),
        (Annotated[int, Field(gt=0)], 1, 1, 0),
        (list[PositiveInt], [1], [1], [0]),
        (list[Line] | None, [{"count": 1}], [Line(1)], [{"count": 0}]),
        (Box, {"Size": 1}, Box(Size=1), {"Size": 0}),
        (Basket, {"by": {"iban": "x"}}, {"by": Bank("x")}, {"by": {"iban": "x"}, "count": 0}),
        (
            tuple[Person, Server],
            [{"address": {"city": "a"}}, {"address": {"host": "b"}}],
            (Person(address={"city": "a"}), Server(address={"host": "b"})),
            [{"address": {"host": "b"}}] * 2,
        ),
    ],
)
async def test_a_type_is_written_out_in_place_and_read_as_its_schema_says(
    start, provider, use, hint, given, read, wrong
):
    seen = []

    def take(value: hint):
        seen.append(value)

    async with start(tools=[take]) as runtime:
        session = await runtime.session()
        await use(session, "take", value=given)
        assert "`$.value" in await use(session, "take", value=wrong)
    schema = schema_of(provider.last, "take")
    assert seen == [read] and offered(schema, {"value": given}) and not offered(schema, {"value": wrong})
    assert b"$ref" not in provider.last.body and b"$defs" not in provider.last.body


@one_backend
async def test_recursive_types_with_one_name_keep_a_definition_each(start, provider, use):
    def take(node: Node | Card, folder: Folder):
        return [len(node.children), folder.parent.name]

    given = {"node": {"children": [{"children": []}]}, "folder": {"name": "a", "parent": {"name": "b"}}}
    async with start(tools=[take]) as runtime:
        assert await use(await runtime.session(), "take", **given) == '[1,"b"]'
    schema = schema_of(provider.last, "take")
    assert len(schema["$defs"]) == 2 and offered(schema, given)
    assert not offered(schema, given | {"folder": {"name": "a", "parent": {"children": []}}})


@one_backend
async def test_descriptions_defaults_and_aliases_come_from_annotations(start, provider, use):
    def find(
        count: Annotated[int, "How many"],
        shop_id: Annotated[str, Field(alias="shopId")],
        limit: int = Field(5, le=9, description="At most"),
        note: Annotated[str, "Why"] | None = None,
    ):
        return [Order(orderId=shop_id), limit]

    async with start(tools=[find]) as runtime:
        assert await use(await runtime.session(), "find", count=1, shopId="A") == '[{"orderId":"A"},5]'
    assert schema_of(provider.last, "find")["properties"] == {
        "count": {"type": "integer", "description": "How many"},
        "shopId": {"type": "string"},
        "limit": {"type": "integer", "default": 5, "maximum": 9, "description": "At most"},
        "note": {"type": "string", "description": "Why"},
    }


@one_backend
async def test_a_value_in_the_wrong_form_is_read_only_where_its_meaning_is_plain(start, provider, use):
    def take(ids: list[int] = (), pay: Payment | None = None, size: int = 7, day: date | None = None, text: str = "x"):
        return [ids, pay, size, day, text]

    async with start(tools=[take]) as runtime:
        session = await runtime.session()
        given = {"ids": "[1, 2]", "pay": '{"by": {"iban": "x"}, "tags": "[\\"a\\"]"}', "text": "[3]"}
        assert await use(session, "take", **given) == '[[1,2],{"by":{"iban":"x"},"tags":["a"]},7,null,"[3]"]'
        for blank in ("", "None", None):
            read = await use(session, "take", **dict.fromkeys(("ids", "pay", "size", "day"), blank), text="")
            assert read == '[[],null,7,null,""]'
        provider.script(calls(("take", "null")))
        await session.send("Go")
        assert provider.last.messages[-1]["content"] == '[[],null,7,null,"x"]'
        for wrong in ({"ids": "1, 2"}, {"ids": "1"}, {"ids": [""]}, {"size": "many"}, {"unknown": ""}):
            assert (await use(session, "take", **wrong)).startswith("Invalid arguments")


async def test_a_session_of_the_first_release_is_stale_only_if_a_tool_has_changed(home):
    """The sample holds what that release stored for `tool`, whose schema is now written quite differently."""

    def tool(count: Annotated[int, "How many"], colour: Colour, person: Person, server: Server, tags: list): ...
    def changed(count: Annotated[str, "How many"], colour: Colour, person: Person, server: Server, tags: list): ...

    changed.__name__ = "tool"
    shutil.copy(Path(__file__).with_name("first_release.db"), home / "stillframe.db")
    model = ScriptedModel("ok", "ok")
    async with Runtime(home, model=model, tools=[changed]) as runtime:
        assert [drift.source for drift in await (await runtime.session("s", create=False)).drift()] == ["tools"]
    async with Runtime(home, model=model, tools=[tool]) as runtime:
        session = await runtime.session("s", create=False)
        assert (await session.send("Hi")).stale == []
        await session.refresh()
        assert (await session.send("Hi")).stale == []
    assert [(b"$defs" in r.body, b"How many" in r.body) for r in model.requests] == [(True, False), (False, True)]


async def test_tools_and_hooks_see_the_context_variables_of_the_runtimes_start_and_not_the_callers(start, use):
    variable = ContextVar("variable")

    def plain():
        return variable.get()

    async def awaited():
        return variable.get()

    async def note(_):
        seen.add(variable.get())

    seen, points = set(), (hooks.pre_llm_call, hooks.approve_tool, hooks.after_request)
    variable.set("at the start")
    async with start(tools=[plain, awaited], hooks=[point(note) for point in points]) as runtime:
        variable.set("the caller's")
        session = await runtime.session()
        assert [await use(session, name) for name in ("plain", "awaited")] == ["at the start"] * 2
    assert seen == {"at the start"}
