"""The package as users get it: in a new environment, with no extra, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")

# Every module that needs no extra, including those that are imported only on first use.
IMPORT_ALL = """
import importlib, pkgutil, stillframe, stillframe_actors
for package in (stillframe, stillframe_actors):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not any(part in module.name for part in ("stillframe.server", ".mcp.con", ".postgres", "__main__")):
            importlib.import_module(module.name)
"""

pytestmark = [
    pytest.mark.skipif(not UV and not os.environ.get("CI"), reason="needs uv"),
    pytest.mark.timeout(600),
]


def run(*command):
    variables = os.environ | {"UV_CACHE_DIR": str(ROOT / ".cache/uv"), "PYTHONPATH": ""}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_install(requirement):
    run(UV, "venv", "--python", sys.executable, "env")
    run(UV, "pip", "install", "--python", "env/bin/python", "-c", ROOT / "constraints.txt", requirement)
    report = json.loads(run("env/bin/stillframe", "lab", "--json"))
    assert report["passed"] and report["simulated"]
    [installed] = Path("env").glob("lib/*/site-packages")
    assert sorted(path.name for path in installed.glob("stillframe*") if "-" not in path.name) == [
        "stillframe",
        "stillframe_actors",
    ]
    assert not (installed / "runtime").exists() and not (installed / "actors").exists()


def test_a_wheel_runs_the_lab_and_a_chat_and_has_all_that_it_imports(project):
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", "dist", ROOT)
    check_install(*project.glob("dist/*.whl"))
    assert "[simulator]" in run("env/bin/stillframe", "chat", "--provider", "simulator", "-q", "Hi")
    run("env/bin/python", "-c", IMPORT_ALL)


@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a git checkout")
def test_an_install_from_git_runs_the_lab():
    check_install(f"git+{ROOT.as_uri()}")
