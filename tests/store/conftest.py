import pytest

from stillframe import Runtime
from tests.support import postgres


@pytest.fixture(scope="session")
def server():
    with postgres.serving() as running:
        yield running


@pytest.fixture(scope="session")
def database(server):
    return server.new_database()


@pytest.fixture
def url(database):
    """A database that Stillframe has never used."""
    postgres.sql(database, "DROP SCHEMA IF EXISTS stillframe CASCADE")
    return database


@pytest.fixture
def on(home, provider):
    """`on(url)` is a runtime with sessions and memory in that database, and `on(None)` one with both in the home."""

    def runtime(url, config=None, **options):
        config = dict(config or {})
        if url:
            config["sessions"] = {**config.get("sessions", {}), "store": url}
            config["memory"] = {"provider": "postgres", **config.get("memory", {})}
        return Runtime(home, config=provider.config(**config), **options)

    return runtime


@pytest.fixture(params=["sqlite", "postgres"])
def start(request, on):
    url = request.getfixturevalue("url") if request.param == "postgres" else None
    return lambda config=None, **options: on(url, config, **options)


@pytest.fixture
def each_store_once(request, long):
    """Without --long, run SQLite on trio and PostgreSQL on asyncio, instead of all four pairs."""
    chosen = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    if not long and (chosen.get("start"), chosen.get("anyio_backend")) in (("sqlite", "asyncio"), ("postgres", "trio")):
        pytest.skip("this pair runs with --long")
