"""Exports: a line of JSON for each session, so that only one is in memory at a time."""

from collections.abc import AsyncIterator, Callable
from pathlib import Path

import click
import msgspec

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.text import clean
from stillframe_actors.values.transcript import as_history

from ..exporting import to_file
from ..runtime import Runtime, system_of
from .common import Place, printable_json
from .homes import confirm, run_in_home, stored_sessions

output_option = click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output."
)


async def lines(runtime: Runtime, place: Place, ids: tuple[str, ...]) -> AsyncIterator[bytes]:
    system = system_of(runtime)
    for info in await stored_sessions(runtime, place, ids):
        dump = await system.dump(system.profiles[place.profile], info.id)
        record = {
            "id": info.id,
            "profile": clean(place.name),
            "created": dump.created,
            "updated": dump.updated,
            "cwd": dump.setup.cwd,
            "instructions": dump.setup.instructions,
            "messages": list(as_history(message for _, message in dump.kept())),
            "receipts": [request.receipt for request in dump.requests],
        }
        yield printable_json(msgspec.json.encode(record))


def write(place: Place, make: Callable[[Runtime], AsyncIterator[bytes]], output: Path | None, yes: bool) -> int | None:
    """Write the lines to a file and return how many, or with no file, print them."""
    if output is None:
        return run_in_home(place, lambda runtime: _to_terminal(make(runtime)))
    if output.exists():
        if not output.is_file():
            raise UsageError(f"--output: {output} is not a regular file")
        confirm(f"Replace {output}?", yes)
    target = output.resolve()
    return run_in_home(place, lambda runtime: to_file(system_of(runtime), make(runtime), target, "--output"))


async def _to_terminal(records: AsyncIterator[bytes]) -> None:
    async for line in records:
        click.echo(printable_json(line))
