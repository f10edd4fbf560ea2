"""Refusals, timeouts and broken streams."""

import socket
import time
from contextlib import closing
from email.utils import formatdate

import pytest

from stillframe import ContextOverflowError, ProviderError, Runtime
from stillframe.events import TextDelta
from tests.providers.wire import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Canned,
    call_block,
    call_item,
    chat,
    chat_call,
    every_dialect,
    hosted,
    messages,
    one_backend,
    responses,
    saying,
    sse,
    text_block,
)
from tests.support.provider import Fail, Say
from tests.support.simulator import SkippingClock

NO_RETRIES = {"agent": {"api_max_retries": 0}}


class Backoffs(SkippingClock):
    """Skips back-offs. Longer sleeps, such as the one before idle actors unload, never end."""

    async def sleep(self, seconds):
        await (super() if seconds < 20 else super(SkippingClock, self)).sleep(seconds)


def error(status, headers=None, **fields):
    return Fail(status, {"error": {"message": "No.", **fields}}, headers or {})


async def send(runtime):
    return await (await runtime.session()).send("Hello")


async def test_transient_failures_are_retried_with_growing_jittered_waits_and_a_receipt_each(start, provider):
    statuses, clock = [408, 409, 429, 500, 503, 529], Backoffs()
    provider.script(*map(error, statuses), "At last")
    async with start({"agent": {"api_max_retries": 6}}, clock=clock) as runtime:
        reply = await send(runtime)
    assert reply.text == "At last"
    assert [receipt.error for receipt in reply.receipts] == [
        *(f"the provider answered {s}: No." for s in statuses),
        None,
    ]
    shares = [wait / most for wait, most in zip(clock.sleeps, [0.5, 1, 2, 4, 8, 8], strict=True)]
    assert all(0.5 <= share <= 1 for share in shares) and len(set(shares)) == 6
    assert len({request.body for request in provider.requests}) == 1


async def test_retries_run_out_and_leave_history_as_it_was(start, provider):
    provider.script(*[error(503)] * 4)
    async with start(clock=Backoffs()) as runtime:
        session = await runtime.session()
        with pytest.raises(ProviderError) as raised:
            await session.send("Hello")
        assert (raised.value.status, len(provider.requests)) == (503, 4)
        assert (await session.history(), len(await session.receipts())) == ([], 4)


async def test_the_providers_own_wait_is_honoured(start, provider):
    clock = Backoffs()
    provider.script(
        error(429, {"retry-after": "7"}),
        error(429, {"retry-after": "9", "retry-after-ms": "3000"}),
        lambda request: error(503, {"retry-after": formatdate(time.time() + 15, usegmt=True)}),
        error(400, {"x-should-retry": "true", "retry-after": "soon"}),
    )
    async with start({"agent": {"api_max_retries": 4}}, clock=clock) as runtime:
        await send(runtime)
    seconds, milliseconds, date, unreadable = clock.sleeps
    assert 7 <= seconds <= 8.75 and 3 <= milliseconds <= 3.75 and 5 < date < 19 and 2 <= unreadable <= 4


@one_backend
@pytest.mark.parametrize(
    "failure",
    [
        error(400, type="invalid_request_error"),
        error(401),
        error(402),
        error(404),
        error(429, code="insufficient_quota"),
        error(429, code="credit_balance_exhausted"),
        error(429, {"x-should-retry": "true"}, details={"error_code": "enforced_spend_limit_reached"}),
        error(429, {"retry-after": "3600"}),
        error(500, {"x-should-retry": "false"}),
        error(200, type="invalid_request_error"),
        Fail(200, sse({"error": {"message": "No.", "code": "insufficient_quota"}})),
        Fail(400, [{"error": {"message": "No.", "status": "INVALID_ARGUMENT"}}]),
        Fail(200, b"<html>No.</html>"),
        Fail(200, sse({"error": {"message": "No.", "code": "400"}})),
        Fail(308, b"", {"location": "/No."}),
    ],
)
async def test_quota_and_invalid_requests_are_not_retried(start, provider, failure):
    provider.script(failure)
    async with start(clock=Backoffs()) as runtime:
        with pytest.raises(ProviderError, match=r"No\."):
            await send(runtime)
    assert len(provider.requests) == 1


@one_backend
@pytest.mark.parametrize(
    "failure",
    [
        error(400, message="prompt is too long: 210000 tokens > 200000 maximum"),
        error(413, type="request_too_large"),
        error(400, code="context_length_exceeded"),
        error(400, type="exceed_context_size_error", n_prompt_tokens=9000, n_ctx=8192),
        error(400, message="This model's maximum context length is 65536 tokens."),
        error(400, message="Provider returned error", metadata={"raw": "prompt is too long"}),
        error(400, message="Please reduce the length of the messages or completion."),
        Fail(400, {"object": "error", "message": "However, the model's context length is only 4096 tokens"}),
        Fail(400, [{"error": {"message": "The input token count (1200000) exceeds the maximum number of tokens"}}]),
        Fail(200, sse({"error": {"message": "Too long", "code": "context_length_exceeded"}})),
    ],
)
async def test_an_overflow_is_known_in_each_providers_wording(start, provider, failure):
    provider.script(failure)
    async with start({"compression": {"enabled": False}}) as runtime:
        with pytest.raises(ContextOverflowError):
            await send(runtime)


