"""A database written by each released format opens whole. A failure here needs a migration, not a new sample."""

import json
import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest

from stillframe import Runtime
from stillframe.runtime import system_of
from stillframe.store.copying import copy_home
from stillframe.store.sqlite_schema import SCHEMA
from stillframe.testing import ScriptedModel
from stillframe_actors.values.transcript import injections
from tests.store.formats.make import FOLDER, PICTURE, ZOE
from tests.store.test_contract import search
from tests.support.files import files_holding
from tests.support.provider import Request

SESSIONS = ((None, "tools"), ("alice", "archive"), (ZOE, "東京/1"))


@pytest.fixture(params=sorted(path.stem for path in FOLDER.glob("*.db")))
def sample(request, home):
    shutil.copy(FOLDER / f"{request.param}.db", home / "stillframe.db")
    return FOLDER / f"{request.param}.db"


def rows(path, query, *parameters):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        return database.execute(query, parameters).fetchall()


def keeps(new, old):
    """Whether all of `old` is in `new`, to which later versions may add fields."""
    if isinstance(old, dict):
        return all(key in new and keeps(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) >= len(old) and all(map(keeps, new, old))
    return new == old


async def dumps(runtime):
    system = system_of(runtime)
    return [await system.dump(system.profiles[profile], name) for profile, name in SESSIONS]


async def test_every_field_of_every_record_is_read(sample, home):
    """The decoder ignores a field that it does not know, so renaming one would otherwise lose it in silence."""
    async with Runtime(home) as runtime:
        read = await dumps(runtime)
    heads = rows(sample, "SELECT row_id, head FROM sessions ORDER BY row_id")
    for dump, (row, head) in zip(read, heads, strict=True):
        assert keeps(json.loads(msgspec.json.encode(dump.head)), json.loads(head))
        for records, source in (
            ([dump.setup], "setups WHERE session = ?"),
            (dump.frames, "frames WHERE session = ? ORDER BY generation"),
            (dump.messages, "messages WHERE session = ? ORDER BY number"),
            (dump.requests, "requests WHERE session = ? ORDER BY row_id"),
            (dump.turns, "turns WHERE session = ? ORDER BY id"),
            (
                [snapshot for _, snapshot in sorted(dump.snapshots.items())],
                "snapshots WHERE (profile, digest) IN (SELECT profile, digest FROM frames WHERE session = ?) "
                "ORDER BY digest",
            ),
        ):
            for record, (body,) in zip(records, rows(sample, f"SELECT body FROM {source}", row), strict=True):
                assert keeps(json.loads(msgspec.json.encode(record)), json.loads(body)), body


async def test_it_holds_every_kind_of_record(sample, home):
    async with Runtime(home) as runtime:
        tools, archive, mishaps = await dumps(runtime)
        history = await (await runtime.session("tools", create=False)).history()
        assert [hit.session_id for hit in await search(runtime, "heron", "alice")] == ["archive"]
    assert [message.is_error for message in history if message.role == "tool"] == [False, True, False, False, False]
    assert {item.kind for m in tools.messages for item in injections(m)} == {"hook", "rules", "skill", "drift"}
    assert tools.setup.instructions == "Be brief." and "Let me think." in tools.messages[1].opaque[0].data
    assert [frame.trigger for frame in archive.frames] == ["start", "compress", "compress", "refresh"]
    assert archive.frames[-1].cut > 0 and "They saw birds." in archive.frames[-1].lead[0].text
    assert {request.receipt.purpose for request in archive.requests} == {"turn", "summary", "review"}
    assert any(request.sent.end is None for request in archive.requests)
    assert mishaps.messages[0].images == (PICTURE,) and mishaps.messages[-1].interrupted
    turns = [request.receipt for request in mishaps.requests if request.receipt.purpose == "turn"]
    assert [bool(receipt.error) for receipt in turns][:2] == [False, True]
    assert mishaps.requests[0].receipt.usage.cache_read_tokens == 256


async def test_each_session_goes_on_from_the_very_bytes_that_it_last_sent(sample, home):
    model = ScriptedModel(*["Welcome back."] * len(SESSIONS))
    async with Runtime(home, config={"memory": {"nudge_interval": 0}}, model=model) as runtime:
        for last in json.loads(sample.with_suffix(".json").read_bytes()):
            await (await runtime.session(last["session"], profile=last["profile"], create=False)).send("Hello again.")
            assert Request(model.requests[-1].body, {}).extends(Request(last["request"].encode(), {}))
        assert (await (await runtime.session("tools")).send("Where is A1?", turn_id="first")).text == "On Friday."
        assert len(model.requests) == len(SESSIONS) and files_holding(home, "heron")
        await runtime.delete_profile("alice")
        assert not files_holding(home, "heron")


async def test_it_copies_into_postgres_unchanged(sample, home, on, url):
    assert (await copy_home(home, None, url)).sessions == len(SESSIONS)
    async with on(None) as old, on(url) as new:
        assert await dumps(new) == await dumps(old)


async def test_an_upgraded_database_has_the_tables_of_a_new_one(sample, home, tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db")) as database:
        database.executescript(";".join(SCHEMA))
    async with Runtime(home):
        pass
    for listing in (
        "SELECT s.name, c.name, c.type, c.dflt_value, c.pk FROM sqlite_schema s, pragma_table_info(s.name) c",
        "SELECT name, sql FROM sqlite_schema WHERE type != 'table'",
    ):
        assert set(rows(home / "stillframe.db", listing)) == set(rows(tmp_path / "new.db", listing))
