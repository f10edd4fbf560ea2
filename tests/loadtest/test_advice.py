"""The answer with which a report starts, the gate on cost, and caches of your own."""

import json

import pytest
import yaml

from tests.support.files import write

PAUSING = "--sessions 1 --turns 5 --think-seconds 500 --tool-calls 0 --memory-writes 0 --hand-edits 0.5"


@pytest.fixture(scope="module")
def comparison(loadtest):
    return loadtest.report(PAUSING, "--compare")


def test_the_advised_config_saves_what_the_report_says(loadtest, comparison, home):
    advice = comparison["advice"]
    write(home / "config.yaml", advice["config"])
    settings = loadtest.report("--sessions 1 --turns 1 --from-home", home)["scenario"]
    flags = " ".join(f"--{key.replace('_', '-')} {settings[key]}" for key in ("on_drift", "cache_ttl", "keep_alive"))
    saving = loadtest.run(PAUSING)["cost"] - loadtest.run(PAUSING, flags)["cost"]
    assert advice["saving"] == pytest.approx(saving) and saving > 0
    sections = yaml.safe_load(advice["config"])
    assert advice["settings"] == {f"{name}.{key}": to for name in sections for key, to in sections[name].items()}


def test_advice_never_saves_money_by_leaving_more_turns_stale(loadtest, tmp_path):
    report = loadtest.report(PAUSING, "--compare --scenario", write(tmp_path / "s.yaml", "on_drift: rebuild"))
    assert report["runs"][0]["stale_turns"] and report["scenario"]["on_drift"] == "rebuild"
    assert report["advice"]["settings"]["context.on_drift"] == "notify"
    assert "Check that yours acts on it" in report["advice"]["remarks"][0]


def test_one_run_starts_with_its_cost_and_its_commonest_miss(loadtest):
    run, answer = loadtest.run(PAUSING), " ".join(loadtest(PAUSING).stdout.split("\n\n")[0].split())
    assert f"${run['cost']:.4f}" in answer and f"{run['misses']['ttl_expired']} came after the cache had" in answer


def test_max_cost_passes_the_cheap_prompt_and_fails_the_one_with_the_better_hit_rate(loadtest):
    brisk = "--sessions 1 --turns 4 --think-seconds 5 --max-cost 0.03"
    small = loadtest.run(brisk, "--prompt-tokens 1000")
    failed = loadtest(brisk, "--prompt-tokens 20000 --json", code=1)
    assert json.loads(failed.stdout)["token_hit_rate"] > small["token_hit_rate"]
    assert "is over --max-cost 0.03" in failed.stderr
    assert "has no price" in loadtest(brisk, "--model my-own", code=1).stderr


def test_a_sweep_in_tokens_names_the_smallest_cache_that_is_enough(loadtest, tmp_path):
    workload, log = "--sessions 3 --turns 3 --think-seconds 900 --tool-calls 0", tmp_path / "receipts.jsonl"
    report = loadtest.report(workload, "--capacity-tokens inf,1600,32k --receipts", log)
    runs = {run["capacity_tokens"]: run for run in report["runs"]}
    assert runs[1600]["token_hit_rate"] < runs[32_000]["token_hit_rate"] == runs[None]["token_hit_rate"]
    assert "a cache of 32,000 tokens" in report["advice"]["summary"]
    assert runs[1600]["misses"] == {"first_request": 3, "evicted": 6} and "ttl_expired" not in log.read_text()
    assert {run["cost"] for run in runs.values()} == {None}
    assert loadtest.run(workload, "--capacity 100") == runs[1600]


def test_from_home_says_what_it_leaves_out(loadtest, home):
    write(home / "config.yaml", "mcp_servers: {files: {command: never-run}}")
    warning = loadtest("--sessions 1 --turns 1 --from-home", home).stderr
    assert all(word in warning for word in ("pauses", "tools", "hooks", "MCP servers", "--replay"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--compare --keep-alive auto", "--keep-alive does not apply to --compare"),
        ("--replay . --turns 3", "--turns does not apply to --replay"),
        ("--capacity-tokens 5", "at least one block, of 16 tokens"),
        ("--capacity 5 --capacity-tokens 80", "give one of them"),
        ("--capacity-tokens 1k --max-cost 1", "--max-cost is for a provider's cache"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(loadtest, arguments, message):
    assert message in loadtest.refusal(arguments)
