"""No session is ever stuck: whatever a provider refuses, the session goes on, or the error says how it can."""

import json

import pytest

from stillframe import ContextOverflowError, ExternalTool, Image, ProviderError
from stillframe.events import Rebuilt
from stillframe_actors.ports.transport import WireResponse
from tests.providers.wire import (
    CHAT,
    CLAUDE,
    GPT,
    MESSAGES,
    PICTURE,
    RESPONSES,
    Canned,
    Simulated,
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
    weather,
)

POISON = b"forbidden"
RISK = (400, "Content Exists Risk")
FILLER = "word " * 2000
REFUSE = "ANTHROPIC_MAGIC_STRING_TRIGGER_REFUSAL"


class Picky(Simulated):
    """The simulator, behind a server that refuses each request for which `objection` gives a status and an answer."""

    def __init__(self, objection=lambda body: None, **options):
        super().__init__(**options)
        self.objection = objection

    async def answer(self, request):
        if not (found := self.objection(request.body)):
            return await super().answer(request)
        return WireResponse(found[0], {}, self._error(found[1]))

    async def _error(self, message):
        yield message if isinstance(message, bytes) else json.dumps({"error": {"message": message}}).encode()

    @property
    def last(self):
        return self.requests[-1].body


async def look_up(topic: str) -> str:
    """Look something up."""
    return "It is forbidden."


def no_poison(body):
    return POISON in body and RISK


async def turn(session, text, **options):
    """A turn's reply, and the trigger of each rebuild in it."""
    async with session.stream(text, **options) as events:
        seen = [event async for event in events]
    return seen[-1].reply, [event.trigger for event in seen if isinstance(event, Rebuilt)]


async def said(session):
    return " ".join(message.text for message in await session.history())


async def test_a_refused_turn_leaves_the_context_for_good_and_stays_in_history(home):
    model, settings = Simulated(), {"provider": "anthropic", "default": CLAUDE}
    async with hosted(model, settings, home=home) as runtime:
        session = await runtime.session("s")
        await session.send("First")
        reply, triggers = await turn(session, f"Please {REFUSE}")
    assert (reply.stop_reason, triggers) == ("refusal", ["refused"])
    assert "general_harms" in reply.notices[0].message and "history()" in reply.notices[1].message
    async with hosted(model, settings, home=home) as runtime:
        session = await runtime.session("s")
        assert (await session.send("Third")).stop_reason == "finished"
        await session.refresh()
        assert (await session.send("Fourth")).stop_reason == "finished"
        assert b"First" in model.requests[-1].body
        await session.compress()
        assert REFUSE in await said(session)
    assert sum(REFUSE.encode() in request.body for request in model.requests) == 1


@one_backend
async def test_a_refused_turn_costs_no_cache_and_stays_out_after_a_rewind_and_in_a_fork():
    model, settings = Simulated(), {"provider": "anthropic", "default": CLAUDE, "reasoning_effort": "low"}
    async with hosted(model, settings) as runtime:
        session = await runtime.session()
        first = await session.send(FILLER)
        await session.send(REFUSE)
        assert (await session.send("Third")).usage.cache_read_tokens == first.usage.input_tokens
        await session.refresh()
        await session.send("Fourth")
        fork = await session.fork(drop_turns=2)
        await session.rewind(turns=2)
        for each in (session, fork):
            assert (await each.send("Again")).stop_reason == "finished"
            await each.rewind(turns=2)
            assert "Once more" in (await each.send("Once more")).text


@one_backend
async def test_after_two_refusals_in_a_row_the_earlier_cause_is_found():
    class Stricter(Canned):
        strict = False

        async def answer(self, request):
            refuses = self.strict and POISON in request.body
            self.steps[0] = chat(finish="content_filter") if refuses else saying(CHAT, "Fine")
            return await super().answer(request)

    async with hosted(model := Stricter(b""), {}) as runtime:
        session = await runtime.session()
        for text in ("First", "Something forbidden", "Third"):
            await session.send(text)
        model.strict = True
        stops = [(await session.send("Hello")).stop_reason for _ in range(3)]
    assert stops == ["refusal", "refusal", "finished"] and b"First" in model.requests[-1].body


