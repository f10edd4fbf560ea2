"""Two real replicas under load, through every fault of benchmarks/failover.py. No time is asserted."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from benchmarks.failover import FAULTS
from tests.support import replicas
from tests.support.files import write
from tests.support.postgres import missing, program


def require(front):
    program("initdb")
    if front == "haproxy":
        program("haproxy")
    elif not importlib.util.find_spec("ray"):
        missing("the ray extra")
    elif subprocess.run([program("unshare"), *replicas.ISOLATED[1:], "true"], capture_output=True).returncode:
        missing("permission to make a network namespace, and iproute2")


def failover(*arguments):
    command = [sys.executable, "-m", "benchmarks.failover", *arguments]
    with subprocess.Popen(command, cwd=replicas.ROOT, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            return json.load(process.stdout)
        finally:
            with suppress(ProcessLookupError):  # after a timeout, its servers would otherwise stay
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("front", ["haproxy", "ray"])
def test_no_fault_loses_doubles_or_forks_what_was_acknowledged(front, long):
    if front == "ray" and not long:
        pytest.skip("Ray is slow to start and to notice a fault; needs --long")
    require(front)
    report = failover("--front", front, "--sessions", "16", "--faults", *FAULTS)
    assert report["problems"] == []
    assert report["turns"] > 30 * len(FAULTS) and report["memory_writes"] > 8 * len(FAULTS)
    moves = {fault: figures["moves"] for fault, figures in report["faults"].items()}
    assert moves["none"] == 0, "the front gave no affinity"
    least = {"move": 2, "kill": 1, "pause": 1}
    assert all(moves[fault] >= least.get(fault, 0) for fault in FAULTS), "a fault moved no session"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("{}", "config.yaml: replicas need a postgresql:// URL"),
        ("{sessions: {store: 'postgresql:///unused'}, memory: {provider: postgres}}", "set STILLFRAME_API_KEY"),
    ],
)
def test_ray_refuses_a_home_on_which_replicas_would_disagree(home, tmp_path, config, cause):
    require("ray")
    write(home / "config.yaml", config)
    command = [*replicas.ISOLATED, *replicas.SERVE_RUN, f"home={home}"]
    result = subprocess.run(command, env=os.environ | replicas.ray_variables(tmp_path), capture_output=True, text=True)
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr
