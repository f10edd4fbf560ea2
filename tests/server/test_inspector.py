"""The inspector in headless Chromium."""

import json
from urllib.parse import quote

import httpx
import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.support.files import write
from tests.support.postgres import program

from .support import OWNER, bearer, command

MARKUP = '<img src="data:," onerror="document.title=1"><b>bold</b>'


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "window-size=1400,1100"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


def test_the_page_shows_three_layers_as_text_and_its_buttons_rebuild(browser, home):
    def element(id):
        return browser.find_element("id", id)

    def sees(id, *texts):
        wait = WebDriverWait(browser, 60, 0.05, [StaleElementReferenceException])
        wait.until(lambda _: element(id).is_displayed() and all(t in element(id).text for t in texts), f"{id}: {texts}")

    def take_turn():
        path = f"/sessions/{quote(MARKUP, safe='')}/turns"
        return client.post(path, json={"text": "Hello " * 200}).raise_for_status().json()

    config = {"model": {"provider": "simulator"}, "compression": {"protect_last_n": 0}}
    write(home / "config.yaml", json.dumps(config))
    with (
        command(home, STILLFRAME_API_KEY=OWNER) as server,
        httpx.Client(
            base_url=f"{server.url}/v1", headers=bearer(OWNER), params={"profile": MARKUP}, timeout=60
        ) as client,
    ):
        take_turn()
        client.post("/memory/user", json={"action": "add", "content": MARKUP}).raise_for_status()
        cached = take_turn()["usage"]["cache_read_tokens"]

        browser.get(server.url)
        sees("login")
        element("key").send_keys("wrong\n")
        sees("problem", "does not know that key")
        element("key").send_keys(f"{OWNER}\n")
        sees("empty")
        Select(element("profile")).select_by_index(1)
        sees("title", MARKUP)
        sees("disk", "1 stale source", "USER.md", f"+{MARKUP}")
        sees("context", "Generation 0", "stable", "volatile", "4 messages")
        sees("cache", "Warm", "1 of 2")
        sees("timeline", "miss: first request", "hit", f"{cached:,}", "stale: USER.md")
        assert MARKUP not in element("context").text
        assert len({element(id).location["x"] for id in ("disk", "context", "cache")}) == 3

        element("refresh").click()
        sees("outcome", "generation 1", "USER.md")
        sees("disk", "In step")
        sees("context", MARKUP)
        sees("cache", "Cold")
        take_turn()
        sees("timeline", "miss: snapshot rebuilt", "Rebuilt as generation 1")
        element("compress").click()
        sees("context", "Generation 2", "summary")

        assert not browser.find_elements("css selector", "img, b")
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
        assert loaded and all(url.startswith(server.url) and OWNER not in url for url in loaded)
        assert [entry for entry in browser.get_log("browser") if "401" not in entry["message"]] == []

        element("session-id").send_keys("absent\n")
        sees("problem", "absent")
        element("forget").click()
        sees("login")