@every_dialect
async def test_a_result_that_is_refused_is_left_out_and_the_turn_goes_on(dialect):
    model = Picky(no_poison)
    async with hosted(model, {"api_mode": dialect}, tools=[look_up]) as runtime:
        session = await runtime.session()
        await session.send("First")
        reply, triggers = await turn(session, 'call look_up {"topic": "x"}')
        assert (reply.stop_reason, triggers) == ("finished", ["refused"]) and "Risk" in reply.notices[0].message
        assert len((await session.send("Next")).receipts) == 1 and b"First" in model.last
        assert [message.text for message in await session.history() if message.role == "tool"] == ["It is forbidden."]


@pytest.mark.parametrize("call", ["send", "compress"])
async def test_only_the_messages_that_a_provider_has_begun_to_refuse_are_left_out(call):
    model = Picky()
    async with hosted(model, {}, compression={"protect_last_n": 0}) as runtime:
        session = await runtime.session()
        for number in range(9):
            await session.send(f"Note {number}. {'x' * 200} {'forbidden' if number in (2, 6) else ''}")
        model.objection = no_poison
        await (session.send("Go on") if call == "send" else session.compress())
        assert [number for number in range(9) if f':"Note {number}'.encode() not in model.last] == [2, 6]
        assert len((await session.send("Next")).receipts) == 1


@one_backend
async def test_a_paused_turns_refused_result_is_left_out_of_the_next_message():
    model = Picky(no_poison)
    async with hosted(model, {}, tools=[look_up, ExternalTool("ask", "Ask.", {"type": "object"})]) as runtime:
        session = await runtime.session()
        assert (await session.send('call look_up {"topic": "x"}\ncall ask {}')).stop_reason == "paused"
        assert (await turn(session, "Meanwhile"))[1] == ["refused"]
        assert len((await session.send("Next")).receipts) == 1 and b"Meanwhile" in model.last
        assert "It is forbidden." in await said(session)


async def test_a_new_message_that_is_refused_costs_the_session_nothing():
    model = Picky(no_poison)
    async with hosted(model, {}) as runtime:
        session = await runtime.session()
        await session.send("First")
        with pytest.raises(ProviderError, match="Risk"):
            await session.send("Something forbidden")
        receipt = (await session.send("Next")).receipts[0]
    assert (len(model.requests), receipt.generation, receipt.cache) == (4, 0, "hit")


@one_backend
@pytest.mark.parametrize(
    ("most", "refusal", "kept"),
    [
        (0, (400, "unknown variant `image_url`, expected `text`"), 0),
        (0, (404, "No endpoints found that support image input"), 0),
        (0, (500, "image input is not supported - hint: you may need to provide the mmproj"), 0),
        (3, (400, "At least one of the dimensions exceeds the max allowed size"), 2),
    ],
)
async def test_images_that_are_now_refused_leave_the_context_and_their_text_stays(most, refusal, kept):
    model = Picky()
    async with hosted(model, {}, agent={"api_max_retries": 0}) as runtime:
        session = await runtime.session()
        for number in range(4):
            await session.send(f"Photo {number}", images=[PICTURE])
        model.objection = lambda body: body.count(b";base64,") > most and refusal
        assert (await turn(session, "Go on"))[1] == ["refused"]
        assert sum(len(message.images) for message in await session.history()) == 4
    assert model.last.count(b";base64,") == kept and b"Photo 0" in model.last


@one_backend
async def test_claudes_twenty_first_large_image_makes_the_earlier_half_leave():
    large = Image(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + (4000).to_bytes(4) * 2, "image/png")
    async with hosted(model := Simulated(), {"provider": "anthropic", "default": CLAUDE}) as runtime:
        session = await runtime.session()
        triggers = [(await turn(session, "Look", images=[large] * 5))[1] for _ in range(5)]
    assert triggers == [[], [], [], [], ["refused"]] and model.requests[-1].body.count(b'"image"') == 15


@one_backend
async def test_a_window_that_is_smaller_than_configured_is_found_by_the_reply_that_fills_it():
    model = Simulated(context_window=6000, output_tokens=600)
    async with hosted(model, {"api_mode": MESSAGES}, memory={"memory_enabled": False}) as runtime:
        session = await runtime.session()
        await session.send(FILLER)
        reply = await session.send(FILLER + "word " * 100)
    cut, whole = reply.receipts
    assert (reply.stop_reason, whole.generation) == ("finished", 1) and "filled up" in cut.error


async def test_reasoning_that_the_provider_can_no_longer_read_is_left_out():
    model = Picky()
    async with hosted(model, {"provider": "openai", "default": GPT}) as runtime:
        session = await runtime.session()
        await session.send("First")
        model.objection = lambda body: b"encrypted_content" in body and (400, "The encrypted content is not valid.")
        assert (await turn(session, "Go on"))[1] == ["refused"]
    assert b"You said" in model.last


