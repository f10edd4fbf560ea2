"""Replaying recorded traffic."""

import json
import os
import signal

import pytest

from stillframe.simulator.lru import BlockLRU
from tests.support.files import write
from tests.support.outside_data import MOONCAKE, WEKA, needs

HEADER = "time,session,input_tokens,output_tokens\n"


def rates(report):
    return [run["token_hit_rate"] for run in report["runs"]]


def reads(report):
    return [run["cache_read_tokens"] for run in report["runs"]]


def mooncake(*requests):
    """Each request is its time in seconds, its length and its blocks."""
    rows = [{"timestamp": t * 1000, "input_length": n, "output_length": 1, "hash_ids": ids} for t, n, ids in requests]
    return "".join(json.dumps(row) + "\n" for row in rows)


def weka(*requests, indent=None, **fields):
    return json.dumps({"block_size": 10, **fields, "requests": requests}, indent=indent) + "\n"


def asked(seconds, *blocks):
    return {"t": seconds, "in": 10 * len(blocks), "out": 1, "hash_ids": blocks}


@needs(MOONCAKE)
def test_the_mooncake_trace_gives_the_reference_hit_rates(loadtest):
    report = loadtest.report("--trace", MOONCAKE, "--capacity inf,100k,50k,30k,10k,1000")
    assert rates(report) == pytest.approx([0.3736, 0.3708, 0.3615, 0.3321, 0.2153, 0.0454], abs=0.0001)
    assert (report["requests"], report["token_hit_rate"], report["notices"]) == (12_031, rates(report)[0], [])


@needs(WEKA)
def test_weka_sessions_hit_what_each_has_seen_before(loadtest):
    read = total = 0
    for path in WEKA.glob("*.json"):
        seen = set()
        for request in json.loads(path.read_text())["requests"]:
            blocks = request["hash_ids"]
            read += min(
                64 * next((n for n, block in enumerate(blocks) if block not in seen), len(blocks)), request["in"]
            )
            total += request["in"]
            seen.update(blocks)
    unlimited, five_minutes = rates(loadtest.report("--trace", WEKA, "--ttl inf,5m"))
    assert unlimited == read / total > five_minutes


def test_a_sweep_tries_each_capacity_with_each_ttl(loadtest, tmp_path):
    trace = write(
        tmp_path / "t.jsonl", mooncake((0, 1000, [1, 2]), (10, 500, [3]), (100, 1000, [1, 2]), (101, 600, [1, 4]))
    )
    report = loadtest.report("--trace", trace, "--capacity 3 --capacity 2 --ttl 2m,60")
    assert [(run["capacity_blocks"], run["ttl_seconds"]) for run in report["runs"]] == [
        (3, 120),
        (3, 60),
        (2, 120),
        (2, 60),
    ]
    assert reads(report) == [1000 + 512, 512, 512, 512]


def test_a_use_renews_a_block(loadtest, tmp_path):
    trace = write(tmp_path / "t.jsonl", mooncake(*[(seconds, 512, [1]) for seconds in (0, 50, 100, 161)]))
    assert reads(loadtest.report("--trace", trace, "--ttl 1m")) == [2 * 512]


def test_lines_out_of_order_and_another_block_size_are_reported(loadtest, tmp_path):
    trace = write(tmp_path / "t.jsonl", mooncake((9, 48, [1, 2, 3]), (5, 48, [1, 2, 4])))
    late, misfit = loadtest.report("--trace", trace)["notices"]
    assert "before an earlier line" in late and "--block-tokens" in misfit
    assert reads(loadtest.report("--trace", trace, "--block-tokens 16")) == [32]


def test_a_trace_that_names_its_block_size_keeps_it(loadtest, tmp_path):
    line = '{"timestamp": 0, "block_size": 16, "input_length": 32, "hash_ids": [1, %d]}\n'
    assert reads(loadtest.report("--trace", write(tmp_path / "t.jsonl", line % 2 + line % 3))) == [16]
    for size, read in ((10, 10), (None, 5)):
        trace = write(tmp_path / "t.json", weka(asked(0, 1), asked(1, 1), block_size=size))
        assert reads(loadtest.report("--trace", trace, "--block-tokens 5")) == [read]


@pytest.mark.parametrize(("scope", "read"), [("local", 0), ("global", 20)])
def test_weka_block_ids_are_shared_between_sessions_only_if_global(loadtest, tmp_path, scope, read):
    session = weka(asked(0, 1, 2), hash_id_scope=scope)
    write(tmp_path / "folder/a.json", session)
    write(tmp_path / "folder/b.json", weka(asked(0, 1, 2), hash_id_scope=scope, indent=2))
    assert reads(loadtest.report("--trace", tmp_path / "folder")) == [read]
    assert reads(loadtest.report("--trace", write(tmp_path / "both.jsonl", session * 2))) == [read]


@pytest.mark.parametrize("times", [(0, 5), (100, 105), (99.9999, 105)])
def test_a_sub_agents_requests_fall_between_its_parents(loadtest, tmp_path, times):
    agent = {"t": 100, "type": "subagent", "requests": [asked(seconds, 1, 7) for seconds in times]}
    trace = write(tmp_path / "t.json", weka(asked(0, 1), agent, asked(150, 1)))
    report = loadtest.report("--trace", trace, "--ttl 60")
    assert (report["requests"], reads(report)) == (4, [20 + 10])


