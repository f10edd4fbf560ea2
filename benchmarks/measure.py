"""One scenario on one subject, in this process: `python -m benchmarks.measure turns stillframe sessions=50`.

It prints the figures as JSON. The suite runs this for each sample; run it by hand to profile.
"""

import argparse
import cProfile
import importlib
import json
import pstats
import sys
import tempfile
from functools import partial
from pathlib import Path

import anyio

from . import mock

# Not /tmp, which may be in RAM and make a commit look free. Nor the checkout, where Hermes Agent would also run git.
SCRATCH = Path("/var/tmp")


def option(text):
    name, value = text.split("=", 1)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.measure", description=__doc__)
    parser.add_argument("scenario", help="MODULE.FUNCTION in benchmarks/scenarios")
    parser.add_argument("subject", help="a module of benchmarks/subjects")
    parser.add_argument("options", nargs="*", type=option, metavar="NAME=VALUE", help="sizes, or backend=trio")
    parser.add_argument("--profile", action="store_true", help="print the main thread's top costs")
    parser.add_argument("--scratch", type=Path, default=SCRATCH, help="where the homes and databases go")
    arguments = parser.parse_intermixed_args()
    options = dict(arguments.options)
    backend = options.pop("backend", "asyncio")
    module, _, function = arguments.scenario.partition(".")
    try:
        scenario = getattr(importlib.import_module(f"benchmarks.scenarios.{module}"), function or module)
        subject = importlib.import_module(f"benchmarks.subjects.{arguments.subject}")
    except (ModuleNotFoundError, AttributeError) as error:
        parser.error(str(error))
    mock.allow_many_sockets()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.scratch.absolute()) as folder:
        run = partial(anyio.run, partial(scenario, subject, Path(folder), **options), backend=backend)
        if arguments.profile:
            figures = (profiler := cProfile.Profile()).runcall(run)
            pstats.Stats(profiler, stream=sys.stderr).sort_stats("tottime").print_stats(40)
        else:
            figures = run()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
