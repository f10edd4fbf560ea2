import json

import anyio
import pytest
from click.testing import CliRunner

from stillframe import MemoryWriteError
from stillframe.cli.copy import command
from stillframe.runtime import system_of
from tests.support.files import write

PROFILES = (None, "alice", "Bob <bob@example.com>")


async def copy(home, *arguments):
    result = await anyio.to_thread.run_sync(CliRunner().invoke, command, ["--home", str(home), "--json", *arguments])
    return result.exit_code, json.loads(result.stdout)


async def dumps(runtime):
    system = system_of(runtime)
    return [await system.dump(system.profiles[profile], "s") for profile in PROFILES]


async def test_a_copied_home_goes_on_in_postgres_and_a_second_copy_changes_nothing(on, url, home, provider):
    async with on(None) as runtime:
        for profile in PROFILES:
            await runtime.memory(profile).add("user", f"Is {profile}")
            session = await runtime.session("s", profile=profile)
            await session.send("one", turn_id="1")
            await session.refresh()
            await session.send("two")
        await runtime.save_config("alice", {"memory": {"user_char_limit": 9}})
        originals, versions = await dumps(runtime), await runtime.memory("alice").history("user")
    before = provider.last
    assert await copy(home, url) == (0, {"sessions": 3, "memory_files": 3, "already_there": 0, "not_copied": []})
    async with on(url) as runtime:
        assert await dumps(runtime) == originals
        assert await runtime.memory("alice").history("user") == versions
        with pytest.raises(MemoryWriteError, match="of 9 characters"):
            await runtime.memory("alice").add("user", "Has a cat")
        assert sorted(await system_of(runtime).profiles.database.names()) == sorted(PROFILES[1:])
        assert (await (await runtime.session("s", profile=PROFILES[-1])).send("three")).stale == []
        assert provider.last.extends(before)
        moved_on = await dumps(runtime)
        write(home / "config.yaml", f"sessions: {{store: '{url}'}}")
        assert await copy(home) == (0, {"sessions": 0, "memory_files": 0, "already_there": 6, "not_copied": []})
        assert await dumps(runtime) == moved_on


async def test_what_cannot_be_copied_is_named_and_the_rest_is_copied(on, url, home):
    for store, text in ((None, "old"), (url, "new")):
        async with on(store) as runtime:
            await (await runtime.session("taken")).send(text)
            await runtime.memory().add("user", text)
    write(home / "profiles/alice/memories/USER.md", b"caf\xe9")
    write(home / "profiles/alice/memories/MEMORY.md", "\ufeffone\r\n§\r\ntwo")
    code, report = await copy(home, url)
    session, kept, unreadable = report["not_copied"]
    assert code == 1 and "'taken'" in session and "which was kept" in kept and "not UTF-8" in unreadable
    async with on(url) as runtime:
        assert await runtime.memory().entries("user") == ["new"]
        assert await runtime.memory("alice").entries("memory") == ["one", "two"]
