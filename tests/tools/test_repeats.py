"""A model that keeps making a call which fails."""

from itertools import count, pairwise

import pytest

from stillframe import ToolError
from tests.providers.wire import one_backend
from tests.support.provider import calls

_attempts = count()


def pay(to: str = "", amount: int = 0):
    raise ToolError(f"Declined (request {next(_attempts)}).")


def edit(line: int):
    return "Done."


@pytest.mark.parametrize(
    "rounds",
    [
        [calls(("pay", '{"to": "a", "amount": 1}')), calls(("pay", '{"amount":1,"to":"a"}'))],
        [calls(("pay", "{")), calls(("nope", {}))],
        [calls(("edit", {"line": 1}), ("pay", {}))],
    ],
)
async def test_it_is_told_and_then_stopped_and_the_session_goes_on(start, provider, rounds):
    provider.script(*rounds * 20)
    async with start(tools=[pay, edit]) as runtime:
        session = await runtime.session()
        reply = await session.send("Pay")
        told = ["keeps failing" in request.messages[-1]["content"] for request in provider.requests]
        assert len(told) < 10 and told == sorted(told) and told[:3] == [False] * 3 and told[-1]
        assert reply.stop_reason == "max_iterations" and "kept repeating" in reply.notices[-1].message
        assert not any("keeps failing" in message.text for message in await session.history())
        provider.scripts["turn"].clear()
        assert (await session.send("Leave it")).text == "ok"
    assert all(later.extends(earlier) for earlier, later in pairwise(provider.requests))


@one_backend
async def test_a_failing_call_may_be_tried_again_after_each_change_and_a_working_one_at_will(start, provider):
    provider.script(*(step for line in range(7) for step in (calls(("edit", {"line": line})), calls(("pay", {})))))
    provider.script(*[calls(("edit", {"line": 0}))] * 7)
    async with start(tools=[pay, edit]) as runtime:
        assert (await (await runtime.session()).send("Pay")).stop_reason == "finished"
    assert b"keeps failing" not in provider.last.body
