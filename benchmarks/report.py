"""Print saved results as Markdown, and plot them: `python -m benchmarks.report RESULTS.json [--svg PATH]`."""

import argparse
import io
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from . import plot, results
from .results import Refused, number


def heading(found):
    machine = found.machine
    warning = "Tiny run: these figures mean nothing.\n" if found.tiny else ""
    return f"{warning}{machine.processor}, {machine.cores} cores; {machine.system}; Python {machine.python}\n"


def figures(name, row):
    lines, failures = [], []
    for label, case in row.cases.items():
        first = [label, " ".join(f"{option}={value}" for option, value in case.options.items())]
        for figure, value in case.figures.items():
            lines.append([*first, figure, number(value.median), _spread(value)])
            first = ["", ""]
        if case.error:
            lines.append([*first, "", "FAILED", ""])
            failures.append(f"\n{label} failed: {case.error}\n")
    title = f"{row.title} ({name}; {row.revision}; {row.seconds:.0f} s; load before {row.load_before:.1f})"
    return _table(title, ["Subject", "Options", "Figure", "Median", "Range"], lines) + "".join(failures)


def targets(found):
    lines = [[name, *_verdict(verdict)] for name, row in found.rows.items() for verdict in row.verdicts]
    return _table("Targets", ["Row", "Measure", "Divided by", "Value", "Range", "Target", "Verdict"], lines)


def _verdict(verdict):
    target, value = verdict.target, verdict.value
    base = target.base_figure or verdict.best or ("the best peer" if target.against[1:] else "".join(target.against))
    bound = "at least" if target.at_least else "at most"
    limit = (
        ""
        if target.limit is None
        else f"{bound} {target.limit:.3g}" + (f", aim {target.aim:.3g}" if target.aim else "")
    )
    measured = [number(value.median), _spread(value)] if value else ["", ""]
    word = {True: "holds", False: "MISSED", None: "no target" if value else "not measured"}[verdict.holds]
    if verdict.holds and target.aim:
        word += ", aim met" if verdict.aim_holds else ", aim missed"
    return [f"{target.case}: {target.figure}", base, *measured, limit, word]


def _spread(figure):
    return f"{number(figure.low)} to {number(figure.high)}" if figure.low != figure.high else ""


def _table(title, columns, lines):
    table = Table(*columns, box=box.MARKDOWN)
    for line in lines:
        table.add_row(*line)
    Console(file=(text := io.StringIO()), width=400, markup=False, color_system=None).print(table)
    return f"### {title}\n\n{text.getvalue().strip()}\n"


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("json", type=Path, metavar="RESULTS.json")
    parser.add_argument("--svg", type=Path, metavar="PATH", help="also write the plot here")
    options = parser.parse_args(argv)
    try:
        found = results.load(options.json)
        if options.svg:
            if options.svg.suffix != ".svg":
                raise Refused(f"--svg: {options.svg} does not end in .svg")
            results.write(options.svg, plot.svg(found))
    except Refused as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(heading(found), *(figures(name, row) for name, row in found.rows.items()), targets(found), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
