"""`model.fallbacks`: another model answers one request, and the first model's cache is used again."""

import json
import socket
from contextlib import closing

import anyio
import pytest

from stillframe import ConfigError, ProviderError, Runtime
from stillframe.events import TextDelta
from stillframe.testing import ManualClock
from stillframe_actors.ports.transport import WireResponse
from tests.providers.wire import CLAUDE, GPT, Simulated, hosted, one_backend, sse, weather
from tests.support.files import write
from tests.support.provider import until
from tests.support.simulator import SkippingClock

SECOND = {"provider": "openai", "default": GPT, "api_key": "second-key"}
FIRST = {"provider": "anthropic", "default": CLAUDE, "api_key": "first-key", "fallbacks": [SECOND]}
RULES = "rule " * 2000


class Flaky(Simulated):
    """The simulator, except for the models or keys in `failing`. Each has a status and a message, or a stream."""

    def __init__(self, clock=None, **failing):
        super().__init__(clock)
        self.failing = failing

    async def answer(self, request):
        failure = self.failing.get(json.loads(request.body)["model"]) or self.failing.get(request.settings.api_key)
        if not failure:
            return await super().answer(request)
        if isinstance(failure, anyio.Event):
            await failure.wait()
            return await super().answer(request)
        status, message = (200, None) if isinstance(failure, bytes) else failure
        return WireResponse(status, {}, self._body((message and json.dumps({"error": message}).encode()) or failure))

    async def _body(self, data):
        yield data

    @property
    def asked(self):
        return [body["model"] for body in self.bodies]


class Waits(SkippingClock):
    async def sleep(self, seconds):
        await (super() if seconds < 20 else super(SkippingClock, self)).sleep(seconds)


async def test_a_fallback_answers_with_its_own_receipt_and_the_first_models_cache_is_used_again(home):
    model = Flaky(clock := ManualClock())
    async with hosted(model, FIRST, clock=clock, home=home, tools=[weather]) as runtime:
        session = await runtime.session("s", instructions=RULES)
        [before] = (await session.send("One")).receipts
        model.failing[CLAUDE] = 529, "Overloaded"
        reply = await session.send('call weather {"city": "Oslo"}')
    failed, called, answered = reply.receipts
    assert "Rain" in reply.text and "Overloaded" in reply.notices[0].message
    assert [(r.model, r.fallback) for r in reply.receipts] == [(CLAUDE, False), (GPT, True), (GPT, True)]
    assert (failed.cost, called.miss_cause, answered.cache) == (None, "first_request", "hit")
    assert 0 < answered.cost < called.cost
    model.failing.clear()
    async with hosted(model, FIRST, clock=clock, home=home, tools=[weather]) as runtime:
        reply = await (await runtime.session("s")).send("Three")
    [after] = reply.receipts
    assert (after.model, after.generation, after.cache, reply.stale) == (CLAUDE, 0, "hit", [])
    assert after.usage.cache_read_tokens == after.reusable_tokens == before.usage.input_tokens


@one_backend
async def test_explain_gives_back_a_fallbacks_request_byte_for_byte(home, command):
    async with hosted(model := Flaky(**{CLAUDE: (503, "Down")}), FIRST, home=home) as runtime:
        await (await runtime.session("s")).send("Hello")
    bodies = [await command("sessions", "explain", "s", "--home", home, "--request", n) for n in (1, 2)]
    assert bodies == [request.body for request in model.requests] and model.asked == [CLAUDE, GPT]


@one_backend
async def test_a_rewind_goes_on_from_the_first_models_last_request():
    model = Flaky(clock := ManualClock())
    async with hosted(model, FIRST, clock=clock) as runtime:
        session = await runtime.session(instructions=RULES)
        [before] = (await session.send("One")).receipts
        model.failing[CLAUDE] = 503, "Down"
        await session.send(RULES)
        await session.send("Three")
        model.failing.clear()
        clock.advance(31)
        await session.rewind(turns=1)
        [after] = (await session.send("Four")).receipts
    assert (after.model, after.cache, after.reusable_tokens) == (CLAUDE, "hit", before.usage.input_tokens)


