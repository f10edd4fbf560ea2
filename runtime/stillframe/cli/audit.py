"""`stillframe audit`."""

import itertools
import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, aclosing
from pathlib import Path
from typing import IO, BinaryIO, Literal

import anyio
import click
import msgspec

from stillframe_actors.values.errors import UsageError

from ..audit import text
from ..audit.auditor import Audited
from ..audit.listener import Listener, Upstream
from ..audit.log import lines
from ..audit.page import render_page
from ..audit.report import Report
from ..figures import count
from ..simulator import SimulatorOptions, serve
from .common import json_option, printable_json
from .miss_log import miss_log
from .output import literal, note, say, warn

DEFAULT_PORT = 8089

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _share(ctx: click.Context, option: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    try:
        share = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise click.BadParameter("give a share from 0 to 1, such as 0.05, or a percentage, such as 5%.")
    return share


@click.command()
@click.argument("log", type=click.File("rb"), required=False)
@click.option("--upstream", metavar="URL", help="Pass requests to this provider instead of the simulator.")
@click.option("--port", type=click.IntRange(0, 65535), help=f"Default: {DEFAULT_PORT}. 0 takes a free one.")
@click.option("--save", type=_FILE, help="Write the requests that are heard, with their bodies, to a new log.")
@click.option(
    "--cache",
    type=click.Choice(["auto", "blocks"]),
    default="auto",
    help="auto follows each request's model; blocks is for a server of your own.",
)
@json_option
@click.option("--html", type=_FILE, help="Also write the report as a page.")
@click.option("--max-waste", metavar="SHARE", callback=_share, help="Fail if more of the input's cost is lost, as 5%.")
def command(
    log: BinaryIO | None,
    upstream: str | None,
    port: int | None,
    save: Path | None,
    cache: Literal["auto", "blocks"],
    as_json: bool,
    html: Path | None,
    max_waste: float | None,
) -> None:
    """Say why a program's requests miss the prompt cache, and what to change.

    It reads LOG, or - for standard input. Without one it listens on loopback until Ctrl-C, and then reports.
    """
    if log and (upstream or save or port is not None):
        raise click.UsageError("--upstream, --port and --save are for listening, so they cannot go with a LOG.")
    if html:
        _check_page(html, [save, Path(log.name) if log and hasattr(log, "name") else None])
    options = SimulatorOptions(cache=cache, stream_chunks=16)
    report = Report(options, unit="line" if log else "request")
    # The report starts with its answer, so the requests wait in a file that has no name until that is known.
    with tempfile.TemporaryFile() as spool:

        def audit(number: int, line: bytes) -> Audited | None:
            if request := report.add(number, line):
                spool.write(msgspec.json.encode(request) + b"\n")
            return request

        if log:
            for number, line in lines(log):
                audit(number, line)
        else:
            port = DEFAULT_PORT if port is None else port
            report.simulated = anyio.run(_listen, audit, options, upstream, port, save, as_json)
        if not report.totals.requests:
            reasons = [*report.unreadable.named, *report.stored.named, *report.other_paths.named]
            raise UsageError("; ".join(["there is no request to audit", *reasons[:1]]))
        (_print_json if as_json else _print_text)(report, _requests(spool))
        if html:
            html.write_text(render_page(report, _requests(spool)), encoding="utf-8")
    for warning in text.warnings(report):
        warn(warning)
    if report.unreadable.count:
        unread = count(report.unreadable.count, report.unit)
        raise UsageError(f"{unread} could not be read; the first is {report.unreadable.named[0].partition(':')[0]}")
    if max_waste is not None and report.totals.waste > max_waste:
        raise click.ClickException(f"{text.waste(report)} was lost, and --max-waste is {max_waste * 100:g}%")


def _check_page(page: Path, logs: list[Path | None]) -> None:
    """Refuse an --html file before the audit, since what was heard cannot be heard again."""
    if not os.access(page.parent, os.W_OK):
        raise UsageError(f"--html: the folder {page.parent} does not exist, or cannot be written to")
    if page.resolve() in [log.resolve() for log in logs if log]:
        raise UsageError(f"--html would overwrite the log {page}")


async def _listen(
    audit: Callable[[int, bytes], Audited | None],
    options: SimulatorOptions,
    url: str | None,
    port: int,
    save: Path | None,
    as_json: bool,
) -> bool:
    """Audit what is heard until a signal comes. Returns whether a simulator gave the answers."""
    numbers = itertools.count(1)
    saved: IO[bytes] | None = None

    def heard(line: bytes) -> None:
        nonlocal saved
        log_miss(audit(next(numbers), line))
        try:
            if saved:
                saved.write(line)
        except OSError as error:  # such as a full disk, which must not cut the program's connection
            warn(f"{save} is incomplete, and nothing more is saved: {error.strerror}")
            saved = None

    async with AsyncExitStack() as stack:
        log_miss = stack.enter_context(miss_log())
        signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM))
        upstream = await stack.enter_async_context(aclosing(Upstream(url))) if url is not None else None
        files = stack.enter_context(ExitStack())
        listener = Listener(heard, options, upstream)
        address = await stack.enter_async_context(serve(listener, port=port))
        if save:
            saved = files.enter_context(_create(save))
        say(f"Auditing requests to {url or 'the simulator'} at {address}/v1", err=as_json)
        say(f"  OPENAI_BASE_URL={address}/v1\n  ANTHROPIC_BASE_URL={address}", err=as_json)
        note("Run your program, and then press Ctrl-C for the report.")
        await anext(signals)
    say(err=True)
    return listener.simulated


def _create(path: Path) -> IO[bytes]:
    """Open a new file that only its owner can read, since it will hold prompts."""
    return open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))


def _requests(spool: IO[bytes]) -> Iterator[Audited]:
    spool.seek(0)
    return map(msgspec.json.Decoder(Audited).decode, spool)


def _print_text(report: Report, requests: Iterator[Audited]) -> None:
    say(literal("\n".join(text.answer(report))), bold=True)
    say("\n" + "\n".join(text.summary(report)))
    for shown, request in enumerate(filter(text.is_notable, requests)):
        say("\nMisses\n" * (not shown) + literal(text.miss_line(request, report.unit)))
    if ranking := text.ranking(report):
        say("\nCauses, by cost\n" + literal("\n".join(ranking)))


def _print_json(report: Report, requests: Iterator[Audited]) -> None:
    """Print the report as JSON.

    The requests come last, one on each line, so that they need not be in memory together.
    """
    totals = {**msgspec.structs.asdict(report.totals), "waste": report.totals.waste, "simulated": report.simulated}
    head = {
        "answer": " ".join(text.answer(report)),
        "totals": totals,
        "findings": report.findings(),
        "warnings": text.warnings(report),
    }
    opening = msgspec.json.format(msgspec.json.encode(head)).removesuffix(b"\n}") + b',\n  "requests": ['
    click.echo(printable_json(opening), nl=False)
    for place, request in enumerate(requests):
        click.echo(b"," * bool(place) + b"\n    " + printable_json(msgspec.json.encode(request)), nl=False)
    click.echo(b"\n  ]\n}")
