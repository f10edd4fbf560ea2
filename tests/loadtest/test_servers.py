"""`--base-url`: workloads on real sockets, in real time."""

import json
import re
import socket
import subprocess
import sys

import pytest

from tests.support.provider import Fail, Say

BRISK = "--model mock --sessions 2 --profiles 1 --turns 3 --arrival-rate 100 --think-seconds 0"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 10}


def test_the_figures_are_those_that_the_server_reports(loadtest, provider, monkeypatch):
    provider.defaults["turn"] = Say(usage=USAGE | {"prompt_tokens_details": {"cached_tokens": 640}})
    monkeypatch.setenv("MY_KEY", "sk-mine")
    result = loadtest(BRISK, f"--base-url {provider.url} --api-key-env MY_KEY --memory-writes 1 --json")
    report = json.loads(result.stdout)
    assert (report["simulated"], report["token_hit_rate"]) == (False, 0.64)
    assert (report["runs"][0]["input_tokens"], report["runs"][0]["memory_writes"]) == (6000, 6)
    assert provider.last.headers["authorization"] == "Bearer sk-mine" and "sk-mine" not in result.output


def test_each_run_starts_with_a_prompt_that_the_server_has_not_seen(loadtest, provider):
    for _ in range(2):
        assert loadtest(BRISK, f"--base-url {provider.url}").stdout.startswith("Measured.")
    assert provider.requests[0].system[:40] != provider.requests[-1].system[:40]


def test_a_hit_rate_that_is_not_reported_is_not_zero_and_fails_the_gate(loadtest, provider):
    provider.defaults["turn"] = Say(usage=USAGE)
    report = loadtest.report(BRISK, f"--base-url {provider.url} --min-hit-rate 0", code=1)
    assert report["token_hit_rate"] is None and "no cached tokens for 6 requests" in report["notices"][0]


def test_a_spent_budget_stops_the_run(loadtest, provider):
    provider.defaults["turn"] = Say(usage=USAGE)
    report = loadtest.report(BRISK, f"--sessions 1 --turns 50 --base-url {provider.url} --budget 3000", code=1)
    assert len(provider.requests) == 3 and "the budget is spent" in report["notices"][0]


def test_a_budget_stops_a_server_that_reports_no_usage(loadtest, provider):
    provider.defaults["turn"] = Say(usage={})
    report = loadtest.report(BRISK, f"--sessions 1 --compare --base-url {provider.url} --budget 100000", code=1)
    assert len(provider.requests) == 1 and "reports no usage" in report["notices"][-1]


def test_a_server_that_refuses_everything_ends_the_run_early(loadtest, provider):
    provider.defaults["turn"] = Fail(404, {"error": {"message": "no such model \x1b[2J"}})
    result = loadtest(BRISK, f"--turns 50 --compare --base-url {provider.url}", code=1)
    assert "no such model" in result.stderr and "\x1b" not in result.output
    assert len(provider.requests) < 10


def test_the_simulator_is_labelled_as_such_behind_a_url(loadtest):
    command = [sys.executable, "-m", "stillframe", "simulate", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            report = loadtest.report(BRISK, f"--base-url {url} --model claude-opus-5-5 --api-mode anthropic_messages")
        finally:
            server.kill()
    assert report["simulated"] and report["runs"][0]["reusable_read_rate"] == 1


@pytest.mark.parametrize(("budget", "message"), [("", "--budget TOKENS"), (" --budget 100", "over the budget of 100")])
def test_an_address_off_loopback_gets_an_estimate_and_no_connection(loadtest, monkeypatch, budget, message):
    attempts = []

    def forbidden(*arguments, **options):
        attempts.append(arguments)
        raise OSError("this test allows no network")

    monkeypatch.setattr(socket, "getaddrinfo", forbidden)
    monkeypatch.setattr(socket.socket, "connect", forbidden)
    estimate, refusal = loadtest(BRISK, f"--base-url http://models.invalid/v1{budget}", code=1).stderr.splitlines()[-2:]
    assert int(re.search(r"([\d,]+) tokens", estimate)[1].replace(",", "")) > 6 * 1200
    assert message in refusal and "nothing was sent" in refusal and not attempts


def test_a_server_needs_a_url_a_model_and_a_key_that_is_set(loadtest, provider):
    assert "--base-url must be a URL" in loadtest.refusal("--base-url not-a-url")
    assert "needs --model" in loadtest.refusal(f"--base-url {provider.url}")
    assert "--api-key-env" in loadtest.refusal(BRISK, f"--base-url {provider.url} --api-key-env UNSET_KEY")
    assert not provider.requests


def test_the_simulator_is_within_three_points_of_llama_cpp(loadtest, llama):
    workload = "--model smollm2 --context-length 8192 --sessions 1 --turns 8 --think-seconds 0 --tool-calls 0"
    workload += " --prompt-tokens 500 --user-tokens 8 --reply-tokens 6 --memory-writes 0 --hand-edits 0.3"
    real, simulated = loadtest.run(workload, f"--base-url {llama}"), loadtest.run(workload, "--capacity inf")
    assert real["misses"] == simulated["misses"] == {"first_request": 1}
    assert real["token_hit_rate"] == pytest.approx(simulated["token_hit_rate"], abs=0.03)
