"""Generated workloads on the simulator."""

import itertools
import json
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from stillframe.simulator import Simulator
from tests.support.files import write

COMMAND = [sys.executable, "-m", "stillframe", "loadtest"]
EXAMPLE = Path(__file__).parents[2] / "examples/scenario.yaml"
TINY = "--sessions 2 --turns 3"

CHURN = """
sessions: 4
profiles: 2
turns: 30
think_seconds: 40
cache_ttl: 1h
prompt_tokens: 14000
context_length: 44000
memory_writes: 0.2
hand_edits: 0.2
restarts: 2
config: {limits: {idle_seconds: 20}}
"""


def receipts_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("policy", ["hold", "notify"])
def test_writes_edits_unloads_and_restarts_cause_no_miss_outside_a_rebuild(loadtest, tmp_path, policy):
    run = loadtest.run("--scenario", write(tmp_path / "churn.yaml", CHURN), f"--on-drift {policy}")
    assert (run["turns"], run["failed_turns"], run["restarts"]) == (120, 0, 2)
    assert run["memory_writes"] > 10 and run["hand_edits"] > 10
    assert run["misses"] == {"first_request": 4, "rebuild": run["requests"]["summary"]}
    assert run["reusable_read_rate"] == 1
    assert run["summary_hit_rate"] >= 0.95
    assert run["stale_turns"] > 60 if policy == "hold" else run["stale_turns"] == 0


def test_a_runtime_that_broke_the_prefix_would_be_caught(loadtest, monkeypatch):
    """The check above can fail: here every request gets a system prompt of its own."""
    post, count = Simulator.post, itertools.count()

    def spoiled(simulator, request):
        return post(simulator, replace(request, body=request.body.replace(b" the ", b" %d " % next(count), 1)))

    monkeypatch.setattr(Simulator, "post", spoiled)
    run = loadtest.run(TINY, "--think-seconds 1 --tool-calls 0 --memory-writes 0")
    assert run["misses"] == {"first_request": 2, "evicted": 4}
    assert run["warm_read_rate"] == 0


def test_the_totals_are_those_of_the_receipts_with_summaries_and_reviews(loadtest, tmp_path):
    log = tmp_path / "receipts.jsonl"
    run = loadtest.run("--sessions 2 --turns 14 --context-length 12000 --receipts", log)
    receipts = [line["receipt"] for line in receipts_in(log)]
    assert run["requests"] == Counter(receipt["purpose"] for receipt in receipts)
    assert set(run["requests"]) == {"turn", "summary", "review"}
    assert run["cost"] == pytest.approx(sum(receipt["cost"] for receipt in receipts))
    total = {name: sum(receipt["usage"][name] for receipt in receipts) for name in receipts[0]["usage"]}
    assert total == {name: run[name] for name in total}
    assert run["token_hit_rate"] == total["cache_read_tokens"] / total["input_tokens"]
    fresh = total["input_tokens"] - total["cache_read_tokens"] - total["cache_write_tokens"]
    paid_for = fresh + 0.05 * total["cache_read_tokens"] + 1.25 * total["cache_write_tokens"]
    assert run["cost"] == pytest.approx((2 * paid_for + 10 * total["output_tokens"]) / 1e6)
    assert all(receipt["simulated"] for receipt in receipts)


def test_compare_ranks_every_policy_and_ttl_on_the_same_work(loadtest):
    report = loadtest.report("--compare --sessions 2 --turns 9 --think-seconds 300 --hand-edits 0.5")
    runs = {(run["on_drift"], run["cache_ttl"]): run for run in report["runs"]}
    assert set(runs) == set(itertools.product(["hold", "notify", "rebuild_when_cold", "rebuild"], ["5m", "1h"]))
    assert (costs := [run["cost"] for run in report["runs"]]) == sorted(costs)
    assert len({(run["output_tokens"], run["hand_edits"], run["requests"]["turn"]) for run in runs.values()}) == 1
    hold, notify, cold, rebuild = (runs[policy, "5m"] for policy in ("hold", "notify", "rebuild_when_cold", "rebuild"))
    assert hold["stale_turns"] > cold["stale_turns"] > notify["stale_turns"] == rebuild["stale_turns"] == 0
    assert cold["cost"] == pytest.approx(hold["cost"], rel=0.02) and rebuild["cost"] > notify["cost"]
    assert hold["misses"]["ttl_expired"] and "ttl_expired" not in runs["hold", "1h"]["misses"]
    assert hold["rebuild_seconds"] is None and rebuild["rebuild_seconds"]["count"] == rebuild["misses"]["rebuild"]
    assert hold["first_token_miss_seconds"]["p95"] > hold["first_token_hit_seconds"]["p95"]
    assert report["notices"] == []


