"""What only a database server can do to us."""

from contextlib import ExitStack

import anyio
import pytest

from stillframe import ConfigError, Runtime, StillframeError, StoreError, SupersededError
from tests.store.test_contract import said
from tests.support import postgres
from tests.support.postgres import PASSWORD, sql
from tests.support.provider import until


@pytest.fixture
def proxy(server):
    proxy = postgres.Proxy(server.port)
    yield proxy
    proxy.close()


async def test_runtimes_that_start_together_make_one_schema_and_write_nothing_to_the_home(on, url, home):
    async def use(name):
        async with on(url) as runtime:
            await runtime.memory(name).add("user", "private")
            await (await runtime.session(name, profile=name)).send("private")

    async with anyio.create_task_group() as tasks:
        for name in "abcd":
            tasks.start_soon(use, name)
    assert sql(url, "SELECT count(*) FROM stillframe.sessions") == [(4,)]
    assert sql(url, "SELECT version FROM stillframe.format") == [(2,)]
    assert not list(home.iterdir())


async def test_a_role_that_owns_only_an_empty_schema_can_use_it(on, url, anyio_backend_name):
    role = f"limited_{anyio_backend_name}"
    sql(url, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    limited = url.replace("//owner:", f"//{role}:")
    with pytest.raises(StoreError, match=r"permission denied.*grant this role CREATE"):
        await on(limited).__aenter__()
    sql(url, f"CREATE SCHEMA stillframe AUTHORIZATION {role}")
    async with on(limited) as runtime:
        assert (await (await runtime.session(profile="alice")).send("hello")).text == "ok"


@pytest.mark.parametrize("fault", ["before", "after"])
async def test_a_write_whose_connection_breaks_at_commit_lands_once(on, url, proxy, fault):
    async with on(proxy.url(url)) as runtime:
        session = await runtime.session("s")
        proxy.arm(fault, "fragile")
        await session.send("fragile")
        assert proxy.struck.is_set()
        assert await said(session) == ["fragile"]
        await runtime.memory().add("user", "Likes tea")
        proxy.arm(fault, "coffee")
        await runtime.memory().replace("user", "tea", "Likes coffee")  # done twice, it would not find "tea"
        assert proxy.struck.is_set()
        assert await runtime.memory().entries("user") == ["Likes coffee"]


async def test_a_replica_paused_with_a_row_locked_loses_the_lock_and_the_session(on, url, proxy):
    async def lose(session):
        with pytest.raises(SupersededError):
            await session.send("stalled")

    async with on(proxy.url(url)) as a, on(url) as b:
        proxy.arm("stall", "stalled")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lose, await a.session("s"))
            await until(proxy.struck.is_set)
            await (await b.session("s")).send("kept")
            proxy.release.set()
        assert await said(await a.session("s")) == ["kept"]


async def test_a_snapshot_is_not_erased_while_a_new_session_starts_to_use_it(on, url, proxy):
    async with on(proxy.url(url)) as a, on(url) as b:
        old = await b.session("old")
        proxy.arm("stall", "INSERT INTO snapshots")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(a.session, "new")
            await until(proxy.struck.is_set)
            tasks.start_soon(old.delete)
            waiting_or_done = (
                "SELECT 1 FROM pg_locks WHERE NOT granted UNION "
                "SELECT 1 WHERE NOT EXISTS (SELECT FROM stillframe.names WHERE body LIKE '%old%')"
            )
            await until(lambda: sql(url, waiting_or_done))
            proxy.release.set()
        assert (await (await b.session("new", create=False)).send("hello")).text == "ok"
        await (await b.session("new")).delete()
        assert sql(url, "SELECT count(*) FROM stillframe.snapshots") == [(0,)]


async def test_replicas_that_fight_over_sessions_never_deadlock_or_fork(on, url, server):
    acknowledged = {name: [] for name in "abcdefgh"}

    async def fight(runtime, name, side):
        session = await runtime.session(name)
        for number in range(6):
            try:
                await session.send(text := f"{side} {number}")
                acknowledged[name].append(text)
            except SupersededError:
                pass

    async with on(url) as a, on(url) as b:
        for name in acknowledged:
            await a.session(name)
        async with anyio.create_task_group() as tasks:
            for forward, backward in zip(acknowledged, reversed(acknowledged), strict=True):
                tasks.start_soon(fight, a, forward, "a")
                tasks.start_soon(fight, b, backward, "b")
        for name, texts in acknowledged.items():
            assert texts and sorted(await said(await a.session(name))) == sorted(texts)
    assert "deadlock" not in server.log()


