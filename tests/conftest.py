import logging
import os

import pytest

from stillframe import Runtime
from tests.support import real_model
from tests.support.provider import MockProvider

CLOUDS = ("ANTHROPIC_", "AWS_", "AZURE_")  # their variables hold keys and addresses


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def no_real_home_or_keys(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name.startswith(("STILLFRAME_", "HERMES_", *CLOUDS)):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def default_log_levels():
    """A command that a test runs in this process sets them for good."""
    for name in ("stillframe", "stillframe.server", "mcp"):
        logging.getLogger(name).setLevel(logging.NOTSET)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def provider():
    """At the end of the test, every request that it saw must have been valid."""
    mock = MockProvider()
    yield mock
    mock.close()
    for request in mock.requests:
        request.check_valid()


@pytest.fixture
def start(home, provider):
    """`async with start(config={...}, tools=[...]) as runtime`, on the test's home and mock provider."""
    return lambda config=None, **options: Runtime(home, config=provider.config(**config or {}), **options)


@pytest.fixture(scope="session")
def llama():
    """The base URL of llama.cpp serving the real small model."""
    with real_model.serving() as url:
        yield url


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if config.getoption("--long"):
            item.add_marker(pytest.mark.timeout(3600))
        if "llama" in item.fixturenames:  # one server, and no other test's requests in its cache
            item.add_marker(pytest.mark.xdist_group("llama"))


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the reliability tests at full length")


@pytest.fixture
def long(request):
    return request.config.getoption("--long")
