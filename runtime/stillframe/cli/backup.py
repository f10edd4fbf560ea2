"""`stillframe backup`: a consistent copy of the store, made while it is in use."""

from pathlib import Path

import click

from stillframe_actors.values.errors import ConfigError

from ..config.loader import ConfigLoader
from ..store.backup import back_up
from .common import home_option, locate, printable


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@home_option
def command(file: Path, home: Path | None) -> None:
    """Copy the database of every profile to a new FILE, while it is in use.

    SQLite gives a database file. PostgreSQL gives the SQL that pg_dump writes, so that must be installed. The home's
    other files, such as USER.md and config.yaml, are ordinary files, and are not copied.
    """
    root = locate(home, None).home
    settings = ConfigLoader((), in_process=False).load((root,), None)
    if settings.loaded.store_problem:
        raise ConfigError(settings.loaded.store_problem)
    back_up(root, settings.sessions.store, file)
    click.echo(f"Wrote {printable(str(file))}: {file.stat().st_size:,} bytes.")
    click.echo(f"Back up the other files in {printable(str(root))} as you would any folder.")
