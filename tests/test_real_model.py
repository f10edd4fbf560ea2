"""The three dialects against llama.cpp, which has a real model and a real prefix cache."""

import json
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager
from itertools import pairwise

from stillframe import Runtime
from stillframe_actors.provider.http import HttpTransport
from tests.providers.wire import every_dialect, one_backend
from tests.support.files import write

QUESTION = "What is the user's name?"


class Tap:
    def __init__(self, transport):
        self.transport, self.turns = transport, []

    @asynccontextmanager
    async def post(self, request):
        if request.purpose == "turn":
            self.turns.append(request.body)
        async with self.transport.post(request) as response:
            yield response


def configured(url, **settings):
    return {"model": {"default": "smollm2", "base_url": url, "temperature": 0, **settings}}


async def test_an_edit_reaches_the_real_model_only_after_a_rebuild(home, llama):
    user = write(home / "memories/USER.md", "The user's name is Ada.")
    async with (
        aclosing(HttpTransport(llama)) as transport,
        Runtime(home, config=configured(llama, max_tokens=24), model=(tap := Tap(transport))) as runtime,
    ):
        session = await runtime.session("names")
        first = await session.send(QUESTION)
        assert "Ada" in first.text

        write(user, "The user's name is Grace.")
        second = await session.send(QUESTION)
        assert "Ada" in second.text
        assert second.stale == ["USER.md"]
        assert second.receipts[0].sources == first.receipts[0].sources
        assert second.usage.cache_read_tokens >= first.usage.input_tokens

        await session.compress()
        third = await session.send(QUESTION)
        assert session.id == "names"
        assert third.stale == []
        assert third.receipts[0].sources["USER.md"] != first.receipts[0].sources["USER.md"]
        assert third.receipts[0].miss_cause == "rebuild"

    before, stale, rebuilt = tap.turns
    assert b"name is Ada." in before
    assert stale.startswith(before.removesuffix(b"]}")) and b"Grace" not in stale
    system = json.loads(rebuilt)["messages"][0]["content"]
    assert "name is Grace." in system and "Ada" not in system


@one_backend
@every_dialect
async def test_a_steady_conversation_reads_98_percent_of_its_previous_prompt(llama, dialect):
    async with Runtime(config=configured(llama, api_mode=dialect, max_tokens=8)) as runtime:
        session = await runtime.session()
        usages = [(await session.send(f"Name a {thing}.")).usage for thing in ("colour", "river", "fruit", "bird")]
    for earlier, later in pairwise(usages):
        assert later.input_tokens > later.cache_read_tokens >= 0.98 * earlier.input_tokens > 0


@every_dialect
def test_the_lab_passes(llama, dialect):
    flags = ["--base-url", llama, "--model", "smollm2", "--api-mode", dialect, "--max-tokens", "4", "--json"]
    done = subprocess.run([sys.executable, "-m", "stillframe", "lab", *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr or done.stdout
    report = json.loads(done.stdout)
    assert (report["passed"], report["simulated"], report["api_mode"]) == (True, False, dialect)
