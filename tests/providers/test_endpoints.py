"""Configuring an endpoint, sharing it fairly, and keeping its key."""

import logging
import re
import traceback

import anyio
import pytest

from stillframe import ConfigError, ProviderError, Runtime
from stillframe.runtime import system_of
from stillframe.simulator import Answer, Simulator, SimulatorOptions
from stillframe.simulator.server import serve
from tests.providers.wire import (
    CHAT,
    CLAUDE,
    MESSAGES,
    RESPONSES,
    Canned,
    Simulated,
    every_dialect,
    hosted,
    one_backend,
    saying,
    weather,
)
from tests.support.files import files_holding, write
from tests.support.provider import Fail, Say, until

KEY = "sk-very/secret+key-4217"


@one_backend
@pytest.mark.parametrize(
    ("name", "dialect", "url", "header"),
    [
        ("anthropic", MESSAGES, "https://api.anthropic.com/v1/messages", "x-api-key"),
        ("openai", RESPONSES, "https://api.openai.com/v1/responses", "authorization"),
        ("openrouter", CHAT, "https://openrouter.ai/api/v1/chat/completions", "authorization"),
        ("deepseek", CHAT, "https://api.deepseek.com/v1/chat/completions", "authorization"),
        ("gemini", CHAT, "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "authorization"),
        ("groq", CHAT, "https://api.groq.com/openai/v1/chat/completions", "authorization"),
    ],
)
async def test_a_providers_name_gives_its_url_dialect_and_key(home, name, dialect, url, header):
    write(home / ".env", f"{name.upper()}_API_KEY={KEY}")
    model = Canned(saying(dialect, "Hi"))
    async with hosted(model, {"provider": name, "default": "m"}, home=home) as runtime:
        await (await runtime.session()).send("Hello")
    request = model.requests[0]
    assert request.settings.base_url + request.path == url
    assert request.headers[header].removeprefix("Bearer ") == KEY


@every_dialect
async def test_each_dialect_holds_a_conversation_with_tools_over_http(dialect):
    async with serve(Simulator(SimulatorOptions(api_key=KEY))) as address:
        model = {"default": "m", "base_url": f"{address}/v1", "api_key": KEY, "api_mode": dialect}
        async with Runtime(config={"model": model}, tools=[weather]) as runtime:
            reply = await (await runtime.session()).send('call weather {"city": "Zürich"}')
    assert "Rain in Zürich." in reply.text
    assert [receipt.cache for receipt in reply.receipts] == ["miss", "hit"]


async def test_headers_and_a_query_are_sent_but_another_providers_key_is_not(start, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    model = {"base_url": f"{provider.url}/?api-version=1", "extra_headers": {"X-Title": "Ours"}}
    async with start({"model": model}) as runtime:
        await (await runtime.session()).send("Hello")
    assert provider.last.path == "/v1/chat/completions?api-version=1"
    assert provider.last.headers["x-title"] == "Ours" and "authorization" not in provider.last.headers


@one_backend
@pytest.mark.parametrize(
    ("model", "named"),
    [
        ({"provider": "ollama", "base_url": None}, "needs model.base_url"),
        ({"base_url": "127.0.0.1:1"}, "model.base_url must be a URL"),
        ({"api_key": "${NO_SUCH_KEY}"}, "model.api_key needs NO_SUCH_KEY"),
        ({"api_key": f"{KEY}\nmore"}, "model.api_key holds a character"),
        ({"extra_headers": {"x-key": f"{KEY}\r\nx: y"}}, "model.extra_headers.x-key holds a character"),
        ({"extra_body": {"messages": []}}, "model.extra_body cannot set 'messages'"),
    ],
)
async def test_a_mistake_in_the_model_section_is_named_and_nothing_is_sent(start, provider, model, named):
    async with start({"model": model}) as runtime:
        with pytest.raises(ConfigError, match=named) as raised:
            await (await runtime.session()).send("Hello")
    assert KEY not in str(raised.value) and not provider.requests


@pytest.mark.parametrize("where", ["api_key", "extra_headers", "login", "query"])
async def test_a_key_that_the_provider_echoes_reaches_no_error_log_receipt_or_export(
    home, start, provider, caplog, command, where
):
    key = "sk-very-secret-4217"
    model = {
        "api_key": {"api_key": key},
        "extra_headers": {"extra_headers": {"api-key": key}},
        "login": {"base_url": provider.url.replace("//", f"//me:{key}@")},
        "query": {"base_url": f"{provider.url}?key={key}"},
    }[where]
    provider.script("Hi", lambda r: Fail(401, {"error": {"message": f"Bad {key}\x1b[2J: {r.path} {r.headers}"}}))
    caplog.set_level(logging.DEBUG)
    async with start({"model": model}) as runtime:
        session = await runtime.session("s")
        await session.send("Hello")
        with pytest.raises(ProviderError, match=r"401: Bad \[redacted\]") as raised:
            await session.send("Hello")
        receipts = await session.receipts()
    export = (await command("sessions", "export", "--home", home)).decode()
    seen = "".join([*traceback.format_exception(raised.value), repr(receipts), caplog.text, export])
    sent = provider.last.headers.get("authorization", key).split()[-1]
    assert "[redacted]" in export and key not in seen and sent not in seen and "\x1b" not in seen
    assert files_holding(home, key) == []


async def test_a_busy_profile_does_not_starve_another_at_the_concurrency_limit(start, provider):
    first = provider.hold()
    async with start({"model": {"max_concurrency": 1}, "prompt_caching": {"cold_wait": 0}}) as runtime:
        sessions = [await runtime.session(profile=name) for name in ["busy"] * 8 + ["quiet"] * 2]
        async with anyio.create_task_group() as tasks:
            for session in sessions:
                tasks.start_soon(session.send, session.profile)
                await until(lambda: provider.requests)
            await until(lambda: system_of(runtime).peers.provider.statistics().running == 10)
            assert len(provider.requests) == 1
            await sessions[3].cancel()
            first.set()
    order = [request.messages[0]["content"] for request in provider.requests]
    assert len(order) == 9 and order[1:5].count("quiet") == 2


async def test_compression_goes_by_reported_usage_and_so_comes_before_an_overflow(start, provider):
    """This provider takes two tokens for a Japanese character, far more than the estimate."""

    def tokenise(request):
        text = request.body.decode()
        tokens = len(text) // 4 + 2 * len(re.findall(r"[^\x00-\x7f]", text))
        sizes.append(tokens)
        return Say("はい。", usage={"prompt_tokens": tokens, "completion_tokens": 6})

    sizes = []
    provider.defaults["turn"] = tokenise
    async with start({"model": {"context_length": 8000}, "compression": {"threshold": 0.9}}) as runtime:
        session = await runtime.session()
        for _ in range(25):
            await session.send("今日は東京で雨が降っています。" * 15)
    assert 6000 < max(sizes) < 8000 and provider.sent("summary")


@one_backend
@every_dialect
async def test_explain_gives_back_every_request_byte_for_byte(home, command, dialect):
    model = Simulated(respond=lambda question: Answer("Well.", thinking="Hmm."))
    settings = {"provider": "simulator", "default": CLAUDE if dialect == MESSAGES else "m", "api_mode": dialect}
    async with hosted(model, settings, home=home, compression={"protect_last_n": 2}) as runtime:
        session = await runtime.session("s")
        for text in ("One", "Two"):
            await session.send(text)
        await runtime.memory().add("user", "Likes rain")
        await session.compress()
        await session.send("Three")
    bodies = [await command("sessions", "explain", "s", "--home", home, "--request", n) for n in (1, 2, 3, 4)]
    assert bodies == [request.body for request in model.requests]
