"""Driving the inspector in headless Chromium."""

import base64
from urllib.parse import urlencode

from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException, TimeoutException
from selenium.webdriver.support.ui import WebDriverWait

from ..support import OWNER

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
SUMMARISE_ALL = {"compression": {"protect_last_n": 0}}


def photo(size=0):
    return {"data": base64.b64encode(PIXEL + bytes(size)).decode(), "media_type": "image/png"}


class Api:
    """The owner's calls, for what happens behind the page."""

    def __init__(self, client):
        self.client, self.url = client, str(client.base_url)

    def post(self, path, profile=None, session=None, **body):
        given = {"profile": profile, "session_id": session}
        response = self.client.post(f"/v1/{path}", json=body, params={k: v for k, v in given.items() if v is not None})
        assert response.is_success, response.text
        return response.json()

    def turn(self, text="Hello", session="s", profile=None, **body):
        return self.post("sessions/-/turns", profile, session, text=text, **body)

    def remember(self, content, profile=None):
        self.post("memory/user", profile, action="add", content=content)


class Page:
    def __init__(self, browser):
        self.browser, self.run = browser, browser.execute_script

    def open(self, api, key=OWNER, path="/inspector", **place):
        self.browser.get(f"{api.url}{path}#{urlencode(place)}")
        self.sees("#login")
        self["#key"].send_keys(f"{key}\n")

    def go(self, **place):
        self.run("location.hash = arguments[0]", urlencode(place))

    def poll(self):
        """Load now, as the page does when its tab comes to the front."""
        self.run("document.dispatchEvent(new Event('visibilitychange'))")

    def __getitem__(self, selector):
        return self.until(lambda: self.browser.find_element("css selector", selector), selector)

    def texts(self, selector):
        """Of the elements that are displayed, without what their closed folds hold."""
        shown = "[...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())"
        return [" ".join(text.split()) for text in self.run(f"return {shown}.map((each) => each.innerText)", selector)]

    def sees(self, selector, *texts):
        """Wait for a displayed element that has all these texts, and give its text."""
        found = self.until(lambda: [t for t in self.texts(selector) if all(x in t for x in texts)], (selector, texts))
        return found[0]

    def click(self, selector, text=""):
        def click():
            for element in self.browser.find_elements("css selector", selector):
                if text in element.text and not element.get_attribute("aria-disabled"):
                    element.click()
                    return True
            return False

        self.until(click, (selector, text))

    def until(self, condition, what=""):
        wait = WebDriverWait(self.browser, 40, 0.03, [NoSuchElementException, StaleElementReferenceException])
        try:
            return wait.until(lambda _: condition())
        except TimeoutException:
            raise AssertionError(f"waited for {what}, and saw {self.texts('body')}") from None

    def resize(self, width, height=1000):
        """A window cannot be made as narrow as a phone, so the size is emulated."""
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def loaded(self):
        return self.run("return performance.getEntriesByType('resource').map((each) => each.name)")
