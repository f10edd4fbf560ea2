"""Copying a store to a sample file, and back."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from tests.support import postgres

FOLDER = Path(__file__).parent


def save_sqlite(home, target):
    target.unlink(missing_ok=True)
    with closing(sqlite3.connect(home / "stillframe.db")) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def save_postgres(url, target):
    command = [postgres.program("pg_dump"), "--inserts", "--no-owner", "--schema", "stillframe", url]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    target.write_text("".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\"))))


def load(name, home, url):
    """Put a sample in the database at `url`, or with None, in the home."""
    if url:
        postgres.sql(url, (FOLDER / f"{name}.sql").read_text())
    else:
        shutil.copy(FOLDER / f"{name}.sqlite", home / "stillframe.db")