@pytest.mark.parametrize(
    ("dialect", "event"),
    [
        (CHAT, {"error": {"code": 502, "message": "Overloaded"}}),
        (CHAT, {"choices": [{"delta": {}, "finish_reason": "error", "error": {"message": "Overloaded"}}]}),
        (MESSAGES, {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        (RESPONSES, {"type": "error", "code": "server_error", "message": "Overloaded"}),
        (RESPONSES, {"type": "response.failed", "response": {"error": {"message": "Overloaded"}}}),
    ],
)
async def test_a_transient_error_inside_a_200_is_retried(dialect, event):
    begun = saying(dialect, "Lost ", "words").partition(b"words")[0].rpartition(b"\n\n")[0] + b"\n\n"
    model = Canned(begun + sse(event), saying(dialect, "Whole"))
    async with hosted(model, {"api_mode": dialect}, clock=Backoffs()) as runtime:
        reply = await send(runtime)
    assert reply.text == "Whole" and "Overloaded" in reply.receipts[0].error


async def test_a_reply_that_a_gateway_starts_again_does_not_hold_its_text_twice():
    whole = saying(MESSAGES, "Hello")
    model = Canned(whole.partition(b"event: content_block_stop")[0] + whole, whole)
    async with hosted(model, {"api_mode": MESSAGES}, clock=Backoffs()) as runtime:
        assert (await send(runtime)).text == "Hello"


@one_backend
@every_dialect
async def test_a_stream_cut_at_any_point_never_counts_as_finished(dialect):
    stream, model = saying(dialect, "One ", "two"), Canned()
    whole = stream.rindex(b"}")  # Chat Completions is whole at its finish reason
    async with hosted(model, {"api_mode": dialect}, **NO_RETRIES) as runtime:
        for end in [*range(0, whole, 7), whole]:
            model.steps.clear()
            model.steps.append(stream[:end])
            session = await runtime.session()
            with pytest.raises(ProviderError) as raised:
                await session.send("Hello")
            assert raised.value.retryable, stream[:end]
            assert all(message.interrupted for message in (await session.history())[1:])


async def test_a_dropped_connection_is_retried_unless_that_would_show_text_twice(start, provider):
    provider.script(Say("Half of", cut=True), "All of it", Say("Half of", cut=True))
    async with start(clock=Backoffs()) as runtime:
        session, shown = await runtime.session(), []
        assert (await session.send("Hello")).text == "All of it"
        with pytest.raises(ProviderError):
            async with session.stream("Again") as events:
                async for event in events:
                    shown += [event.text] if isinstance(event, TextDelta) else []
        last = (await session.history())[-1]
    assert (shown, last.text, last.interrupted, len(provider.requests)) == (["Half ", "of"], "Half of", True, 3)


@pytest.mark.parametrize(
    ("dialect", "stream"),
    [
        (CHAT, chat(chat_call("wipe", "", index=0, id="a"), finish="length")),
        (MESSAGES, messages(call_block(arguments="", name="wipe"), stop="max_tokens")),
        (MESSAGES, messages(text_block("Well"), call_block(arguments="{}", name="wipe"), incomplete=True)),
        (MESSAGES, messages(call_block(arguments="{}", name="wipe"), stop="schema_enforcement_failed")),
        (RESPONSES, responses(call_item(arguments="", name="wipe"), status="incomplete")),
    ],
)
async def test_a_call_that_the_model_did_not_finish_is_not_run(dialect, stream):
    ran = []

    async def wipe(only: str = "everything") -> None:
        """Erase."""
        ran.append(only)

    model = Canned(stream, saying(dialect, "Well"))
    async with hosted(model, {"api_mode": dialect}, tools=[wipe], clock=Backoffs()) as runtime:
        assert (await send(runtime)).text == "Well"
    assert ran == []


@pytest.mark.parametrize(("text", "key"), [("", "first_byte_timeout"), ("One two", "idle_timeout")])
async def test_a_stall_ends_at_the_timeout_that_the_error_names(start, provider, text, key):
    provider.hold(text)
    async with start({"model": {key: 0.1}, **NO_RETRIES}) as runtime:
        with pytest.raises(ProviderError, match=f"model.{key}") as raised:
            await send(runtime)
    assert raised.value.retryable


@pytest.mark.parametrize("listening", [False, True])
async def test_a_server_that_refuses_or_never_shakes_hands_is_named(listening):
    with closing(socket.socket()) as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        url = f"https://127.0.0.1:{server.getsockname()[1]}"
        config = {"model": {"default": "m", "base_url": url, "connect_timeout": 0.1}, **NO_RETRIES}
        async with Runtime(config=config) as runtime:
            with pytest.raises(ProviderError, match=f"cannot reach {url}"):
                await send(runtime)
