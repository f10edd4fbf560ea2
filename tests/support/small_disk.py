"""Running a program whose home is a file system that can really fill up."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PREAMBLE = """
import anyio, os, pathlib, subprocess, sys, pytest
from stillframe import MemoryWriteError, Runtime, StoreError
from tests.reliability.victim import Model
home = pathlib.Path(sys.argv[1])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", home], check=True)
"""


def on_a_small_disk(home, backend, program):
    """Run the program's `main` with 2 MiB for its home, in a mount namespace of its own."""
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    script = f"{PREAMBLE}{program}\nanyio.run(main, backend={backend!r})"
    subprocess.run(["unshare", "-rm", sys.executable, "-c", script, home], cwd=ROOT, check=True)
