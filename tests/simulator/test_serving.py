"""The simulator behind a runtime, on a port, and as a command."""

import gc
import os
import signal
import socket
import subprocess
import sys

import anyio
import httpx
import pytest

from stillframe import Runtime
from stillframe.simulator import Simulator, SimulatorOptions, serve
from stillframe.testing import ManualClock
from tests.support.simulator import CHAT, threads, user, words

dialects = pytest.mark.parametrize("api_mode", ["chat_completions", "anthropic_messages", "responses"])
COMMAND = [sys.executable, "-m", "stillframe", "simulate"]
HI = {"model": "m", "messages": [user("Hi")]}


def resources():
    gc.collect()
    return {task.id for task in anyio.get_running_tasks()}, threads(), set(os.listdir("/dev/fd"))


@dialects
async def test_provider_simulator_needs_no_set_up_and_ages_its_cache_on_the_runtimes_clock(api_mode):
    clock = ManualClock()
    async with Runtime(config={"model": {"provider": "simulator", "api_mode": api_mode}}, clock=clock) as runtime:
        await runtime.memory().add("user", "The user's name is Ada.")
        session = await runtime.session()
        first, second = await session.send("What is my name?"), await session.send("Thanks")
        clock.advance(301)
        third = await session.send("Still there?")
    assert first.text == '[simulator] My prompt says "The user\'s name is Ada."'
    assert second.usage.cache_read_tokens > first.usage.input_tokens - 16
    assert third.usage.cache_read_tokens == 0
    assert all(receipt.simulated for receipt in first.receipts)


async def test_leaving_the_runtime_leaves_nothing_of_the_simulator():
    before = resources()
    async with Runtime(config={"model": {"provider": "simulator"}}) as runtime:
        await (await runtime.session()).send("Hi")
    await anyio.wait_all_tasks_blocked()
    assert all(now <= then for now, then in zip(resources(), before, strict=True))


@pytest.mark.parametrize(
    ("api_mode", "model"),
    [("chat_completions", "gpt-4o"), ("anthropic_messages", "claude-opus-5-5"), ("responses", "gpt-6.2-sol")],
)
async def test_in_process_it_takes_a_runtime_through_tools_and_compression(api_mode, model):
    config = {"model": {"default": model, "api_mode": api_mode}, "compression": {"protect_last_n": 2}}
    async with Runtime(model=Simulator(), config=config) as runtime:
        session = await runtime.session()
        await session.send(words(2000))
        saved = await session.send('call memory {"action": "add", "target": "user", "content": "Her name is Grace."}')
        await session.compress()
        assert "Grace" in (await session.send("What name?")).text
    assert saved.usage.cache_read_tokens > 4000


async def test_wrong_requests_get_an_answer_and_the_server_goes_on():
    def respond(question):
        raise ValueError("a mistake in respond")

    async with serve(Simulator(SimulatorOptions(respond=respond))) as address:
        async with await anyio.connect_tcp("127.0.0.1", httpx.URL(address).port) as raw:
            await raw.send(b"hello\r\n\r\n")
            assert (await raw.receive()).startswith(b"HTTP/1.1 400")
        async with httpx.AsyncClient(base_url=address, timeout=60) as client:
            responses = [
                await client.head("/"),
                await client.get(CHAT),
                await client.post(CHAT, content=b" " * (33 * 2**20)),
                await client.post(CHAT, json=HI),
                await client.get("/models?limit=1"),
            ]
    assert [response.status_code for response in responses] == [404, 404, 413, 500, 200]
    assert all("x-stillframe-simulator" in response.headers for response in responses)


def test_the_simulator_imports_nothing_of_the_provider_client():
    from grimp import build_graph

    graph = build_graph("stillframe", "stillframe_actors", cache_dir=None)
    assert not graph.chain_exists("stillframe.simulator", "stillframe_actors.provider", as_packages=True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_until_it_is_interrupted(stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "--port", "0", "--output-tokens", "33"], **pipes) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert httpx.post(f"{url}/chat/completions", json=HI).json()["usage"]["completion_tokens"] == 33
        finally:
            server.send_signal(stop)
        assert (server.communicate()[1], server.returncode) == ("", 0)


def test_the_command_names_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = subprocess.run([*COMMAND, "--port", str(port)], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert f"cannot listen on 127.0.0.1 port {port}" in line