def test_compare_says_when_the_model_takes_no_ttl(loadtest):
    report = loadtest.report("--compare --sessions 1 --turns 2 --model gpt-6.2-sol")
    assert report["notices"] == ["cache_ttl made no difference to gpt-6.2-sol on this workload"]


def test_a_seed_gives_the_same_figures_in_another_process_even_with_faults(loadtest, tmp_path):
    faults = write(tmp_path / "faults.yaml", "simulator: {rate_limit_rate: 0.1, overload_rate: 0.1}")
    arguments = ["--scenario", faults, "--sessions=5", "--turns=6", "--arrival-rate=5", "--think-seconds=2"]
    here, other_seed = loadtest.run(*arguments, "--seed 7"), loadtest.run(*arguments, "--seed 8")
    child = subprocess.run([*COMMAND, *arguments, "--seed=7", "--json"], capture_output=True, check=True)
    assert json.loads(child.stdout)["runs"] == [here]
    assert here["requests"]["failed"] and here["input_tokens"] != other_seed["input_tokens"]


def test_days_pass_in_simulated_time_and_expire_the_cache(loadtest):
    run = loadtest.run("--sessions 1 --turns 6 --think-seconds 86400 --tool-calls 0 --memory-writes 0")
    assert run["seconds"] > 86_400
    assert run["misses"] == {"first_request": 1, "ttl_expired": 5}


def test_a_slow_server_cannot_hide_its_queue(loadtest, tmp_path):
    slow = write(tmp_path / "slow.yaml", "simulator: {first_token_seconds: 10, seconds_per_output_token: 0}")
    run = loadtest.run("--scenario", slow, "--sessions 1 --turns 8 --think-seconds 0 --tool-calls 0 --memory-writes 0")
    assert run["first_token_hit_seconds"]["p99"] == pytest.approx(80, abs=1)


def test_the_longest_reply_does_not_pass_for_a_stall(loadtest):
    run = loadtest.run("--sessions 1 --turns 1 --reply-tokens 100000 --tool-calls 0 --memory-writes 0")
    assert (run["turns"], run["output_tokens"]) == (1, 100_000)


def test_idle_sessions_are_unloaded(loadtest, tmp_path):
    brief = write(tmp_path / "brief.yaml", "config: {limits: {idle_seconds: 1}}")
    workload = "--sessions 8 --turns 2 --arrival-rate 0.05 --think-seconds 60"
    assert loadtest.run(workload)["peak_resident_sessions"] == 8
    assert loadtest.run(workload, "--scenario", brief)["peak_resident_sessions"] < 5


def test_the_model_sets_the_shortest_prompt_that_is_cached(loadtest):
    short = "--sessions 1 --turns 3 --think-seconds 5 --prompt-tokens 1000 --tool-calls 0 --memory-writes 0"
    assert loadtest.run(short, "--model claude-haiku-4-5")["misses"] == {"below_minimum": 3}
    assert loadtest.run(short, "--model claude-opus-5-5")["misses"] == {"first_request": 1}


@pytest.mark.parametrize(
    "model", ["gpt-6.2-sol", "gpt-6.2-sol --api-mode chat_completions", "anthropic/claude-sonnet-5.5", "my-own"]
)
def test_other_models_and_dialects_read_their_caches(loadtest, model):
    run = loadtest.run(TINY, f"--think-seconds 5 --tool-calls 1 --memory-writes 1 --model {model}")
    assert run["misses"] == {"first_request": 2} and run["memory_writes"] == 6
    assert (run["cost"] is None) == (model == "my-own")


