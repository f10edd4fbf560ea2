"""What the inspector shows, and what its buttons do."""

import json
import signal

import httpx
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select

from stillframe import ExternalTool, hooks
from tests.support.files import write
from tests.support.provider import Fail, Say, calls

from ..support import ALICE, OWNER, USAGE, bearer, command
from .support import SUMMARISE_ALL, Api, photo

pytestmark = pytest.mark.xdist_group("browser")

MARKUP = '<img src="data:," onerror="document.title=1"><u>under</u>'
SIMULATOR = {"model": {"provider": "simulator"}}


def test_the_three_layers_are_shown_as_text_and_a_miss_opens_to_where_it_parted(site, page):
    api = site(SIMULATOR | SUMMARISE_ALL)
    api.turn(MARKUP * 20, MARKUP, MARKUP)
    api.remember(MARKUP, MARKUP)
    cached = api.turn("Again", MARKUP, MARKUP)["usage"]["cache_read_tokens"]

    page.open(api, "wrong", path="/")
    page.sees("#problem", "does not know that key")
    page["#key"].send_keys(f"{OWNER}\n")
    page.sees("#empty")
    Select(page["#profile"]).select_by_index(1)
    page.sees("#disk", "1 stale source", "USER.md", f"+{MARKUP}")
    page.sees("#title", MARKUP)
    page.sees("#context", "Generation 0", "stable", "volatile", "4 messages")
    page.sees("#cache", "Warm", "1 of 2", "simulated")
    page.sees("#timeline", "miss: first request", "hit", f"{cached:,} of", "stale: USER.md")
    page.sees(".message.user", MARKUP)

    for pause in (0, 0.25):  # whether or not the first click's rebuild has ended by the second
        ActionChains(page.browser).move_to_element(page["#refresh"]).click().pause(pause).click().perform()
        page.sees("#outcome", f"generation {2 if pause else 1}", "no source" if pause else "USER.md")
        page.sees("#disk", "In step")
        page.sees("#cache", "Cold")
        page.click("#title")
    assert api.turn("Third", MARKUP, MARKUP)["receipts"][0]["generation"] == 2
    page.poll()
    page.sees("#timeline a", "miss: snapshot rebuilt", "trigger: refresh; changed: USER.md")
    page.click("#messages a", "request 3")
    page.sees("#comparison", "parts from request 2 in the volatile tier", f"+{MARKUP}")
    page.sees("#edge + details", "volatile", MARKUP)
    page.click("#prompt summary", "session_search")
    page.sees("#prompt", "Third", '"query"')
    page.click("#comparison a")
    page.sees("#comparison", "all of request 1, unchanged")
    ActionChains(page.browser).send_keys(Keys.ESCAPE).perform()
    page.click("#compress")
    page.sees("#summary", "in place of the 6 messages", "[simulator]")

    assert not page.browser.find_elements("css selector", "img, u")
    assert all(url.startswith(api.url) and OWNER not in url for url in page.loaded())
    page.click("#forget")
    page.sees("#login")


def test_the_conversation_marks_what_was_summarised_rewound_or_injected(site, page):
    @hooks.pre_llm_call
    async def weather(turn):
        return hooks.Inject("It is raining.")

    api = site(SUMMARISE_ALL | {"context": {"on_drift": "notify"}}, hooks=[weather])
    for number in range(14):
        api.turn(f"Old {number}")
    api.post("sessions/s/compress")
    api.turn("Kept")
    api.turn("A mistake")
    api.post("sessions/s/rewind")
    api.remember("Likes tea")
    api.turn("Look", images=[photo()])

    page.open(api)
    page.sees(".message.summarised", "Old 13", "summarised")
    page.sees(".summarised + #summary", "The summary.")
    page.sees("#summary + .message.sent", "Kept")
    page.sees(".message.rewound", "A mistake", "rewound")
    page.sees("#disk", "stale, model told")
    page.click(".message:has(button) summary", "hook: weather")
    page.click(".message.sent summary", "drift note: USER.md")
    page.sees(".message.sent", "injected", "It is raining.", "Likes tea", "Look")
    assert not any("/images/" in url for url in page.loaded())
    page.click(".message button", "image/png")
    page.until(lambda: page[".message img"].get_property("naturalWidth") == 1)
    assert "Old 0" not in page.sees("#messages")
    page.click("#earlier")
    page.sees("#messages", "Old 0")

    api.turn("Unasked")
    page.sees(".message", "Unasked")  # by the page's own polling
    assert len([url for url in page.loaded() if "/messages?" in url]) == 3
    assert len(page.texts(".message:not(#summary)")) == 36


