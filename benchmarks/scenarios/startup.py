"""The wall time of a new process, interpreter start included. One untimed run fills the bytecode and file caches."""

import subprocess
import sys
import time
from pathlib import Path


def _run_ms(command, folder):
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - began) * 1000


def _timed(command, folder, samples):
    return {"ms": [_run_ms(command, folder) for _ in range(samples + 1)][1:]}


async def importing(subject, folder, *, samples=1):
    return _timed([sys.executable, "-c", f"import {subject.IMPORT}"], folder, samples)


async def command_help(subject, folder, *, samples=1):
    return _timed([Path(sys.executable).with_name("stillframe"), "--help"], folder, samples)
