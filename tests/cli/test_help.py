import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import click

from stillframe.cli import main

MANUAL = Path(__file__).parents[2] / "docs/cli.md"
OURS = ("lab", "chat", "status", "memory", "profile", "sessions", "forget")


def test_help_loads_no_library_but_click():
    def loaded(*words):
        run = subprocess.run([sys.executable, "-X", "importtime", *words], capture_output=True, text=True, check=True)
        return {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}

    modules = loaded("-m", "stillframe", "--help") - loaded("-c", "import click")
    packages = {name.partition(".")[0] for name in modules}
    assert packages - sys.stdlib_module_names - {"click"} == {"stillframe", "stillframe_actors"}
    assert not modules & {"asyncio", "sqlite3", "stillframe.runtime"}


def test_every_command_that_help_lists_has_help_of_its_own(cli):
    listed = re.findall(r"^  (\w+)  ", cli("--help").stdout.partition("Commands:")[2], re.MULTILINE)
    assert listed == [*OURS, "usage", "backup", "serve", "simulate", "loadtest", "audit"]
    for name in listed:
        assert f" {name} [OPTIONS]" in cli(name, "-h").stdout


def test_the_version_is_the_packages(cli):
    assert version("stillframe") in cli("--version").stdout


def test_a_misspelt_command_is_answered_with_the_nearest(cli):
    assert "Did you mean 'sessions'?" in cli("session", "list", status=2).stderr


def test_the_manual_names_every_subcommand_and_option():
    manual = MANUAL.read_text()
    for name in OURS:
        command = main.get_command(click.Context(main), name)
        leaves = {f"{name} {verb}": leaf for verb, leaf in getattr(command, "commands", {}).items()} or {name: command}
        leaves.pop("sessions copy", None)  # it is described with PostgreSQL
        for words, leaf in leaves.items():
            assert words in manual
            for option in leaf.params:
                assert isinstance(option, click.Argument) or option.opts[-1] in manual


def test_the_manuals_tour_gives_the_answers_that_it_promises(cli, monkeypatch):
    export, *commands = MANUAL.read_text().split("```")[1].splitlines()[1:]
    monkeypatch.setenv(*export.removeprefix("export ").split("="))
    shown = "".join(cli(*shlex.split(command)[1:]).output for command in commands)
    assert re.findall(r'says "The user.s name is (\w+)|(stale)', shown) == [
        ("Ada", ""),
        ("Ada", ""),
        ("", "stale"),
        ("Grace", ""),
    ]