def test_in_a_csv_a_prompt_extends_its_sessions_last_unless_it_is_shorter(loadtest, tmp_path):
    trace = write(tmp_path / "t.csv", HEADER + "400,a,1500,9\n0,a,1000,9\n1,b,2000,9\n410,a,700,9\n420,a,800,9\n")
    assert reads(loadtest.report("--trace", trace, "--ttl inf,5m")) == [1000 + 700, 700]
    assert reads(loadtest.report("--trace", trace, "--capacity 30,29 --block-tokens 100")) == [1000 + 700, 700]


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftime,session,input_tokens,output_tokens\r\n0,a,100,1\r\n90,a,300,1\r\n\r\n",
        "Usage export\n\nSession;Time;Input Tokens;Output Tokens;Note\na;0;100;1;\na;90;300.0;1;x\n;;;;\n",
        '"time"\t"session"\t"input_tokens"\t"output_tokens"\n0\t"a\tb"\t100\t1\n90\t"a\tb"\t300\t1',
        '"cost, usd",time,session,input_tokens,output_tokens,ms\n1,0,a,100,1,7\n1,90,a,300,1,7\n',
        HEADER + "0,a,100,1\n" + HEADER + "90,a,300,1\n",
        pytest.param(f"prompt,{HEADER}{'x' * 200_000},0,a,100,1\n,90,a,300,1\n", id="a long prompt"),
        HEADER + "2027-01-31T09:30:00Z, a, 100, 1\n2027-01-31 10:31:30+01:00, a, 300, 1\n",
    ],
)
def test_a_csv_may_come_from_a_spreadsheet(loadtest, tmp_path, text):
    report = loadtest.report("--trace", write(tmp_path / "t.csv", text), "--ttl 90,89")
    assert rates(report) == [0.25, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (mooncake((0, 5, [1])) + '\n{"timestamp": 1, "input_le', "line 3"),
        (mooncake((0, 5, [1]), (1, -5, [1])), "line 2: Expected `int` >= 0 - at `$.input_length`"),
        ('{"timestamp": 1, "input_length": 5}', "line 1: Object missing required field `hash_ids`"),
        (weka(asked(0, 1)) + weka({"t": 3}), "line 2: the request at t=3 needs"),
        ('{\n\n "requests": [\n  {"t": 0 "in": 5}\n ]\n}', "line 4"),
        (HEADER + "0,a,5,1\n1,a,five,1\n", "line 3: input_tokens must be a whole number"),
        (HEADER + "0,a,5\n", "line 2: 3 values"),
        (HEADER + "0,a,1,200,7\n", "line 2: 5 values"),
        (HEADER + "0,,5,1\n", "line 2: the session is empty"),
        (HEADER + "01/02/2027,a,5,1\n", "line 2: time must be seconds or ISO 8601"),
        (HEADER + "1800000000000,a,5,1\n", "divide milliseconds by 1000"),
        (HEADER + "nan,a,5,1\n", "line 2: time"),
        ("when,who,tokens\n0,a,5\n", "line 1: expected"),
        (HEADER, "holds no requests"),
        ("", "is empty"),
        (HEADER.encode() + b"0,a,5,1\n1,caf\xe9,5,1\n", "line 3: not UTF-8"),
        (b"\x1f\x8b\x08\x00", "decompress it"),
    ],
)
def test_a_bad_trace_is_named_with_its_line(loadtest, tmp_path, text, message):
    refusal = loadtest.refusal("--trace", write(tmp_path / "bad.log", text))
    assert "bad.log" in refusal and message in refusal


def test_a_missing_trace_and_an_empty_folder_are_refused(loadtest, tmp_path):
    assert "gone.csv cannot be read" in loadtest.refusal("--trace", tmp_path / "gone.csv")
    assert "holds no .json files" in loadtest.refusal("--trace", tmp_path)


def test_no_trace_in_a_folder_is_passed_over(loadtest, tmp_path):
    for name in ("a.json", "b.JSON", "c.jsonl"):
        write(tmp_path / name, weka(asked(0, 1)))
    write(tmp_path / "._a.json", "a file manager's notes")
    assert loadtest.report("--trace", tmp_path)["requests"] == 3
    write(tmp_path / "d.json", "")
    assert "d.json is empty" in loadtest.refusal("--trace", tmp_path)


def test_a_report_never_overwrites_its_trace(loadtest, tmp_path):
    trace = write(tmp_path / "t.csv", text := HEADER + "0,a,5,1\n")
    assert "would be overwritten" in loadtest.refusal("--trace", trace, "--html", trace)
    assert trace.read_text() == text


def test_ctrl_c_reports_what_was_replayed_before_the_file_is_read_to_its_end(loadtest, tmp_path, monkeypatch):
    trace = write(tmp_path / "t.jsonl", mooncake(*[(seconds, 512, [1]) for seconds in range(9)]) + "never reached")
    store = BlockLRU.store

    def interrupting(cache, keys, now):
        store(cache, keys, now)
        if now == 4:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(BlockLRU, "store", interrupting)
    report = loadtest.report("--trace", trace, code=130)
    assert (report["interrupted"], report["requests"], rates(report)) == (True, 4, [0.75])
