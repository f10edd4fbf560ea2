"""The lab on the simulator and on a mock. tests/test_real_model.py runs it on llama.cpp."""

import json
import tempfile
from pathlib import Path

import pytest

from stillframe.lab import bench
from tests.support.provider import Fail, calls

DIALECTS = ["chat_completions", "anthropic_messages", "responses"]


def steps_of(report):
    return {step["name"]: step for experiment in report["experiments"] for step in experiment["steps"]}


def test_the_table_shows_the_three_layers_and_leaves_no_file(cli, home, project, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(project))
    shown = cli("lab").stdout
    rows = [" ".join(line.split()) for line in shown.splitlines()]
    for start in (
        "Edit USER.md, ask Grace Ada Ada kept",
        "Ask again Grace Grace Grace rebuilt",
        "Edit, with notify no once kept",
        "Profile read-only* both files only MEMORY.md on disk",
        "Memory off* neither neither in RAM",
        "Every boundary held",
    ):
        assert any(row.startswith(start) for row in rows), shown
    assert "not a real model" in shown
    assert [*home.iterdir(), *project.iterdir(), *Path.home().iterdir()] == []


@pytest.mark.parametrize("api_mode", DIALECTS)
def test_every_boundary_holds_on_the_simulator(cli, api_mode):
    report = cli.json("lab", "--api-mode", api_mode)
    assert (report["passed"], report["simulated"], report["api_mode"]) == (True, True, api_mode)
    edited = steps_of(report)["Edit USER.md, ask"]
    assert "Ada" in json.dumps(edited["request"]) and "Grace" not in json.dumps(edited["request"])
    assert (edited["receipt"]["cache"], edited["receipt"]["stale"]) == ("hit", ["USER.md"])
    assert steps_of(report)["Ask again"]["receipt"]["miss_cause"] == "rebuild"


def test_the_report_holds_the_very_requests_that_the_provider_got(cli, provider):
    report = cli.json("lab", "--base-url", provider.url, "--model", "mock")
    assert [step["request"] for step in steps_of(report).values()] == [request.json for request in provider.requests]
    assert not report["simulated"]


def test_a_model_that_calls_tools_unasked_does_not_spoil_the_experiments(cli, provider):
    provider.script(calls(("memory", {"action": "add", "target": "user", "content": "Is called Edith."})))
    assert cli.json("lab", "--base-url", provider.url, "--model", "mock")["passed"]


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"context": {"on_drift": "rebuild"}}, "'Edit USER.md, ask': expected that the system prompt names only Ada"),
        ({"context": {"on_drift": "hold"}}, "'Edit, with notify': expected that history has it once"),
        ({"memory": {"user_profile_enabled": True}}, "'Profile read-only': expected that the agent can write only"),
        ({"memory": {"memory_enabled": True}}, "'Memory off': expected that the request carries neither"),
        ({"sessions": {"persist": True}}, "'Memory off': expected that the transcript is in no file"),
    ],
)
def test_the_lab_fails_on_a_runtime_that_breaks_a_boundary(cli, provider, monkeypatch, fault, complaint):
    """The runtime is made to misbehave by settings that the experiments know nothing of."""
    for section, values in fault.items():
        monkeypatch.setitem(bench._CONTROLS, section, bench._CONTROLS.get(section, {}) | values)
    shown = cli("lab", "--base-url", provider.url, "--model", "mock", status=1).stdout
    assert f"BROKEN at {complaint}" in shown
    assert "Every boundary held" not in shown


def test_a_provider_that_refuses_ends_the_lab_with_one_line(cli, provider):
    provider.script(Fail(401))
    assert "401" in cli.error("lab", "--base-url", provider.url, "--model", "mock")
    assert "--model" in cli.error("lab", "--base-url", provider.url)