async def test_a_refusal_that_explains_nothing_is_searched_when_it_comes_again(home):
    model = Picky()
    for text, error in [("Something forbidden", None), ("Second", "send it again"), ("Second", None)]:
        async with hosted(model, {}, home=home) as runtime:
            session = await runtime.session("s")
            try:
                await session.send(text)
                assert not error
            except ProviderError as raised:
                assert error and error in str(raised)
        model.objection = lambda body: POISON in body and (400, "No.")


@one_backend
@pytest.mark.parametrize(
    "refusal",
    [
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
        (400, "Your request exceeded model token limit: 8192"),
        (413, "<html>Request Entity Too Large</html>"),
        (400, "E1261"),
        (500, "Context size has been exceeded."),
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 8192, Requested 9000."),
    ],
    ids=["longer than", "token limit", "proxy", "in unknown words", "as a 500", "as a rate limit"],
)
async def test_a_request_that_has_grown_too_large_is_compressed(refusal):
    model = Picky(lambda body: len(body) > 45_000 and refusal)
    async with hosted(model, {}) as runtime:
        session = await runtime.session()
        triggers = [trigger for _ in range(6) for trigger in (await turn(session, FILLER))[1]]
    assert triggers == ["overflow"] and b"left out" not in model.last


async def test_a_reply_that_fills_the_window_is_asked_for_again_after_compression():
    full = messages(stop="model_context_window_exceeded")
    model = Canned(saying(MESSAGES, "One"), full, saying(MESSAGES, "Summary"), saying(MESSAGES, "Two"))
    async with hosted(model, {"api_mode": MESSAGES}) as runtime:
        session = await runtime.session()
        await session.send(FILLER)
        reply, triggers = await turn(session, "Go on")
    assert (reply.text, triggers) == ("Two", ["overflow"])


def photo(size):
    return Image(b"\x89PNG\r\n\x1a\n" + bytes(size), "image/png")


@one_backend
async def test_photos_are_compressed_by_their_bytes_before_a_request_is_too_large():
    model = Canned(saying(CHAT, "Nice"))
    async with hosted(model, {}) as runtime:
        session = await runtime.session()
        triggers = [
            trigger for _ in range(8) for trigger in (await turn(session, "Look", images=[photo(3_000_000)]))[1]
        ]
    assert triggers == ["threshold"] and max(len(request.body) for request in model.requests) < 25_000_000


async def test_one_photo_that_is_too_large_for_a_proxy_costs_the_session_nothing():
    model = Picky(lambda body: len(body) > 200_000 and (413, "Too large"))
    async with hosted(model, {}) as runtime:
        session = await runtime.session()
        await session.send(FILLER)
        with pytest.raises(ContextOverflowError):
            await session.send("Look", images=[photo(200_000)])
        assert (await session.send("Next")).receipts[0].generation == 0


async def test_with_compression_off_an_overflow_names_the_call_that_helps():
    model = Picky(lambda body: len(body) > 30_000 and (400, "prompt is too long"))
    async with hosted(model, {}, compression={"enabled": False, "protect_last_n": 0}) as runtime:
        session = await runtime.session()
        with pytest.raises(ContextOverflowError, match=r"compress\(\)"):
            for _ in range(4):
                await session.send(FILLER)
        await session.compress()
        await session.send(FILLER)


@pytest.mark.parametrize("wording", ["gemma3:4b does not support tools", "body.tools: Extra inputs are not permitted"])
async def test_a_model_that_refuses_tools_answers_with_its_memory_in_the_prompt(wording):
    model = Picky(lambda body: b'"tools"' in body and (400, wording))
    async with hosted(model, {}, tools=[weather], memory={"nudge_interval": 1}) as runtime:
        await runtime.memory().add("user", "Their favourite drink is tea")
        session = await runtime.session()
        first, second = [await session.send("What is my favourite drink?") for _ in range(2)]
    assert "tea" in first.text and (second.stale, len(second.receipts)) == ([], 1)
    assert "refuses tools" in second.notices[0].message
    assert "review" not in [request.purpose for request in model.requests]


