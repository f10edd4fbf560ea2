"""Tables, lines and figures for people. Text from files and models is always plain text, never markup."""

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stillframe_actors.values.receipts import Receipt, Usage

from .common import printable

_UNLIMITED = 10_000  # a pipe has no width, and a wrapped cell would defeat grep
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")


def say(text: str = "", *, err: bool = False, nl: bool = True, **style: Any) -> None:
    click.secho(printable(text), err=err, nl=nl, **style)


def warn(text: str) -> None:
    say(f"Warning: {text}", err=True, fg="yellow")


def note(text: str) -> None:
    """Print a remark to standard error. It is not the command's result, so it stays out of a pipe."""
    say(text, err=True, dim=True)


def waiting(text: str) -> AbstractContextManager[object]:
    """Show a spinner, for work that takes a while on a real model."""
    console = Console(stderr=True)
    return console.status(text) if console.is_terminal else nullcontext()


def one_line(text: str, limit: int | None = None) -> str:
    line = printable(text).replace("\n", "\\n").replace("\t", " ")
    return line if limit is None or len(line) <= limit else line[: limit - 1] + "…"


def literal(text: str) -> str:
    """Escape text that a person is to approve, so that it reads in the order in which it will run."""
    return _REORDERING.sub(lambda match: f"\\u{ord(match[0]):04x}", printable(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], indent: int = 0) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(one_line(cell)) if isinstance(cell, str) else cell for cell in row))
    console = Console()
    console.width = console.width - indent if console.is_terminal else _UNLIMITED
    with console.capture() as captured:
        console.print(grid)
    for line in captured.get().split("\n")[:-1]:
        click.echo(" " * indent + line.rstrip())


def when(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M:%S")


def figure(tokens: int | None) -> str:
    return "not reported" if tokens is None else f"{tokens:,}"


def cached(usage: Usage) -> str:
    if usage.cache_read_tokens is None or usage.input_tokens is None:
        return "not reported"
    return f"{usage.cache_read_tokens:,} of {usage.input_tokens:,}"


def cache_outcome(receipt: Receipt) -> str:
    if receipt.cache != "miss":
        return receipt.cache.replace("_", " ")
    cause = (receipt.miss_cause or "unknown").replace("_", " ").replace("ttl", "TTL")
    return f"miss: {cause}" + (f" ({receipt.miss_detail})" if receipt.miss_detail else "")
