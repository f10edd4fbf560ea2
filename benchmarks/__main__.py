"""Measure Stillframe against its targets. docs/benchmarks.md gives the method."""

import argparse
import sys
from pathlib import Path

from . import environments, report, results, runner
from .mock import ROOT
from .results import Refused, Results
from .rows import ROWS

MOST_REPEATS = 100


def repeat_count(text):
    if not text.isdecimal() or not 1 <= int(text) <= MOST_REPEATS:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {MOST_REPEATS}")
    return int(text)


def parse(argv):
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", action="store_true", help="install the other runtimes and measure them too")
    parser.add_argument("--tiny", action="store_true", help="check that everything runs; the figures mean nothing")
    parser.add_argument(
        "--only",
        action="extend",
        nargs="+",
        choices=names,
        metavar="NAME",
        help=f"run these rows, and keep the others that the JSON file has: {', '.join(names)}",
    )
    parser.add_argument("--repeats", type=repeat_count, metavar="N", help="samples of each case (3, or 1 if tiny)")
    parser.add_argument("--json", type=Path, metavar="PATH", help="default: .cache/bench/results.json, or tiny.json")
    return parser.parse_args(argv)


def begin(path, tiny, keep):
    """Reading the file first also keeps a mistyped path from destroying some other file."""
    found = Results(runner.machine(), tiny)
    if not path.exists():
        results.save(found, path)  # fails now rather than after the first row
        return found
    earlier = results.load(path)
    if earlier.rows and tiny and not earlier.tiny:
        raise Refused(f"{path} holds full-size results; give a tiny run another --json")
    if keep and earlier.rows:
        if (earlier.machine, earlier.tiny) != (found.machine, tiny):
            raise Refused(f"{path} is from another machine or size, so --only cannot add to it; give another --json")
        found.rows = earlier.rows
    return found


def install_peers(rows):
    environments.check_isolation()
    packages = {}
    for peer in sorted({case.peer for row in rows for case in row.cases if case.peer}):
        print(f"Preparing {peer}", file=sys.stderr)
        packages[peer] = environments.install(peer)
    return packages


def fetch_model():
    """Now, since the scenario may have no network."""
    from tests.support.real_model import gguf_path

    try:
        gguf_path()
    except (ImportError, OSError) as error:
        raise Refused(f"the row `model` needs the small model ({error}); leave it out with --only") from None


def run(options):
    rows = [row for row in ROWS if not options.only or row.name in options.only]
    path = options.json or ROOT / ".cache/bench" / ("tiny.json" if options.tiny else "results.json")
    repeats = options.repeats or (1 if options.tiny else 3)
    found = begin(path, options.tiny, keep=bool(options.only))
    peers = install_peers(rows) if options.peers else {}
    if any(row.name == "model" for row in rows):
        fetch_model()
    print(report.heading(found), flush=True)
    for row in rows:
        found.rows[row.name] = runner.run_row(row, peers=peers, tiny=options.tiny, repeats=repeats)
        results.save(found, path)
        print(report.figures(row.name, found.rows[row.name]), flush=True)
    print(report.targets(found), f"JSON: {path}", sep="\n")
    return int(any(case.error for row in rows for case in found.rows[row.name].cases.values()))


def main(argv=None):
    """The status is 1 if a case failed. A missed target is a finding, not a failure."""
    try:
        return run(parse(argv))
    except Refused as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. The finished rows are in the JSON file.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