def test_old_requests_are_paged_and_saved_and_forgotten_words_leave_the_page(site, page, provider, tmp_path, long):
    if not long:
        pytest.skip("needs --long")
    api = site({"memory": {"nudge_interval": 0}})
    for number in range(52):
        api.turn(f"Turn {number} of the zebra")
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.open(api)
    page.sees("#timeline .paging", "3\u201352 of 52")
    page.click("#timeline button", "Older")
    page.until(lambda: page.texts("#timeline a b") == ["2", "1"])
    page.click("#timeline a")
    page.click("#save")
    saved = tmp_path / "request-2.json"
    page.until(lambda: saved.exists() and saved.read_bytes() == provider.requests[1].body)

    page.sees("#prompt", "zebra")
    api.post("forget", text="zebra")
    page.until(lambda: "zebra" not in page.sees("body", "Turn 51", "Request 2"))
    page.go(session="s", request=53)
    page.sees("#request", "no request 53")


def test_waiting_calls_are_approved_refused_and_answered(site, page, provider):
    refunded = []

    def refund(order: str) -> str:
        """Refund an order."""
        refunded.append(order)
        return "done"

    @hooks.approve_tool
    async def ask_first(request):
        return hooks.Defer() if request.name == "refund" else None

    api = site(tools=[refund, ExternalTool("locate", "Find the user.", {"type": "object"})], hooks=[ask_first])
    provider.script(calls(("refund", {"order": "A1"}), ("refund", {"order": "B2"}), ("locate", {})), "All settled")
    api.turn(profile="alice")

    page.open(api, ALICE)
    page.sees("#pending", "3 calls waiting", "A1", "owner's key")
    assert not page.texts("#pending button")
    page.click("#forget")
    page.sees("#login")
    page.open(api, profile="alice")
    page[".call:nth-of-type(2) input"].send_keys("Too late")
    page.click("#pending button", "Approve")
    page.sees("#pending", "2 calls")
    page.click("#pending button", "Refuse")
    page.sees("#pending", "1 call")
    page["#pending textarea"].send_keys("Lisbon")
    page.click("#pending button", "Send")
    page.sees(".message", "All settled")
    assert refunded == ["A1"] and not page.texts("#pending")
    done, refused, located = (message["content"] for message in provider.last.messages[-3:])
    assert (done, located) == ("done", "Lisbon") and "Too late" in refused


def test_memory_is_reverted_and_usage_is_split_by_cause(site, page, home):
    api = site(SIMULATOR)
    api.remember("Likes tea")
    api.turn()
    api.turn()
    api.remember("Hates tea")
    api.post("sessions/s/refresh")
    rebuilt = api.turn()["usage"]["input_tokens"]

    page.open(api, view="memory")
    page.sees("#user-file .version", "current", "+Hates tea")
    page.click("#user-file button", "Revert")
    page.sees("#user-file .version", "current", "-Hates tea")
    assert (home / "memories/USER.md").read_text().strip() == "Likes tea"

    page.click("#views a", "Usage")
    page.sees("#usage tr", f"snapshot rebuilt 1 {rebuilt:,}")
    assert [row.split(" 1 ")[0] for row in page.texts("tbody tr")] == ["no miss", "first request", "snapshot rebuilt"]
    assert page[".day .cause-rebuild"].size["height"] > 0
    page.click("button", "30 days")
    page.until(lambda: len(page.texts(".day")) == 30)


