"""`python -m benchmarks` and its report, at tiny size. No test here asserts a timing."""

import json
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from benchmarks import __main__ as command
from benchmarks import report, runner
from benchmarks.mock import ROOT
from benchmarks.rows import ROWS, Case, Row, Target

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")

QUICK = Row("turns", "Quick", "turns", [Case("httpx floor", "floor")], [], {"sessions": 1, "turns": 1})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.json"


def run(path, *arguments):
    return command.main(["--tiny", "--json", str(path), *arguments])


def saved(path):
    return json.loads(path.read_text())["rows"]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_each_row_runs_and_measures_every_target_that_needs_no_peer(row, path, capsys, long, monkeypatch):
    if row.name == "neighbours" and not long:  # each kind of noise takes seconds
        monkeypatch.setattr(command, "ROWS", [row := replace(row, cases=row.cases[:1], targets=row.targets[:1])])
    if row.scenario == "streams" and row.name != "capacity" and not long:
        pytest.skip("it differs from the row `capacity` only in its options; needs --long")
    assert run(path, "--only", row.name) == 0
    result, ours = saved(path)[row.name], [case.label for case in row.cases if not case.peer]
    assert list(result["cases"]) == ours
    for target, verdict in zip(row.targets, result["verdicts"], strict=True):
        assert (verdict["value"] is not None) == (set(target.against) <= set(ours))
        assert set(target.against) <= {case.label for case in row.cases}
    assert row.title in capsys.readouterr().out


def test_cases_take_turns_in_alternating_order(path, monkeypatch):
    order = []

    def sample(scenario, case, options, isolate):
        order.append(case.label)
        return {"ms": len(order)}

    monkeypatch.setattr(runner, "_sample", sample)
    monkeypatch.setattr(command, "ROWS", [replace(QUICK, cases=[Case("a", "floor"), Case("b", "floor")])])
    assert run(path, "--repeats", "3") == 0
    assert order == list("abbaab")
    figure = saved(path)["turns"]["cases"]["a"]["figures"]["ms"]
    assert figure == {"median": 4, "low": 1, "high": 5, "samples": [1, 4, 5]}


def test_a_case_that_fails_is_reported_and_the_others_still_run(path, monkeypatch, capsys):
    cases, targets = [Case("Absent", "absent"), *QUICK.cases], [Target("httpx floor", "cpu_ms", ("Absent",), 2)]
    monkeypatch.setattr(command, "ROWS", [replace(QUICK, cases=cases, targets=targets)])
    assert run(path) == 1
    printed = capsys.readouterr().out
    assert "No module named 'benchmarks.subjects.absent'" in printed
    assert "not measured" in printed
    assert saved(path)["turns"]["cases"]["httpx floor"]["figures"]["requests_per_turn"]["median"] == 1


def test_a_run_that_is_cut_keeps_its_rows_and_can_be_finished_and_plotted(path, monkeypatch, tmp_path, capsys):
    def run_row(row, **options):
        if row.name == "second":
            raise KeyboardInterrupt
        return real(row, **options)

    real = runner.run_row
    monkeypatch.setattr(command, "ROWS", [QUICK, replace(QUICK, name="second")])
    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_row", run_row)
        assert run(path) == 130
    first = saved(path)
    assert list(first) == ["turns"]
    assert run(path, "--only", "second") == 0
    assert list(saved(path)) == ["turns", "second"]
    assert saved(path)["turns"] == first["turns"]

    capsys.readouterr()
    assert report.main([str(path), "--svg", str(tmp_path / "plot.svg")]) == 0
    assert capsys.readouterr().out.count("### Quick") == 2
    text = "".join(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert "tiny run" in text
    label = text.partition("httpx floor: ")[2].partition("CPU")[0]
    assert float(label) == pytest.approx(first["turns"]["cases"]["httpx floor"]["figures"]["cpu_ms"]["median"], 0.01)


FULL = '{"machine": {"processor": "p", "cores": 1, "system": "s", "python": "3"}, "tiny": false, "rows": {"ram": %s}}'
EMPTY_ROW = '{"title": "", "revision": "", "started": "", "seconds": 1, "load_before": 0, "cases": {}, "verdicts": []}'


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('{"name": "some other file"}', "does not hold benchmark results"),
        (FULL % EMPTY_ROW, "holds full-size results"),
        (FULL.replace("false", "true") % EMPTY_ROW, "another machine"),
    ],
)
def test_a_file_that_a_run_would_spoil_is_left_alone(content, problem, path, capsys):
    path.write_text(content)
    assert run(path, "--only", "depth") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert problem in line
    assert str(path) in line
    assert path.read_text() == content


@pytest.mark.parametrize("arguments", [["--repeats", "0"], ["--repeats", "many"], ["--only", "speed"]])
def test_a_bad_argument_is_named(arguments, path, capsys):
    with pytest.raises(SystemExit):
        run(path, *arguments)
    assert f"argument {arguments[0]}" in capsys.readouterr().err


@pytest.mark.skipif(len(socket.if_nameindex()) == 1, reason="this machine has only loopback")
def test_a_peer_refuses_to_run_where_there_is_a_network():
    arguments = [sys.executable, "-c", "import benchmarks.subjects.peers"]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert "no network but loopback" in done.stderr