def test_a_small_capacity_evicts(loadtest):
    workload = "--sessions 4 --turns 4 --arrival-rate 1 --think-seconds 20"
    assert "evicted" not in loadtest.run(workload, "--capacity inf")["misses"]
    assert loadtest.run(workload, "--capacity 200")["misses"]["evicted"]


def test_only_writes_that_happened_are_counted(loadtest, tmp_path):
    off = write(tmp_path / "off.yaml", "config: {memory: {memory_enabled: false}}")
    run = loadtest.run(TINY, "--memory-writes 1 --hand-edits 1 --scenario", off)
    assert (run["turns"], run["memory_writes"], run["stale_turns"]) == (6, 0, 0)


def test_flags_override_the_example_scenario(loadtest):
    scenario = loadtest.report("--scenario", EXAMPLE, TINY)["scenario"]
    assert (scenario["sessions"], scenario["turns"], scenario["tool_result_tokens"]) == (2, 3, 800)


def test_a_cache_flag_overrides_only_its_own_key_of_the_scenario(loadtest, tmp_path):
    small = write(tmp_path / "small.yaml", "simulator: {cache: blocks, capacity_blocks: 5, block_tokens: 64}")
    for flag, sizes in (("--block-tokens 32", (5, 32)), ("--capacity 9", (9, 64))):
        cache = loadtest.report("--sessions 1 --turns 1", flag, "--scenario", small)["scenario"]["simulator"]
        assert (cache["capacity_blocks"], cache["block_tokens"]) == sizes


def test_a_scenarios_section_may_be_commented_out(loadtest, tmp_path):
    scenario = write(tmp_path / "s.yaml", "config:\n  memory:\n    # nudge_interval: 5\nsimulator:\n  # cut_rate: 1\n")
    assert loadtest.run(TINY, "--scenario", scenario)["turns"] == 6


def test_a_burst_that_fills_a_sessions_queue_is_played_to_its_end(loadtest, tmp_path):
    scenario = write(tmp_path / "s.yaml", "config: {limits: {queued_turns: 2}}")
    run = loadtest.run("--sessions 1 --turns 10 --think-seconds 0 --scenario", scenario)
    assert (run["turns"], run["failed_turns"], run["complete"]) == (3, 7, True)


def test_injected_faults_never_end_a_run_early(loadtest, tmp_path):
    cuts = write(tmp_path / "cuts.yaml", "simulator: {cut_rate: 1}")
    assert loadtest.run(TINY, "--scenario", cuts, code=1)["failed_turns"] == 6


def test_from_home_keeps_the_homes_limit_on_its_prompt(loadtest, home):
    write(home / "config.yaml", "context_file_max_chars: 50000")
    write(home / "SOUL.md", "the " * 10_000)
    report = loadtest.report("--sessions 1 --turns 1 --tool-calls 0 --memory-writes 0 --from-home", home)
    assert report["runs"][0]["input_tokens"] > 10_000 and not report["notices"]


def test_from_home_sends_the_real_prompt_and_changes_nothing(loadtest, home, monkeypatch, scratch):
    write(home / "config.yaml", "model: {default: claude-opus-5-5, api_key: sk-secret}\ncontext: {on_drift: notify}")
    write(home / "SOUL.md", "You are the harbour master.")
    write(home / "skills/tides/SKILL.md", "---\nname: tides\ndescription: Read the tide tables\n---\nLook at the moon.")
    write(home / "memories/USER.md", "Belongs to the root profile.")
    write(home / "profiles/ada/memories/USER.md", "Sails a ketch.")
    write(home / "profiles/ada/memories/MEMORY.md", "The berth is number nine. " * 84)  # nearly full
    post, sent = Simulator.post, []
    monkeypatch.setattr(Simulator, "post", lambda self, request: sent.append(request) or post(self, request))

    def listing():
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in home.rglob("*")}

    before = listing()
    report = loadtest.report(TINY, "--memory-writes 1 --hand-edits 1 -p ada --from-home", home)
    assert listing() == before and not list(scratch.iterdir())
    assert (report["scenario"]["model"], report["scenario"]["on_drift"]) == ("claude-opus-5-5", "notify")
    assert report["runs"][0]["memory_writes"] == 6
    for text in (b"harbour master", b"Read the tide tables", b"Sails a ketch", b"number nine"):
        assert text in sent[0].body
    assert b"root profile" not in sent[0].body and "sk-secret" not in str(sent[0].headers)


