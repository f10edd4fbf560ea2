"""Overload, and clients that are slow or gone."""

import anyio

from stillframe.server import delivery, process
from tests.support.provider import Say, calls, until

from .support import ALICE, BOB, ok, problem, raw_post, said, streaming, turn, until_figure

STREAMED = b'{"text": "Hello", "stream": true}'


async def test_overload_is_refused_with_retry_after_while_health_and_cancel_get_through(serve, provider):
    provider.hold(), provider.hold()
    async with serve(max_requests=2, max_profile_requests=1) as client:
        async with streaming(client, key=ALICE):
            greedy = await turn(client, session="other", key=ALICE)
            async with streaming(client, key=BOB):
                full = await turn(client)
                await ok(client.get("/health"))
                assert await ok(client.post("/v1/sessions/s/cancel?profile=bob")) == {"cancelled": True}
        await until_figure(client, "open_requests", 0)
        await ok(turn(client, key=ALICE))
    assert (problem(greedy), problem(full)) == ((429, "overloaded"), (503, "overloaded"))
    assert greedy.headers["retry-after"] == full.headers["retry-after"] == "1"


async def test_a_sessions_full_queue_is_429(serve, provider):
    provider.hold()
    async with (
        serve({"limits": {"queued_turns": 1}}) as client,
        streaming(client),
        await raw_post(client, "/v1/sessions/s/turns", STREAMED),
    ):
        await until_figure(client, 'actor_tasks{actor="session"}', 2)
        assert problem(await turn(client)) == (429, "overloaded")


async def test_an_oversized_body_is_413_whether_or_not_it_is_declared(serve, provider):
    async def pieces():
        yield b" " * 1001

    async with serve(max_body_bytes=1000) as client:
        async with await raw_post(client, "/v1/sessions/s/turns", b"", length=10**9) as connection:
            assert (await connection.receive()).startswith(b"HTTP/1.1 413")
        await ok(turn(client, "x" * 900))
        assert problem(await client.post("/v1/sessions/s/turns", content=pieces())) == (413, "body_too_large")


async def test_a_client_that_leaves_cancels_its_turn_and_frees_its_place(serve, provider):
    provider.hold(), provider.hold()
    async with serve() as client:
        async with streaming(client):
            pass
        async with await raw_post(client, "/v1/chat/completions", b'{"messages": [{"role": "user", "content": "x"}]}'):
            await until(lambda: len(provider.requests) == 2)
        async with await raw_post(client, "/v1/sessions/s/turns", b"{", length=50):
            pass
        await until_figure(client, "open_requests", 0)
        await until_figure(client, 'actors{actor="session"}', 1)
        partial = (await ok(client.get("/v1/sessions/s/history")))["messages"][-1]
        assert (partial["text"].strip(), partial["interrupted"]) == ("first", True)


async def test_a_turn_with_an_id_outlives_its_client_so_the_retry_gets_all_of_it(serve, provider):
    release = provider.hold()
    async with serve() as client:
        async with streaming(client, turn_id="t"):
            pass
        await ok(turn(client, session="other"))  # by which time the server has seen the first client leave
        release.set()
        assert (await ok(turn(client, turn_id="t")))["text"] == "first second"
        assert await said(client) == ["Hello", "first second"]


async def test_a_client_that_stops_reading_delays_nobody_and_is_dropped(serve, provider, monkeypatch):
    monkeypatch.setattr(delivery, "KEEP_ALIVE_SECONDS", 0.05)
    monkeypatch.setattr(process, "UNREAD_SECONDS", 1)  # Hypercorn's writes cannot be cancelled; only this ends them
    provider.script(Say(("x" * 500_000 + " ") * 16))
    async with (
        serve({"compression": {"enabled": False}}) as client,
        await raw_post(client, "/v1/sessions/s/turns", STREAMED),
    ):
        await until(lambda: provider.requests)
        assert (await ok(turn(client, session="other")))["text"] == "ok"
        await until_figure(client, "open_requests", 0)


async def test_a_silent_tool_is_covered_by_comments_on_both_routes(serve, provider, monkeypatch):
    assert delivery.KEEP_ALIVE_SECONDS <= 10
    monkeypatch.setattr(delivery, "KEEP_ALIVE_SECONDS", 0.05)

    async def slow() -> str:
        """Take a while."""
        await heard.wait()
        return "done"

    chat = {"messages": [{"role": "user", "content": "Hello"}]}
    async with serve(tools=[slow]) as client:
        for path, body in (("/v1/sessions/s/turns", {"text": "Hello"}), ("/v1/chat/completions", chat)):
            provider.script(calls(("slow", {})), "finally")
            heard, text = anyio.Event(), ""
            async with client.stream("POST", path, json=body | {"stream": True}) as response:
                async for piece in response.aiter_text():
                    text += piece
                    if text.count(": keep-alive\n\n") >= 3:
                        heard.set()
            assert heard.is_set() and "finally" in text
