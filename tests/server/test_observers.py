"""Tracing and metrics watch a turn, and never change it."""

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tests.support.provider import Say

from .support import ok, turn


@pytest.mark.parametrize("tracing", [None, TracerProvider()], ids=["untraced", "traced"])
async def test_a_cut_reply_that_the_client_has_not_seen_is_tried_again(serve, provider, tracing):
    provider.script(Say("half of", cut=True), "Whole.", Say("half of", cut=True), "Whole.")
    async with serve(tracer_provider=tracing) as client:
        native = await ok(turn(client))
        chat = await ok(client.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hi"}]}))
    assert native["text"] == chat["choices"][0]["message"]["content"] == "Whole."
