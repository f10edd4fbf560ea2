"""Starting a session from a conversation that was held elsewhere: `Runtime.session(history=...)`."""

import re
from itertools import pairwise

import pytest

from stillframe import Message, SessionNotFoundError, ToolCall, UsageError
from tests.core.test_output import BILLING, Ticket, later
from tests.providers.test_attachments import BILL, ROWS, SETTINGS, assert_each_extends_the_last, each_provider
from tests.providers.wire import PICTURE, Simulated, hosted, one_backend, weather
from tests.support.provider import calls

OSLO, ROME = ToolCall("a.1", "weather", '{"city": "Oslo"}'), ToolCall("a.2", "weather", "{broken")
HELLO, ASKS = Message("user", "Hello"), Message("assistant", "", tool_calls=(OSLO,))
COLD = Message("tool", "Cold", tool_call_id=OSLO.id)
TALK = [
    Message("assistant", "How can I help?"),
    Message("user", "Compare these.", images=(PICTURE,), files=(BILL, ROWS)),
    Message("assistant", "Looking.", tool_calls=(OSLO, ROME)),
    Message("tool", "Cold", images=(PICTURE,), tool_call_id=OSLO.id),
    Message("tool", "Bad JSON", tool_call_id=ROME.id, is_error=True),
    Message("assistant", "Oslo is", interrupted=True),
    Message("assistant", "Oslo is cold."),
    Message("user", "Thanks."),
    Message("user", "Are you there?"),
]


@each_provider
async def test_an_import_comes_back_as_it_was_given_and_is_a_cached_prefix_after_a_restart(home, dialect):
    model = Simulated()
    for _ in range(2):
        async with hosted(model, SETTINGS[dialect], home=home, tools=[weather]) as runtime:
            session = await runtime.session("s", instructions="Be exact. " * 600, history=TALK)
            assert await session.history(limit=len(TALK)) == TALK
            assert await session.history(offset=6, limit=1) == TALK[6:7]
            reply = await session.send("And now?")
            assert [info.title for info in await runtime.sessions()] == ["Compare these."]
    assert_each_extends_the_last(model, dialect)
    assert reply.receipts[0].cache == "hit" and b"Oslo is cold." in model.requests[0].body


async def test_a_history_with_corrections_and_a_late_outcome_round_trips_and_goes_on(start, provider):
    provider.script("Billing.", BILLING, calls(("weather", {"city": "Oslo"})))
    async with start(tools=[weather], hooks=[later]) as runtime:
        session = await runtime.session()
        await session.send("Classify", output=Ticket)
        paused = await session.send("Weather?")
        await session.send("Any news?")
        await session.resolve(paused.pending[0].call_id, allow=True)
        copy = await runtime.session(history=(said := await session.history()))
        assert await copy.history() == said and await copy.pending() == []
        await copy.send("Thanks")
        assert all(a["role"] != b["role"] for a, b in pairwise(provider.last.messages))
        await copy.rewind(2)
        assert await copy.history() == said[: said.index(Message("user", "Any news?"))]


@one_backend
async def test_a_repeated_call_id_is_renamed_and_results_take_the_order_of_their_calls(start):
    both, warm = Message("assistant", "", tool_calls=(OSLO, ROME)), Message("tool", "Warm", tool_call_id=ROME.id)
    async with start() as runtime:
        *_, asked, first, second = await (
            await runtime.session(history=[HELLO, ASKS, COLD, both, warm, COLD])
        ).history()
    assert (first.text, second) == ("Cold", warm) and asked.tool_calls[0].id == first.tool_call_id != OSLO.id


@one_backend
async def test_a_history_longer_than_the_window_is_summarised_at_the_first_turn(start, provider):
    said = [Message(role, f"{number} " + "word " * 100) for number in range(100) for role in ("user", "assistant")]
    async with start({"model": {"context_length": 8000}}) as runtime:
        session = await runtime.session(history=said)
        assert (await session.send("Go on")).text == "ok"
        assert len(provider.last.messages) < 50 and await session.history(limit=200) == said


@one_backend
async def test_an_invalid_history_is_refused_with_the_messages_number_and_makes_no_session(start):
    wrong = {
        "history must be a list": "Hello",
        "history[1]: it must be a Message, not dict": [HELLO, {"role": "user"}],
        "history[0]: its role is 'system'": [Message("system", "Be kind")],
        "history[0]: the message is empty": [Message("user", " ")],
        "history[1]: its text must be a string": [HELLO, Message("assistant", None)],
        "history[0]: a message of the user cannot have tool_calls": [Message("user", "Hi", tool_calls=(OSLO,))],
        "history[1]: tool_calls must be ToolCall": [HELLO, Message("assistant", "", tool_calls=({},))],
        "history[1]: two of its calls": [HELLO, Message("assistant", "", tool_calls=(OSLO, OSLO))],
        "history[1]: the call 'a.1' has no result": [HELLO, ASKS],
        "history[2]: the result of the call 'a.1' must come": [HELLO, ASKS, HELLO],
        "history[2]: tool_call_id must be": [HELLO, ASKS, Message("tool", "Cold")],
        "history[3]: no call 'a.1'": [HELLO, ASKS, COLD, COLD],
    }
    async with start() as runtime:
        for cause, history in wrong.items():
            with pytest.raises(UsageError, match=re.escape(cause)):
                await runtime.session("s", history=history)
        with pytest.raises(SessionNotFoundError):
            await runtime.session("s", create=False)


async def test_an_import_into_a_session_that_began_otherwise_is_refused(start):
    async with start() as runtime:
        session = await runtime.session("s", history=[HELLO])
        with pytest.raises(UsageError, match="does not begin with this history"):
            await runtime.session("s", history=[HELLO, ASKS, COLD])
        assert await session.history() == [HELLO]
