"""`stillframe backup`, and going on from what it wrote."""

import json
import os
import subprocess
from pathlib import Path

import anyio
import pytest
from click.testing import CliRunner

from stillframe import Runtime
from stillframe.cli import main
from tests.session.support import said
from tests.support import postgres
from tests.support.files import write


async def backup(home, file):
    return await anyio.to_thread.run_sync(CliRunner().invoke, main, ["backup", str(file), "--home", str(home)])


async def test_a_backup_under_load_holds_every_turn_that_was_acknowledged_before_it(on, home, provider, tmp_path):
    async def talk():
        while True:
            await busy.send("more")

    async with on(None) as runtime, anyio.create_task_group() as tasks:
        busy = await runtime.session("busy")
        for number in range(20):
            await (await runtime.session(str(number))).send("x" * 200_000)
        tasks.start_soon(talk)
        result = await backup(home, tmp_path / "copy.db")
        tasks.cancel_scope.cancel()
    assert result.exit_code == 0 and (tmp_path / "copy.db").stat().st_mode & 0o077 == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy.db", "home"]
    async with Runtime(config=provider.config(sessions={"store": str(tmp_path / "copy.db")})) as runtime:
        assert len(await runtime.sessions()) == 21
        await (session := await runtime.session("19")).send("Still there?")
        assert await said(session) == ["x" * 200_000, "Still there?"]


async def test_a_backup_of_postgres_restores_with_psql(on, url, server, home, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(postgres.program('pg_dump')).parent}:{os.environ['PATH']}")
    write(home / "config.yaml", json.dumps({"sessions": {"store": url}}))
    async with on(url) as runtime:
        await (await runtime.session("s")).send("Hello")
        await runtime.memory().add("user", "Likes tea")
        assert (await backup(home, tmp_path / "copy.sql")).exit_code == 0
    restore = [postgres.program("psql"), "-v", "ON_ERROR_STOP=1", "-f", tmp_path / "copy.sql", server.new_database()]
    await anyio.run_process(restore, stdout=subprocess.DEVNULL)
    async with on(restore[-1]) as runtime:
        assert await said(await runtime.session("s")) == ["Hello"]
        assert await runtime.memory().entries("user") == ["Likes tea"]


@pytest.mark.parametrize(
    ("file", "database", "cause"),
    [
        ("old.db", "", "exists already"),
        ("no/new.db", "", "no folder"),
        ("new.db", None, "nothing has been stored"),
        ("new.db", "This is some other file.", "not a database"),
    ],
)
async def test_a_backup_that_cannot_be_made_says_why_and_leaves_no_file(home, tmp_path, file, database, cause):
    write(tmp_path / "old.db", "precious")
    if database is not None:
        write(home / "stillframe.db", database)
    result = await backup(home, tmp_path / file)
    assert result.exit_code == 1 and cause in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "old.db"]
    assert (tmp_path / "old.db").read_text() == "precious"