async def test_optional_fields_that_an_endpoint_refuses_are_left_out_one_after_another():
    refusals = {b'"temperature"': "`temperature` is fixed", b'"summary"': "Verify to generate reasoning summaries."}
    model = Picky(lambda body: next(((400, text) for field, text in refusals.items() if field in body), None))
    settings = {"default": "my-deployment", "api_mode": RESPONSES, "temperature": 0.7, "reasoning_effort": "low"}
    async with hosted(model, settings) as runtime:
        reply = await (await runtime.session()).send("Hello")
    assert model.bodies[-1]["reasoning"] == {"effort": "low"} and "temperature" not in model.bodies[-1]
    assert any("the temperature was left out" in notice.message for notice in reply.notices)


async def test_a_setting_that_was_refused_and_then_corrected_applies_at_once():
    model = Picky(lambda body: b"clode" in body and (404, "No such model"))
    async with hosted(model, {"default": "clode"}) as runtime:
        session = await runtime.session()
        with pytest.raises(ProviderError):
            await session.send("Hello")
        runtime.configure(None, {"model": {"default": "right"}})
        assert (await turn(session, "Hello"))[1] == ["refused"]


@one_backend
@pytest.mark.parametrize(
    ("settings", "noticed"),
    [
        ({"provider": "anthropic", "default": "claude-sonnet-5-5", "temperature": 0.7}, "temperature"),
        ({"provider": "openai", "default": GPT, "temperature": 0.7}, "temperature"),
        ({"provider": "anthropic", "default": "claude-sonnet-5-9"}, "price list"),
        ({"provider": "anthropic", "default": "claude-haiku-4-5", "temperature": 0.7}, None),
    ],
)
async def test_what_a_model_would_refuse_or_the_price_list_lacks_is_in_a_notice(settings, noticed):
    model = Simulated()
    async with hosted(model, settings) as runtime:
        reply = await (await runtime.session()).send("Hello")
    assert [noticed in notice.message for notice in reply.notices] == [True] * bool(noticed)
    assert (len(model.requests), "temperature" in model.bodies[0]) == (1, not noticed)


FAILED = {"code": "tool_use_failed", "message": "missing properties: 'unit'", "status_code": 400}
FAILED["failed_generation"] = json.dumps({"name": "weather", "arguments": {"city": "Oslo"}})


@one_backend
@pytest.mark.parametrize(
    ("dialect", "stream", "reason"),
    [
        (CHAT, sse({"error": FAILED}), "missing properties"),
        (CHAT, chat(chat_call(index=0, id="a"), finish="length"), "cut off"),
        (MESSAGES, messages(call_block(), text_block("And"), stop="max_tokens"), "cut off"),
        (RESPONSES, responses(call_item(), status="incomplete"), "cut off"),
    ],
    ids=["invalid", CHAT, MESSAGES, RESPONSES],
)
async def test_a_whole_call_from_a_failed_reply_does_not_run_and_the_model_hears_why(dialect, stream, reason):
    model = Canned(stream, saying(dialect, "Sorry"))
    async with hosted(model, {"api_mode": dialect}, tools=[weather]) as runtime:
        assert (await (await runtime.session()).send("Hello")).text == "Sorry"
    assert reason.encode() in model.requests[1].body and b"Rain" not in model.requests[1].body


def failed(code):
    return 200, responses(status="failed", error={"code": code, "message": "No."})


@one_backend
@pytest.mark.parametrize(
    "refusal",
    [failed("image_parse_error"), failed("invalid_prompt"), failed("bio_policy"), (403, b"Blocked"), (415, "No.")],
    ids=["image", "prompt", "policy", "firewall", "media type"],
)
async def test_a_refusal_inside_a_stream_or_by_a_firewall_is_searched_too(refusal):
    model = Picky()
    async with hosted(model, {"api_mode": RESPONSES}) as runtime:
        session = await runtime.session()
        await session.send("Something forbidden")
        await session.send(FILLER)
        model.objection = lambda body: POISON in body and refusal
        assert (await turn(session, "Next"))[1] == ["refused"]
    assert POISON not in model.last and FILLER.encode() in model.last


async def test_a_key_that_is_barred_costs_the_session_nothing():
    model = Picky()
    async with hosted(model, {}) as runtime:
        session = await runtime.session()
        await session.send(FILLER)
        model.objection = lambda body: (403, "This key is disabled.")
        with pytest.raises(ProviderError, match=r"This key is disabled\.$"):
            await session.send("Next")
        model.objection = lambda body: None
        assert (await turn(session, "Next"))[1] == [] and FILLER.encode() in model.last