def test_sessions_are_paged_and_found_however_the_address_the_key_or_the_id_is_given(site, page):
    api = site()
    for session, text in {"..": "Two dots", "plain": "A REFUND, please", "spaced ": "Its own space"}.items():
        api.turn(text, session)
    for number in range(25):
        api.post("sessions", id=f"new-{number}")

    def search(text):
        page["#search"].clear()
        page["#search"].send_keys(text)

    page.open(api, f" Bearer {OWNER} ", path="/inspector/", session="..")
    page.sees(".message", "Two dots")
    page.click("#refresh")
    page.sees("#outcome", "generation 1")
    page.sees("#paging", "1\u201325 of 28")
    page.click("#older")
    page.until(lambda: page.texts("#sessions b") == ["new-0", "spaced", "plain"])
    search("refund")
    page.until(lambda: page.texts("#sessions b") == ["plain"])
    for typed, said in {"plain \n": "A REFUND", "spaced \n": "Its own space"}.items():
        search(typed)
        page.sees(".message", said)
    page.go(session="plain ")
    page.sees(".message", "A REFUND")
    search("absent\n")
    page.sees("#absent", "absent")
    page.sees("#paging", "No ID or title")


def test_a_link_to_another_profile_is_refused_beside_ones_own_sessions(site, page):
    api = site()
    for profile in (None, "bob", "alice"):
        api.turn(f"Said by {profile}", profile=profile)
    page.open(api, ALICE, session="s")
    page.sees("#refusal", "the root profile", "alice")
    page.go(profile="bob", session="s")
    page.sees("#refusal", "bob")
    page.sees("#sessions", "Said by alice")
    assert not page.texts(".message, #refresh, #sessions [aria-current]")
    page.click("#sessions a")
    page.sees(".message", "Said by alice")


def test_an_unreadable_source_and_a_shared_prefix_are_explained(site, page, home):
    api = site(SIMULATOR)
    api.remember("Likes tea")
    api.turn(session="first")
    assert api.turn()["usage"]["cache_read_tokens"]
    (home / "memories/USER.md").write_bytes("Likes café".encode("latin-1"))
    (home / "memories/MEMORY.md").write_bytes("Crème".encode("latin-1"))
    page.open(api)
    page.sees("#disk", "2 unreadable")
    page.sees("#disk > details", "USER.md unreadable", "UTF-8", "keeps the snapshot's text")
    page.sees("#disk > details", "MEMORY.md unreadable", "has none of it")
    page.click("#disk summary", "Unchanged")
    assert "USER.md" not in page.sees("#same", "tools")
    for part in ("#cache", "#timeline"):
        assert "miss" not in page.sees(part, "first request", "shared with other sessions")
    page.go(view="memory")
    page.sees("#user-file", "UTF-8")


def test_compress_reports_to_its_own_session(site, page, provider):
    api = site({"compression": {"protect_last_n": 2}})
    for session in ("s", "s", "short"):
        api.turn(session=session)

    page.open(api)
    page.click("#compress")
    page.sees("#outcome", "nothing to summarise", "latest 2 messages", "protect_last_n")

    held = provider.hold("", purpose="summary")
    page.go(session="s")
    page.sees("#title", "s")
    page.click("#compress")
    page.sees("#outcome", "Compressing")
    assert page["#refresh"].get_attribute("aria-disabled")
    page.go(session="short")
    page.sees("#outcome", "nothing to summarise")
    held.set()
    page.until(lambda: len([url for url in page.loaded() if "/compress" in url]) == 2)
    assert "failed" not in page.sees("main")
    page.go(session="s")
    page.sees("#outcome", "Compress failed", "no summary")

    provider.script(Say("Half a", finish="length"), purpose="summary")
    page.click("#compress")
    page.sees("#outcome", "2 messages summarised", "cut off")


