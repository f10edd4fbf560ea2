"""Copying a store that is in use, as it was at one moment. These functions block."""

import os
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from stillframe_actors.values.errors import StoreError, UsageError

from .backends import is_postgres, sqlite_path


def back_up(home: Path, store: str | None, target: Path) -> None:
    """Write the backup under another name first, so that a file with the wanted name is always whole."""
    if os.path.lexists(target):
        raise UsageError(f"{target} exists already; name a new file")
    if not target.parent.is_dir():
        raise UsageError(f"there is no folder {target.parent}")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".stillframe-backup-") as folder:
        (partial := Path(folder, "backup")).touch(mode=0o600)
        if store and is_postgres(store):
            _dump_postgres(store, partial)
        else:
            _copy_sqlite(sqlite_path(home, store), partial)
        partial.rename(target)


def _copy_sqlite(source: Path, target: Path) -> None:
    """Copy all pages in one step. A copy in several steps starts again at each commit, and under load never ends."""
    if not source.exists():
        raise UsageError(f"nothing has been stored in {source} yet")
    try:
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
    except sqlite3.Error as error:
        raise StoreError(f"{source} could not be backed up: {error}") from error


def _dump_postgres(url: str, target: Path) -> None:
    """The password goes in the environment, since other users can read a command line."""
    from psycopg.conninfo import make_conninfo

    from .postgres import parse_url

    options = parse_url(url)
    secret = {"PGPASSWORD": options.pop("password")} if "password" in options else {}
    command = ["pg_dump", "--no-password", "--schema=stillframe", f"--file={target}", make_conninfo(**options)]
    try:
        dump = subprocess.run(command, env=os.environ | secret, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise UsageError("a backup of PostgreSQL needs its program pg_dump on the PATH") from None
    if dump.returncode:
        raise StoreError(" ".join(dump.stderr.split()))
