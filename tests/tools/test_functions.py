import contextvars
import datetime
import json
import sqlite3
import sys
import threading
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import anyio
import pytest
from msgspec import Meta
from pydantic import BaseModel, PositiveInt

from stillframe import ToolContext, ToolError, UsageError
from stillframe.events import ToolFinished
from tests.support.provider import Say, calls, until


@dataclass
class Order:
    id: str
    due: datetime.date


class Address(BaseModel):
    city: str


class Customer(BaseModel):
    address: Address


def results(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


def echo(value: object = None):
    return value


async def test_the_schema_comes_from_the_signature_and_the_docstring(start, provider):
    def find(ctx: ToolContext[int], id: str, kind: Literal["a", "b"] = "a", note: str | None = None):
        """Find an order.

        Args:
            id: Its number.
        """

    async with start(tools=[find]) as runtime:
        await (await runtime.session()).send("Hi")
    assert provider.last.json["tools"][0]["function"] == {
        "name": "find",
        "description": "Find an order.",
        "parameters": {
            "type": "object",
            "properties": {
                "id": {"type": "string", "description": "Its number."},
                "kind": {"type": "string", "enum": ["a", "b"], "default": "a"},
                "note": {"type": "string"},
            },
            "required": ["id"],
            "additionalProperties": False,
        },
    }


async def test_arguments_arrive_as_their_types_and_results_leave_as_canonical_json(start, provider, use):
    def ship(order: Order, to: Customer, label: Path, count: int, note: str | None = None):
        return {"z": to, "order": order, "label": label.name, "count": count + 1, "day": order.due.day, "note": note}

    async with start(tools=[ship]) as runtime:
        given = {"order": {"id": "A", "due": "2030-01-02"}, "to": {"address": {"city": "京都"}}, "label": "a/b.pdf"}
        result = await use(await runtime.session(), "ship", **given, count="2", note=None)
    assert result == (
        '{"count":3,"day":2,"label":"b.pdf","note":null,'
        '"order":{"due":"2030-01-02","id":"A"},"z":{"address":{"city":"京都"}}}'
    )


async def test_wrong_arguments_are_named_and_the_function_is_not_run(start, use):
    ran = []

    def pay(amount: Annotated[int, Meta(gt=0)], to: Customer | None = None):
        ran.append(amount)

    async with start(tools=[pay]) as runtime:
        session = await runtime.session()
        for given, named in [({}, "amount"), ({"amount": 0}, "amount"), ({"amount": 1, "tip": 2}, "tip")]:
            assert named in await use(session, "pay", **given)
        assert "address" in await use(session, "pay", amount=1, to={})
    assert ran == []


async def test_methods_partials_and_sync_functions_get_the_context_which_is_never_sent(start, provider, project):
    request_id = contextvars.ContextVar("request_id", default="none")

    class Shop:
        async def who(self, ctx: ToolContext[str]):
            return [ctx.deps == "hidden", ctx.session_id, ctx.profile, ctx.cwd == project]

    def scale(ctx: ToolContext, n: int, factor: int):
        return [n * factor, threading.current_thread() is threading.main_thread(), request_id.get()]

    request_id.set("host")
    provider.script(calls(("who", ""), ("scale", {"n": 2})))
    async with start(tools=[Shop().who, partial(scale, factor=3)]) as runtime:
        await (await runtime.session("s", profile="ann", cwd=project)).send("Go", deps="hidden")
    assert list(map(json.loads, results(provider.last))) == [[True, "s", "ann", True], [6, False, "host"]]
    assert b"hidden" not in provider.last.body and b"factor" not in provider.last.body


@pytest.mark.parametrize("hint", [ToolContext | None, Annotated[ToolContext[int], ""], "ToolContext[NotImported]"])
async def test_the_model_cannot_supply_the_context_however_its_type_is_written(start, use, hint):
    def who(ctx: hint = None) -> "NotImported":  # noqa: F821
        return ctx.profile

    async with start(tools=[who]) as runtime:
        session = await runtime.session(profile="ann")
        assert await use(session, "who") == "ann"
        assert "unknown field" in await use(session, "who", ctx={"deps": 1, "session_id": "s", "profile": "bob"})


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        ("Args:\n    n: How\n        many.\n\n", "Never on Sundays.\n\nReturns:\n    Cents."),
        ("Parameters\n----------\nn : int\n    How many.\n\n", "Returns\n-------\nint\n    Cents."),
        (":param n: How many.\n:type n: int\n", ":returns: Cents."),
    ],
)
async def test_a_description_loses_only_its_parameters(start, provider, parameters, rest):
    def price(n: int): ...

    price.__doc__ = f"Quote.\n\n{parameters}{rest}"
    async with start({"memory": {"memory_enabled": False}}, tools=[price]) as runtime:
        await (await runtime.session()).send("Hi")
    described = provider.last.json["tools"][0]["function"]
    assert described["description"] == f"Quote.\n\n{rest}"
    assert described["parameters"]["properties"]["n"]["description"].split() == ["How", "many."]