def test_focus_scrolling_and_open_folds_outlast_a_poll(site, page, home):
    write(home / "SOUL.md", "\n".join(f"Rule {number}." for number in range(200)))
    api = site()
    for session in "abc":
        api.turn("A line\n" * 12, session)
    for _ in range(5):
        api.turn("A line\n" * 12, "a")
    page.open(api)
    page.click("#context summary", "stable")
    tier, messages = page["#context [open] pre"], page["#messages"]
    assert messages.get_property("scrollTop") > 100
    page.run("arguments[0].scrollTop = 500; arguments[1].scrollTop = 50", tier, messages)
    page["#search"].send_keys(Keys.TAB, Keys.TAB)
    focused = page.browser.switch_to.active_element
    assert focused.get_attribute("title") == "c"

    for session in "acb":
        api.turn("Meanwhile", session)
    page.poll()
    page.sees("#context", "14 messages")
    page.sees("#sessions a", "b", "2 turns")
    assert page.browser.switch_to.active_element == focused and page.texts("#sessions b") == ["a", "c", "b"]
    assert (tier.get_property("scrollTop"), messages.get_property("scrollTop")) == (500, 50)
    page.click("#title")
    page.poll()
    page.until(lambda: page.texts("#sessions b") == ["b", "c", "a"])


@pytest.mark.parametrize("widths", [(375, 1001), (761, 900, 1030, 1100, 1200, 1400)])
def test_everything_fits_the_window(site, page, provider, long, widths):
    if 375 not in widths and not long:
        pytest.skip("needs --long")
    api, name = site(), "x" * 256
    provider.script(Say("y" * 500, usage=USAGE), Fail(400, {"error": {"message": "z" * 300}}))
    api.turn("w" * 500, name, name)
    assert api.client.post(f"/v1/sessions/{name}/turns?profile={name}", json={"text": "Again"}).is_error
    api.remember("v" * 500, name)
    outside = """return [...document.querySelectorAll("body *:not(table, table *)")]
        .filter((each) => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth + 0.5)
        .map((each) => each.outerHTML.slice(0, 80))"""
    page.open(api, profile=name)
    for width in widths:
        page.resize(width)
        for part, place in {
            "#chart": {"view": "usage"},
            ".version": {"view": "memory"},
            "#prompt": {"request": 1},
        }.items():
            page.go(profile=name, session=name, **place)
            page.sees(part)
            assert page.run(outside) == []
        page.click("#close")
        page.click("#context summary", "stable")
        assert page.run(outside) == []
        assert page["#title"].size["height"] < 40 and page["#context [open] pre"].size["width"] > 190


def test_a_paused_or_stopped_server_is_named_and_its_data_marked_as_old(page, home, provider):
    write(home / "config.yaml", json.dumps(provider.config(**SUMMARISE_ALL)))
    with (
        command(home, STILLFRAME_API_KEY=OWNER) as server,
        httpx.Client(base_url=server.url, headers=bearer(OWNER), timeout=60, verify=False) as client,
    ):
        api = Api(client)
        api.turn("In the first", "first")
        api.turn("In the second", "second")
        page.open(api)
        page.sees(".message", "In the second")

        server.send_signal(signal.SIGSTOP)
        page.poll()
        page.sees("#problem", "not answering", "old")
        page.sees("#disk", "In step old")
        page["#compress"].click()
        page.click("#sessions a", "first")
        page.sees("#title", "first")
        assert not page.texts(".message")
        page["#compress"].click()
        server.send_signal(signal.SIGCONT)
        page.sees(".message", "In the first")
        assert not page.texts("#problem") and not provider.sent("summary")

        provider.hold(purpose="summary")
        page.click("#compress")
        page.until(lambda: provider.sent("summary"))
        server.kill()
        page.sees("#outcome", "connection was lost during Compress")
        page.sees("#problem", "cannot be reached", "old")
        page.sees(".message", "In the first")