@pytest.mark.parametrize(
    "second", [SECOND, {"provider": "anthropic", "default": "claude-sonnet-5-5", "api_key": "second-key"}]
)
async def test_a_fallback_gets_no_key_header_field_or_reasoning_of_the_first_model_and_gives_it_none(second):
    model = Flaky(clock := ManualClock())
    extras = {"extra_headers": {"x-team": "ours"}, "extra_body": {"service_tier": "auto"}, "reasoning_effort": "low"}
    settings = {**FIRST, **extras, "max_tokens": 7777, "fallbacks": [{**second, "reasoning_effort": "high"}]}
    async with hosted(model, settings, clock=clock) as runtime:
        session = await runtime.session()
        await session.send("One")
        model.failing[CLAUDE] = 503, "Down"
        await session.send("Two")
        await session.send("Three")
        model.failing.clear()
        clock.advance(31)
        await session.send("Four")
    _, failed, second_turn, third_turn, fourth_turn = model.requests
    sent = repr(dict(second_turn.headers)) + second_turn.body.decode()
    assert "second-key" in sent and "One" in sent
    assert not [word for word in ("first-key", "x-team", "service_tier", "7777", '"low"') if word in sent]
    thoughts = [request.body.count(b"Thinking about") for request in (failed, second_turn, third_turn, fourth_turn)]
    assert thoughts[:2] == [1, 0] and thoughts[2] > 0 and thoughts[3] == 1  # each gets back only its own


@one_backend
@pytest.mark.parametrize(
    ("failure", "tries"),
    [
        ((503, "Down"), 1),
        ((429, "Slow down"), 4),
        ((500, "Oops"), 4),
        ((401, "Wrong key"), 1),
        ((404, "No such model"), 1),
        ((400, "Your credit balance is too low"), 1),
        (sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}), 1),
    ],
)
async def test_a_fallback_starts_at_once_on_an_outage_and_otherwise_after_the_retries(failure, tries):
    model = Flaky(**{CLAUDE: failure})
    async with hosted(model, FIRST, clock=Waits()) as runtime:
        await (await runtime.session()).send("Hello")
    assert model.asked == [CLAUDE] * tries + [GPT]


@one_backend
async def test_an_invalid_request_goes_to_no_fallback():
    model = Flaky(**{CLAUDE: (400, "No.")})
    async with hosted(model, FIRST) as runtime:
        with pytest.raises(ProviderError, match="400"):
            await (await runtime.session()).send("Hello")
    assert GPT not in model.asked


async def test_no_fallback_starts_once_text_has_been_shown():
    cut = sse({"choices": [{"index": 0, "delta": {"content": "Half"}}]})
    model, settings = Flaky(mine=cut), {"default": "mine", "fallbacks": [SECOND]}
    async with hosted(model, settings, clock=(clock := ManualClock()), agent={"api_max_retries": 0}) as runtime:
        session, shown = await runtime.session(), []
        with pytest.raises(ProviderError, match="ended before"):
            async with session.stream("Hello") as events:
                async for event in events:
                    shown += [event.text] if isinstance(event, TextDelta) else []
        assert (shown, model.asked) == (["Half"], ["mine"])
        clock.advance(31)
        reply = await session.send("Hello")  # nobody has seen this one's text
    assert model.asked[1:] == ["mine", GPT] and "Half" not in reply.text


async def test_a_model_that_is_down_is_passed_over_until_one_request_finds_it_back():
    model = Flaky(clock := ManualClock(), **{CLAUDE: (503, "Down")})
    async with hosted(model, FIRST, clock=clock) as runtime:

        async def send():
            return await (await runtime.session()).send("Hello")

        await send()
        clock.advance(29)
        assert "was down" in (await send()).notices[0].message
        assert model.asked == [CLAUDE, GPT, GPT]
        clock.advance(2)
        slow = model.failing[CLAUDE] = anyio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(send)
            await until(lambda: len(model.requests) == 4)
            await send()
            slow.set()
        await send()
    assert model.asked[3:] == [CLAUDE, GPT, CLAUDE]


@one_backend
async def test_one_profiles_spent_key_does_not_send_another_to_the_fallback():
    model = Flaky(spent=(402, "Insufficient credits"))
    async with hosted(model, FIRST) as runtime:
        runtime.configure("poor", {"model": {"api_key": "spent"}})
        for profile in ("poor", "rich"):
            await (await runtime.session(profile=profile)).send("Hello")
    assert model.asked == [CLAUDE, GPT, CLAUDE]


@one_backend
async def test_when_all_fail_the_error_is_the_first_models_and_it_is_still_tried_next_time():
    model = Flaky(**{CLAUDE: (503, "Down"), GPT: (400, "prompt is too long")})
    async with hosted(model, FIRST, clock=Waits()) as runtime:
        session = await runtime.session()
        with pytest.raises(ProviderError, match=f"503: Down; the fallback {GPT} failed too: .*too long") as raised:
            await session.send("Hello")
        assert (type(raised.value), raised.value.status) == (ProviderError, 503)
        del model.failing[CLAUDE]
        reply = await session.send("Hello")
    assert [(receipt.model, receipt.generation) for receipt in reply.receipts] == [(GPT, 0), (CLAUDE, 0)]