async def test_an_outage_is_named_and_the_session_goes_on_after_it(on, url, server, provider, monkeypatch):
    async with on(url) as runtime:
        session = await runtime.session("s")
        await session.send("before")
        server.stop()
        try:
            with monkeypatch.context() as patch, pytest.raises(StoreError, match=f"PostgreSQL at .*:{server.port}/"):
                patch.setattr("stillframe.store.postgres.RETRY_SECONDS", 0.1)
                await session.send("during")
        finally:
            server.start()
        await session.send("after")
        await runtime.memory().add("user", "Is back")
        assert await said(session) == ["before", "after"]
    assert provider.last.extends(provider.sent()[0])


@pytest.mark.parametrize("anyio_backend", ["trio"])  # it takes seconds of waiting
async def test_a_server_that_freezes_in_mid_turn_fails_the_turn_and_holds_up_no_shutdown(
    on, url, server, provider, monkeypatch, anyio_backend
):
    monkeypatch.setattr("stillframe.store.postgres.QUIET_SECONDS", 0.2)
    monkeypatch.setattr("stillframe.store.postgres.RETRY_SECONDS", 1)
    with ExitStack() as freeze:
        async with on(f"{url}?connect_timeout=2") as runtime:
            session = await runtime.session("s")
            await session.send("before")
            provider.script(lambda request: freeze.enter_context(server.frozen()) or "never stored")
            with pytest.raises(StoreError, match="the server does not answer"):
                await session.send("during")
    async with on(url) as runtime:
        await (session := await runtime.session("s")).send("after")
        assert await said(session) == ["before", "after"]


async def test_a_pooler_in_transaction_mode_works_and_its_other_clients_see_none_of_our_settings(on, url, server):
    settings = "SELECT name, setting FROM pg_settings WHERE name != 'application_name'"
    with server.pooled(url) as pooled:
        before = sql(pooled, settings)
        async with on(pooled) as runtime:
            session = await runtime.session("s", profile="alice")
            await runtime.memory("alice").add("user", "Likes tea")
            for text in ("one", "two"):
                await session.send(text, turn_id=text)
                assert sql(pooled, settings) == before
                sql(pooled, "DISCARD ALL")
            assert await said(session) == ["one", "two"]
            await runtime.delete_profile("alice")


async def test_a_newer_or_foreign_schema_is_refused_and_left_alone(on, url):
    async with on(url) as runtime:
        await runtime.session("s")
    for change, cause in (
        ("UPDATE stillframe.format SET version = 99", "format 99"),
        ("DROP TABLE stillframe.format", "not make"),
    ):
        sql(url, change)
        with pytest.raises(StoreError, match=cause):
            await on(url).__aenter__()
        assert sql(url, "SELECT count(*) FROM stillframe.sessions") == [(1,)]


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://owner:wrong-{password}@127.0.0.1:{port}/postgres",
        "postgresql://owner:{password}@127.0.0.1:{port}/absent",
        "postgresql://owner:{password}%zz@127.0.0.1:{port}/postgres",
        "postgresql://owner:a@{password}@127.0.0.1:{port}/postgres",
        "postgresql://owner:{password}/a@127.0.0.1:{port}/postgres",
        "postgresql://owner:{password}@[127.0.0.1:{port}/postgres",
        "postgresql://127.0.0.1:{port}/postgres?password={password}&nonsense=1",
        "postgresql+psycopg://owner:{password}@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 port={port} password={password}",
    ],
)
async def test_a_bad_url_gets_one_line_without_its_password(on, server, home, form):
    with pytest.raises(StillframeError) as raised:
        await on(form.format(password=PASSWORD, port=server.port)).__aenter__()
    assert PASSWORD not in str(raised.value) and "\n" not in str(raised.value)
    assert raised.value.__cause__ is None and not list(home.iterdir())


async def test_memory_in_postgres_needs_a_url(home):
    with pytest.raises(ConfigError, match=r"sessions\.store must be a postgresql:// URL"):
        await Runtime(home, config={"memory": {"provider": "postgres"}}).__aenter__()
    async with Runtime(home) as runtime:
        runtime.configure("alice", {"memory": {"provider": "postgres"}})
        with pytest.raises(ConfigError, match="postgresql://"):
            await runtime.memory("alice").add("user", "Must not go to RAM")
