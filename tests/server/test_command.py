"""`stillframe serve` as a process, and its benchmark."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from stillframe.cli import main
from tests.support.files import write

from .support import ALICE, OWNER, bearer, command, events

TURN = {"text": "Hello", "stream": True}


@pytest.fixture
def home(home, provider):
    write(home / "config.yaml", json.dumps(provider.config()))
    return home


def test_a_first_run_prints_a_key_listens_on_loopback_and_says_what_would_surprise(tmp_path):
    with command(tmp_path / "new/profiles/work") as server:
        key = server.stderr.readline().split()[-1]
        assert server.url.startswith("http://127.0.0.1:") and len(key) > 30
        assert httpx.get(f"{server.url}/v1/models").status_code == 401
        assert httpx.get(f"{server.url}/v1/models", headers=bearer(key)).status_code == 200
        server.terminate()
        warnings = server.stderr.read()
    assert "the root profile, not 'work'" in warnings and "no model is configured" in warnings


SHOP = """
from stillframe import Runtime
from stillframe.testing import ScriptedModel, call

def price() -> int:
    return 42

runtime = Runtime(tools=[price], model=ScriptedModel(call("price"), "Done."))
"""


def test_a_programs_own_runtime_is_served_with_its_tools(tmp_path, monkeypatch):
    write(tmp_path / "shop.py", SHOP)
    monkeypatch.chdir(tmp_path)
    with command(None, "--app", "shop:runtime", STILLFRAME_API_KEY=OWNER) as server:
        answer = httpx.post(f"{server.url}/v1/sessions/s/turns", json=TURN, headers=bearer(OWNER))
    assert [event["text"] for event in events(answer.content) if event["type"] == "tool_finished"] == ["42"]
    monkeypatch.setattr(sys, "path", list(sys.path))
    for target, why in {
        "shop.py": "MODULE:NAME",
        "shap:runtime": "No module named",
        "json:loads": "no Runtime",
    }.items():
        assert why in CliRunner().invoke(main, ["serve", "--app", target]).output


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_sigterm_lets_turns_finish_and_a_second_signal_interrupts_the_rest(home, provider, backend):
    write(home / ".env", f"STILLFRAME_API_KEY={OWNER}")
    keys = write(home / "keys.yaml", f"alice: {ALICE}")
    release, _ = provider.hold(), provider.hold()
    with (
        command(home, "--backend", backend, "--profile-keys", keys, "--drain-seconds", "600") as server,
        httpx.Client(base_url=f"{server.url}/v1/sessions", timeout=60) as client,
        client.stream("POST", "/quick/turns", json=TURN, headers=bearer(OWNER)) as quick,
        client.stream("POST", "/endless/turns", json=TURN, headers=bearer(ALICE)) as endless,
    ):
        server.send_signal(signal.SIGTERM)
        assert "stopping" in server.stderr.readline()
        release.set()
        assert events(quick.read())[-1]["reply"]["text"] == "first second"
        assert server.poll() is None
        server.send_signal(signal.SIGINT)
        assert events(endless.read())[-1]["error"]["code"] == "closed"
        assert server.wait(30) == 0 and "Traceback" not in server.stderr.read()
    shown = CliRunner().invoke(main, ["sessions", "show", "endless", "--home", str(home), "-p", "alice"])
    assert "first" in shown.output


@pytest.mark.parametrize(
    "text",
    [
        *("", "- a-key", "alice: 123", "alice: a\nalice: b", "alice: [", "alice: []", "default: a", "1001: a"),
        *("alice:", "alice: ${ALICE_KEY}", "alice: old, new", "alice\xa0: a", "alice: !!bool a"),
    ],
)
def test_a_bad_file_of_keys_gets_one_line_that_names_it(home, text):
    arguments = ["serve", "--home", str(home), "--port", "0", "--profile-keys", str(write(home / "keys.yaml", text))]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1 and "keys.yaml" in result.output and len(result.output.splitlines()) == 1


def test_a_port_in_use_gets_one_line(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = CliRunner().invoke(main, ["serve", "--home", str(home), "--port", str(port)])
    assert result.exit_code == 1 and f"cannot listen on 127.0.0.1 port {port}" in result.output


def test_the_benchmark_runs_at_its_tiny_size():
    line = [sys.executable, "-m", "benchmarks.hosting", "--tiny"]
    figures = json.loads(subprocess.run(line, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout)
    assert figures["crowd"]["errors"] == {} and figures["crowd"]["streaming_at_once"] > 0
    assert all(figures["cost"][front]["cpu_ms"] > 0 for front in ("embedded", "native", "openai", "stateless"))