@one_backend
async def test_summaries_and_reviews_fall_back_too():
    model = Flaky(**{CLAUDE: (503, "Down")})
    async with hosted(model, FIRST, compression={"protect_last_n": 0}, memory={"nudge_interval": 5}) as runtime:
        session = await runtime.session()
        await session.send(RULES)
        assert (await session.compress()).summarised_messages == 2
        answered = {(receipt.purpose, receipt.model) for receipt in await session.receipts() if not receipt.error}
    assert answered == {("turn", GPT), ("summary", GPT), ("review", GPT)}


async def test_a_server_that_cannot_be_reached_is_left_at_once_for_one_that_can(home, provider):
    with closing(socket.socket()) as closed:
        closed.bind(("127.0.0.1", 0))
        first = {"base_url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1", "default": "gone", "api_key": "secret"}
        second = {key: value for key, value in provider.config()["model"].items() if key != "api_key"}
        async with Runtime(home, config={"model": {**first, "fallbacks": [second]}}) as runtime:
            reply = await (await runtime.session()).send("Hello")
    assert [bool(receipt.error) for receipt in reply.receipts] == [True, False]
    assert "authorization" not in provider.last.headers


@one_backend
async def test_a_fallback_that_cannot_work_is_named_and_the_others_stay(home, provider):
    entries = [
        {"provider": "openai", "default": GPT},
        {"provider": "groq", "model": "open", "max_tokens": "${UNSET_LIMIT}"},
        {**provider.config()["model"], "temprature": 1},
    ]
    async with Runtime(home, config={"model": {**provider.config()["model"], "fallbacks": entries}}) as runtime:
        notices = " ".join(notice.message for notice in (await (await runtime.session()).send("Hello")).notices)
    assert all(part in notices for part in ("OPENAI_API_KEY", "UNSET_LIMIT", "did you mean temperature"))


@one_backend
async def test_under_a_budget_a_fallback_needs_a_price_and_is_counted():
    own = {"default": "mine", "base_url": "http://127.0.0.1:9/v1"}
    fallbacks = [{**own, "default": "unpriced"}, {**own, "price": {"input": 1, "output": 2}}]
    model = Flaky(**{CLAUDE: (503, "Down")})
    async with hosted(model, {**FIRST, "fallbacks": fallbacks}, budget={"daily_usd": 1}) as runtime:
        reply = await (await runtime.session()).send("Hello")
        costs = {row.model: row.cost for row in await runtime.usage(by=["model"])}
    assert model.asked == [CLAUDE, "mine"] and "model.price" in reply.notices[0].message
    assert costs["mine"] == pytest.approx(reply.receipts[-1].cost) and costs["mine"] > 0


@one_backend
@pytest.mark.parametrize("fallbacks", ["gpt", ["gpt"], [{"fallbacks": [SECOND]}], [{"max_tokens": -1}]])
async def test_fallbacks_of_the_wrong_shape_are_refused_by_name(fallbacks):
    with pytest.raises(ConfigError, match=r"model\.fallbacks"):
        async with hosted(Flaky(), {**FIRST, "fallbacks": fallbacks}):
            pass


@one_backend
async def test_hermess_fallback_providers_are_tried_in_order_each_with_its_own_key(home):
    write(home / ".env", "OPENROUTER_API_KEY=router-key\nLAB_KEY=lab-key\nOLD_KEY=old-key\n")
    write(
        home / "config.yaml",
        "model: {default: first}\n"
        "custom_providers: [{name: lab, base_url: 'http://127.0.0.1:9/v1', key_env: LAB_KEY}]\n"
        "fallback_providers: [{provider: openrouter, model: second}, {provider: 'custom:lab', model: third}]\n"
        "fallback_model: {provider: custom, model: fourth, base_url: 'http://127.0.0.1:9/v2', key_env: OLD_KEY}\n",
    )
    model = Flaky(**dict.fromkeys(("first", "second", "third"), (503, "Down")))
    async with Runtime(home, model=model) as runtime:
        await (await runtime.session()).send("Hello")
    keys = [request.headers.get("authorization", "").removeprefix("Bearer ") for request in model.requests]
    assert (model.asked, keys) == (["first", "second", "third", "fourth"], ["", "router-key", "lab-key", "old-key"])


@one_backend
@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ("{reasoning_effort: hi}", r"\[1\]\.reasoning_effort: .*use one of none"),
        ("{price: {input: 1, output: 2, cached: 1}}", r"\[1\]\.price: .*the keys are input, output"),
    ],
)
async def test_a_mistake_in_a_fallback_names_its_file_its_place_and_the_choices(home, entry, error):
    write(home / "config.yaml", f"model:\n  fallbacks:\n    - {{default: a}}\n    - {entry}\n")
    with pytest.raises(ConfigError, match=rf"config\.yaml: model\.fallbacks{error}"):
        async with Runtime(home):
            pass
