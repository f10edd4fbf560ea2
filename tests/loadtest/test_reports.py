"""The terminal tables and the HTML page."""

import itertools
import json
import os
import re
import shutil

import pytest

from tests.support.files import write

HOSTILE = "<img/src=x/onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver") and not os.environ.get("CI"):
        pytest.skip("chromedriver is not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-background-networking", "window-size=1000,800"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def test_the_page_shows_the_comparison_with_every_policy_named_in_its_plot(loadtest, browser, tmp_path):
    page = tmp_path / "report.html"
    report = loadtest.report("--compare --sessions 1 --turns 4 --hand-edits 1 --html", page)
    browser.get(page.as_uri())
    plots = ["Cost against staleness", "Token hit rate over time", "Time to first token"]
    assert texts(browser, "svg > title") == [f"{title} (simulated)" for title in plots]
    names = [f"{run['on_drift']}, {run['cache_ttl']}" for run in report["runs"]]
    cells = texts(browser, "section:first-of-type td")
    assert cells[::6] == names and cells[2::6] == [f"{run['token_hit_rate']:.1%}" for run in report["runs"]]
    assert sorted(texts(browser, "svg:first-of-type .dots text")) == sorted(names)
    boxes = browser.execute_script(
        "return [...document.querySelectorAll('svg:first-of-type .dots text')].map(e => e.getBoundingClientRect())"
    )
    for first, second in itertools.combinations(boxes, 2):
        assert first["right"] < second["left"] or second["right"] < first["left"] or abs(first["y"] - second["y"]) > 14
    clipped = "e => e.getBoundingClientRect().right > e.ownerSVGElement.getBoundingClientRect().right"
    assert not browser.execute_script(f"return [...document.querySelectorAll('text')].some({clipped})")
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    assert not texts(browser, "script, link, [src], [href]")


def test_a_users_text_stays_text_on_the_page(loadtest, browser, tmp_path):
    loadtest(f"--sessions 1 --turns 1 --model {HOSTILE} --html", page := tmp_path / "report.html")
    browser.get(page.as_uri())
    assert HOSTILE in texts(browser, "p")[0] and not texts(browser, "img")


def test_a_trace_has_a_page_too(loadtest, tmp_path):
    trace = write(tmp_path / "t.csv", "time,session,input_tokens,output_tokens\n0,a,100,1\n90,a,300,1\n")
    loadtest("--trace", trace, "--ttl 1m,inf --html", page := tmp_path / "report.html")
    assert "<td>25.00%</td>" in page.read_text() and "Token hit rate over time (simulated)" in page.read_text()


def test_the_terminal_tables_fit_80_columns_and_say_simulated(loadtest):
    workload = "--sessions 2 --turns 6 --think-seconds 600 --hand-edits 1 --on-drift rebuild_when_cold"
    run, text = loadtest.run(workload), loadtest(workload).stdout
    headline, *tables = text.split("\n\n")
    assert headline.startswith("Simulated.") and len(tables) == 4
    assert all("(simulated)" in table for table in tables) and max(map(len, text.splitlines())) <= 80
    assert re.search(rf"\${run['cost']:.4f} +{run['token_hit_rate']:.1%} .* {run['stale_turns']} of 12", text)


@pytest.mark.parametrize(
    ("variable", "shown"), [("FORCE_COLOR", "4/4"), ("NO_COLOR", "Turns: 3 of 4")], ids=["terminal", "log"]
)
def test_progress_goes_to_standard_error(loadtest, monkeypatch, variable, shown):
    monkeypatch.setenv(variable, "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("stillframe.cli.loadtest_screen.LOG_SECONDS", 0)
    result = loadtest("--sessions 2 --turns 2 --json")
    assert shown in result.stderr and json.loads(result.stdout)["runs"]


def test_on_a_phone_the_answer_comes_first_and_every_run_can_be_read(loadtest, browser, tmp_path):
    rows = "".join(f"{40 * n * n},a,{1000 * n},1\n" for n in range(1, 9))
    trace, page = write(tmp_path / "t.csv", "time,session,input_tokens,output_tokens\n" + rows), tmp_path / "r.html"
    report = loadtest.report("--trace", trace, "--capacity-tokens 4k,6k,100m,inf --ttl 90,5m,1h --html", page)
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        browser.get(page.as_uri())
        boxes = browser.execute_script(
            "return [...document.querySelectorAll('text')].map(e => e.getBoundingClientRect())"
        )
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert texts(browser, "body > :first-child") == [report["advice"]["summary"]]
    assert all(texts(browser, "text").count(name) == 2 for name in texts(browser, "td:first-child"))
    assert len(report["runs"]) == 12 and all(box["height"] >= 12 and box["right"] <= 360 for box in boxes)
    for one, other in itertools.combinations(boxes, 2):
        assert one["right"] < other["left"] or other["right"] < one["left"] or abs(one["y"] - other["y"]) >= 12