def test_without_from_home_no_home_is_read_or_made(loadtest, home):
    assert "add --from-home" in loadtest(TINY, "--home", home).stderr
    assert not list(home.iterdir()) and not list(Path.home().iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_still_reports_and_cleans_up(tmp_path, scratch, stop):
    log, page = tmp_path / "receipts.jsonl", tmp_path / "report.html"
    command = [*COMMAND, "--sessions=10000", "--json", "--receipts", log, "--html", page]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            while child.poll() is None and not (log.exists() and log.stat().st_size):
                time.sleep(0.02)
            child.send_signal(stop)
            output, errors = child.communicate(timeout=120)
        finally:
            child.kill()
    report = json.loads(output)
    assert child.returncode == 130 and "interrupted" in errors and "Traceback" not in errors
    assert report["interrupted"] and report["runs"][0]["turns"] and not report["runs"][0]["complete"]
    assert "(partial)" in page.read_text() and not list(scratch.iterdir())


def test_min_hit_rate_is_a_gate(loadtest):
    rate = loadtest.report(TINY)["token_hit_rate"]
    loadtest(TINY, f"--min-hit-rate {rate}")
    failed = loadtest(TINY, f"--min-hit-rate {rate + 0.001}", code=1)
    assert "is below --min-hit-rate" in failed.stderr and "hold, 5m" in failed.stdout


def test_failed_turns_fail_the_gate_whatever_the_hit_rate(loadtest, tmp_path):
    cuts = write(tmp_path / "cuts.yaml", "simulator: {cut_rate: 0.2}\nconfig: {agent: {api_max_retries: 0}}")
    assert loadtest.run("--sessions 2 --turns 10 --scenario", cuts)["failed_turns"]
    assert "ended well" in loadtest("--sessions 2 --turns 10 --min-hit-rate 0 --scenario", cuts, code=1).stderr


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("sesions: 3", "unknown key 'sesions'; did you mean sessions?"),
        ("turns: many", "turns is 'many'"),
        ("memory_writes: 5", "memory_writes is '5'"),
        ("- 3", "must hold keys and values"),
        ("turns: 3\n  x: [", "line 2"),
        ("config: {sessions: {store: other.db}}", "unknown key 'sessions'"),
        ("config: {memory: {nudge_interval: often}}", "nudge_interval"),
        ("simulator: {cut_rat: 0.1}", "did you mean cut_rate?"),
        ("simulator: {cut_rate: -1}", "cut_rate"),
        ("sessions: 1000000\nturns: 1000", "over the limit of 10,000,000"),
    ],
)
def test_a_bad_scenario_is_refused_in_one_line(loadtest, tmp_path, scenario, message):
    assert message in loadtest.refusal("--scenario", write(tmp_path / "bad.yaml", scenario))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sessions 0", "--sessions"),
        ("--think-seconds nan", "--think-seconds"),
        ("--scenario missing.yaml", "missing.yaml does not exist"),
        ("--from-home missing", "missing does not exist"),
        ("--html missing/report.html", "cannot be written"),
        ("--html out --receipts out", "would be overwritten"),
        ("--compare --on-drift hold", "--on-drift does not apply to --compare"),
        ("--ttl 1h", "a workload takes --cache-ttl"),
        ("--capacity 1k,2k", "a sweep is for --trace"),
        ("--budget 5", "--budget needs --base-url"),
        ("--trace log.csv --sessions 3", "--sessions does not apply to --trace"),
    ],
)
def test_a_bad_or_idle_flag_is_refused_by_name(loadtest, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in loadtest.refusal(arguments)
