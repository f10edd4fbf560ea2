"""A load test on the terminal: its progress, its answer and its tables."""

import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import click
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from ..loadtest import tables
from ..loadtest.results import Report
from .common import printable

LOG_SECONDS = 10


def show_report(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    advice, line = report.advice, min(console.width, 100)
    console.print(textwrap.fill(f"{tables.provenance(report)}. {advice.summary}", line), style="bold")
    if advice.config:
        console.print(textwrap.indent(f"# config.yaml\n{advice.config}", "    "), end="")
    for sentence in (*advice.remarks, tables.subject(report)):
        console.print(textwrap.fill(printable(sentence), line, break_on_hyphens=False))
    for title, columns, rows in tables.tables(report):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, column in enumerate(columns):
            least = len("hit rate") if index else len(column)  # the other headings wrap, to fit 80 columns
            width = max(least, *(len(row[index]) for row in rows))
            heading = "\n".join(textwrap.wrap(column, width, break_long_words=False))
            if index:
                table.add_column(heading, justify="right", min_width=width, no_wrap=True)
            else:  # a long name of a run may wrap too
                table.add_column(heading, min_width=min(width, len("rebuild_when_cold, 5m")), overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.print(f"\n{title}", style="bold")
        console.print(table, crop=False)


@contextmanager
def show_progress(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Show progress: a bar on a terminal, and an occasional line in a log."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=console, transient=True) as progress:
            yield partial(progress.advance, progress.add_task(label, total=total))
        return
    done, logged = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, logged
        done += 1
        if time.monotonic() - logged >= LOG_SECONDS:
            logged = time.monotonic()
            click.echo(f"{label}: {done:,}" + (f" of {total:,}" if total else ""), err=True)

    yield advance