async def test_any_default_will_do_and_a_result_shows_what_its_containers_hold(start, use):
    def rows(tags: list[str] = ["a"], folder: Path = Path("b"), limit: int = None):  # noqa: B006, RUF013
        with closing(sqlite3.connect(":memory:")) as database:
            database.row_factory = sqlite3.Row
            return [tags, folder, {1: limit}.values(), database.execute("select 1 as n").fetchall()]

    def counts(lazily: bool):
        return iter([1]) if lazily else {None: 1, "a": 2}

    async with start(tools=[rows, counts]) as runtime:
        session = await runtime.session()
        assert await use(session, "rows", limit=None) == '[["a"],"b",[null],[{"n":1}]]'
        assert "None: 1" in await use(session, "counts", lazily=False)
        assert "failed" in await use(session, "counts", lazily=True)


async def test_a_function_that_cannot_be_a_tool_is_refused_by_name(start):
    def spread(*names: str): ...
    def opaque(lock: threading.Event): ...
    def unknown(x: "Missing"): ...  # noqa: F821
    def memory(): ...
    def mixed(amount: Annotated[PositiveInt, Meta(lt=9)]): ...
    def lazy():
        yield

    causes = {spread: "names", opaque: "Event", unknown: "Missing", memory: "built-in", mixed: "msgspec.Meta"}
    for tool, named in {**causes, lazy: "generator"}.items():
        with pytest.raises(UsageError, match=f"{tool.__name__}.*{named}"):
            async with start(tools=[tool]):
                pass
    for tool in (lambda: 0, "lookup"):
        with pytest.raises(UsageError, match="must be a function named"):
            async with start(tools=[tool]):
                pass


async def test_only_the_text_of_a_tool_error_reaches_the_model(start, provider, caplog):
    def fail(how: str):
        if how == "exit":
            sys.exit(1)
        raise (ToolError if how == "politely" else OSError)(f"secret of {how}")

    provider.script(calls(*(("fail", {"how": how}) for how in ("politely", "rudely", "exit"))))
    async with start(tools=[fail]) as runtime:
        reply = await (await runtime.session()).send("Go")
    assert results(provider.last) == ["secret of politely", *["The tool failed with an internal error."] * 2]
    assert "secret of rudely" in caplog.text
    assert {notice.message.split()[-1] for notice in reply.notices} == {"OSError", "SystemExit"}


async def test_calls_run_at_once_and_their_results_keep_their_order(start, provider):
    turns = [anyio.Event() for _ in range(4)]
    turns[3].set()

    async def relay(n: int):
        await turns[n + 1].wait()
        turns[n].set()
        return n

    provider.script(calls(*(("relay", {"n": n}) for n in range(3))))
    async with start(tools=[relay]) as runtime:
        await (await runtime.session()).send("Go")
    assert results(provider.last) == ["0", "1", "2"]


async def test_a_call_that_takes_too_long_gets_an_error_result(start, use):
    async def stall():
        await anyio.sleep_forever()

    async with start({"agent": {"tool_timeout": 0.05}}, tools=[stall]) as runtime:
        assert "timed out after 0.05 s" in await use(await runtime.session(), "stall")


