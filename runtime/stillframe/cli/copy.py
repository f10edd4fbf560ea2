"""`stillframe sessions copy`: move a home to PostgreSQL."""

from pathlib import Path

import anyio
import click

from stillframe_actors.values.errors import ConfigError, UsageError

from ..config.loader import ConfigLoader
from ..store.backends import is_postgres
from ..store.copying import copy_home
from .common import echo_json, home_option, json_option, locate, printable


@click.command("copy")
@click.argument("url", required=False)
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="The SQLite file to copy. Default: the one that sessions.store names, or the home's stillframe.db.",
)
@home_option
@json_option
def command(url: str | None, source: str | None, home: Path | None, as_json: bool) -> None:
    """Copy every profile's sessions and memory into PostgreSQL.

    URL defaults to sessions.store. Nothing in the home or already in the database is changed, so the command is
    safe to run again. It names whatever it could not copy, and then exits with 1.
    """
    root = locate(home, None).home
    if not root.is_dir():
        raise UsageError(f"there is no home at {root}")
    settings = ConfigLoader((), in_process=False).load((root,), None)
    if settings.loaded.store_problem and not (url and source):
        raise ConfigError(settings.loaded.store_problem)
    configured = settings.sessions.store
    url = url or configured
    if not url or not is_postgres(url):
        raise UsageError("give a URL that starts with postgresql://, as the argument or in sessions.store")
    report = anyio.run(copy_home, root, source or (None if is_postgres(configured) else configured), url)
    if as_json:
        echo_json(report)
    else:
        click.echo(f"Sessions copied: {report.sessions:,}\nMemory files copied: {report.memory_files:,}")
        click.echo(f"Already there: {report.already_there:,}")
        for problem in report.not_copied:
            click.echo(f"Not copied: {printable(problem)}", err=True)
    if report.not_copied:
        raise SystemExit(1)
