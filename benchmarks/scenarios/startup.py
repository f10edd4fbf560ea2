"""The wall time of a new process, interpreter start included. One untimed run fills the bytecode and file caches."""

import subprocess
import sys
import time
from pathlib import Path


def _run_ms(command, folder):
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - began) * 1000


def _timed(command, folder):
    _run_ms(command, folder)
    return {"ms": _run_ms(command, folder)}


async def importing(subject, folder):
    return _timed([sys.executable, "-c", subject.IMPORT], folder)


async def command_help(subject, folder):
    return _timed([Path(sys.executable).with_name("stillframe"), "--help"], folder)
