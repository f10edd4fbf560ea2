import os
from contextlib import ExitStack

import httpx
import pytest
from anyio.from_thread import start_blocking_portal
from selenium import webdriver

from stillframe import Runtime
from stillframe.server import create_app
from tests.support.postgres import program

from ..support import ALICE, OWNER, bearer, listening
from .support import Api, Page


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "window-size=1400,1100"):
        options.add_argument(f"--{flag}")
    variables = os.environ | {"HOME": str(tmp_path_factory.mktemp("browser"))}
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"), env=variables)) as driver:
        yield driver


@pytest.fixture
def page(browser):
    """No script may have failed by the end of the test, and nothing may have broken the page's content policy."""
    (page := Page(browser)).resize(1400)
    yield page
    page.run("if (location.protocol === 'http:') sessionStorage.clear()")
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def site(home, provider):
    """`api = site(config, hooks=[...])` serves the test's home from a thread, on the mock unless a model is named."""
    with start_blocking_portal() as portal, ExitStack() as stack:

        def site(config=None, **options):
            config = config if "model" in (config or {}) else provider.config(**config or {})
            app = create_app(Runtime(home, config=config, **options), api_key=OWNER, profile_keys={"alice": ALICE})
            url = stack.enter_context(portal.wrap_async_context_manager(listening(app, "asyncio"))).base_url
            return Api(
                stack.enter_context(httpx.Client(base_url=url, headers=bearer(OWNER), timeout=120, verify=False))
            )

        yield site
