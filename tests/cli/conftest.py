import json
import os
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from stillframe.cli import main
from stillframe.config.presets import PRESETS
from tests.cli.terminal import Terminal
from tests.support.files import write

COMMAND = (sys.executable, "-m", "stillframe")


class Cli:
    """The command in this process, which is quick. `terminal` and `spawn` start a real one."""

    def __call__(self, *words, input=None, status=0, color=False):
        result = CliRunner().invoke(main, list(map(str, words)), input, catch_exceptions=False, color=color)
        assert result.exit_code == status, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def error(self, *words, **options):
        """The one line that a refused command prints."""
        [line] = self(*words, status=1, **options).stderr.splitlines()
        assert line.startswith("Error: ")
        return line

    def session(self, *lines, profile="default"):
        """Chat these lines, and return the session's ID."""
        self("chat", "-p", profile, input="\n".join(lines))
        return self.json("sessions", "list", "-p", profile)[0]["id"]


@pytest.fixture(autouse=True)
def project(no_real_home_or_keys, tmp_path, home, monkeypatch):
    """Every command runs in an empty project folder, on the test's home."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("STILLFRAME_HOME", str(home))
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "project"


@pytest.fixture
def cli(provider, monkeypatch):
    """Hosted providers lead to the mock, so that a check that fails cannot send them anything."""
    for name, preset in PRESETS.items():
        if preset.base_url:
            monkeypatch.setitem(PRESETS, name, preset._replace(base_url=f"{provider.url}/{name}/v1"))
    return Cli()


@pytest.fixture
def configure(home, provider):
    """Point config.yaml at the mock provider. Call it to add sections."""

    def configure(**sections):
        write(home / "config.yaml", yaml.safe_dump(provider.config(**sections)))

    configure()
    return configure


@pytest.fixture
def terminal():
    opened = []

    def start(*words):
        opened.append(Terminal([*COMMAND, *words]))
        return opened[-1]

    yield start
    for each in opened:
        each.child.close(force=True)


@pytest.fixture
def spawn():
    started = []

    def start(*words, **variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen([*COMMAND, *words], env=os.environ | variables, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