async def test_a_model_that_never_stops_calling_is_stopped(start, provider):
    provider.script(*[calls(("echo", {}))] * 3)
    async with start({"agent": {"max_turns": 3}}, tools=[echo]) as runtime:
        session = await runtime.session()
        assert (await session.send("Go")).stop_reason == "max_iterations"
        assert len(provider.requests) == 3
        assert (await session.send("Well?")).text == "ok"


async def test_a_tool_that_awaits_its_own_session_gets_an_error_not_a_deadlock(start, use):
    async def recurse():
        with pytest.raises(UsageError, match="its own session"):
            await session.send("Again")
        return "refused"

    async with start(tools=[recurse]) as runtime:
        session = await runtime.session()
        assert await use(session, "recurse") == "refused"


async def test_arguments_are_replayed_exactly_as_the_model_wrote_them(start, provider):
    raw = '{"value" : {"z": 1.0, "a": "\\u00e9\\/\\n", "big": 1e3}}'
    provider.script(calls(("echo", raw)))
    for _ in range(2):
        async with start(tools=[echo]) as runtime:
            await (await runtime.session("s")).send("Go")
    _, answered, resumed = provider.requests
    assert resumed.extends(answered)
    assert resumed.messages[1]["tool_calls"][0]["function"]["arguments"] == raw


async def test_a_cancel_marks_the_open_call_as_interrupted_and_keeps_the_finished_one(start, provider):
    async def stall():
        await anyio.sleep_forever()

    provider.script(calls(("stall", {}), ("echo", {"value": "done"})))
    async with start(tools=[stall, echo]) as runtime:
        session = await runtime.session()
        async with session.stream("Go") as events:
            async for event in events:
                if isinstance(event, ToolFinished):
                    await session.cancel()
        assert event.reply.interrupted
        assert (await session.send("Again")).text == "ok"
    interrupted, finished = results(provider.last)
    assert "interrupted" in interrupted and finished == "done"


async def test_broken_json_an_unknown_tool_and_a_repeated_id_are_answered_and_leave_history_valid(start, provider):
    """The provider fixture checks every request as a strict provider would."""
    wrong = [("echo", '{"value": '), ("echo", "[1]"), ("echo", "[" * 100_000), ("nope", "{}"), ("", "{}")]
    provider.script(Say("", [("same", *call) for call in wrong]), Say("", [("same", "echo", '{"value": "fine"}')]))
    async with start(tools=[echo]) as runtime:
        assert (await (await runtime.session()).send("Go")).text == "ok"
    told = results(provider.last)
    assert all(text.startswith("Invalid arguments") for text in told[:3])
    assert "no tool named 'nope'. The tools are: echo" in told[3] and "no tool named" in told[4]
    assert told[5] == "fine"


@pytest.mark.parametrize(("window", "most"), [(128_000, 100_000), (8000, 8000)])
async def test_a_huge_result_is_cut_before_it_enters_history(start, provider, window, most):
    def dump():
        return "first" + "x" * 5_000_000 + "last"

    provider.script(calls(("dump", {})))
    async with start({"model": {"context_length": window}}, tools=[dump]) as runtime:
        session = await runtime.session()
        reply = await session.send("Go")
        [kept] = [message.text for message in await session.history() if message.role == "tool"]
    assert results(provider.last) == [kept] and len(kept) <= most
    assert kept.startswith("first") and kept.endswith("last") and "were cut here" in kept
    assert [notice.source for notice in reply.notices] == ["tool:dump"]


async def test_fifty_slow_sync_tools_hold_up_no_other_session_commit_or_name_lookup(start, provider):
    running, release = [], threading.Event()

    def slow():
        running.append(1)
        release.wait(60)

    provider.script(calls(*[("slow", {})] * 50))
    async with start(tools=[slow, echo]) as runtime, anyio.create_task_group() as tasks:
        tasks.start_soon((await runtime.session()).send, "Go")
        try:
            await until(lambda: len(running) == 50)
            provider.script(calls(("echo", {"value": "served"})))
            with anyio.fail_after(20):
                await (await runtime.session("other")).send("Hi")
                await runtime.memory().add("user", "Likes tea")
                assert await anyio.getaddrinfo("localhost", None)
            assert results(provider.last) == ["served"]
        finally:
            release.set()
