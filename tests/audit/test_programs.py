"""Real clients, heard in front of the simulator. The frameworks need `--long` and the dependency group `frameworks`."""

import runpy
import time
from pathlib import Path

import pytest

from . import programs
from .support import listening

pytestmark = pytest.mark.xdist_group("audit")

SYSTEM = {"openai_chat": "messages[0].content", "openai_responses": "input[0].content[0].text"}
EXPECTED = {
    "timestamp": ("system_changed", "holds a timestamp"),
    "tools": ("tools_changed", "the tools change order"),
    "markers": ("no_markers", "no cache marker"),
    "trimming": ("history_changed", "the history is trimmed"),
}
REQUESTS = len(programs.CUSTOMERS) * (programs.TURNS + 1)  # one turn has a tool call
CASES = [
    (program, mistake)
    for program in ("anthropic_sdk", "openai_chat", "openai_responses", "langgraph", "pydantic_ai")
    for mistake in (*EXPECTED, None)
    if mistake != "markers" or not program.startswith("openai")  # OpenAI needs none
]


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    log = tmp_path_factory.mktemp("audit") / "heard.jsonl"
    with listening("--save", log) as running:
        yield running.url, log


@pytest.fixture
def heard(listener, audit):
    """Run a program, and audit the lines that it added to the listener's log."""
    url, log = listener

    def run(program, requests):
        start = log.stat().st_size
        program(url)
        while (added := log.read_bytes()[start:].decode()).count("\n") < requests:  # a client may leave a stream early
            time.sleep(0.01)
        return audit(added.splitlines())

    return run


@pytest.mark.parametrize(("program", "mistake"), CASES)
def test_a_programs_one_mistake_is_its_one_finding(program, mistake, heard, long, monkeypatch):
    if program in ("langgraph", "pydantic_ai"):
        if not long:
            pytest.skip("it runs with --long")
        for name, value in {"LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}.items():
            monkeypatch.setenv(name, value)
        pytest.importorskip(program, reason="it needs `uv pip install -c constraints.txt --group frameworks`")
    shop = programs.Shop(f"{program} {mistake}", mistake)
    report = heard(lambda url: getattr(programs, program)(url, shop), REQUESTS)

    requests = report["requests"]
    assert [request["conversation"] for request in requests] == [1, 2, 1, 1, 2, 2, 1, 2, 1, 2]
    assert all(request["reported"] for request in requests)
    assert [request["predicted_read_tokens"] for request in requests] == [r["read_tokens"] for r in requests]
    if mistake is None:
        assert report["findings"] == []
        assert [request["cause"] for request in requests[2:]] == [None] * 8
        return
    [finding] = report["findings"]
    cause, problem = EXPECTED[mistake]
    assert finding["cause"] == cause and problem in finding["problem"] and problem in report["answer"]
    assert finding["lost_cost"] > 0
    if mistake == "timestamp":
        assert finding["example"]["where"] == SYSTEM.get(program, "system[0].text")


def test_the_manuals_example_saves_what_the_audit_said_that_it_would(heard, monkeypatch, listener):
    def example(*words):
        monkeypatch.setattr("sys.argv", ["support_bot.py", *words])
        monkeypatch.setenv("ANTHROPIC_BASE_URL", listener[0])
        path = Path(__file__).parents[2] / "examples/support_bot.py"
        return heard(lambda url: runpy.run_path(str(path), run_name="__main__"), 8)

    before, after = example(), example("--mended")
    assert before["answer"].startswith("Change this first: system[0] holds a timestamp; move it to the last message")
    assert after["answer"].startswith("Nothing to change")
    saved = before["totals"]["cost"] - after["totals"]["cost"]
    assert before["findings"][0]["saving"] == pytest.approx(saved, rel=0.01)
