"""A trace's prices, pings and bound of foresight. The model is claude-sonnet-5-5, at $2 and $10 a million tokens."""

import pytest

from tests.support.files import write
from tests.support.outside_data import WEKA, needs

MILLION_TOKENS, READ, WRITE_5M, WRITE_1H = 2, 0.05, 1.25, 2


def trace(folder, *times, tokens=100_000):
    rows = "".join(f"{seconds},a,{tokens},1000\n" for seconds in times)
    return write(folder / "t.csv", "time,session,input_tokens,output_tokens\n" + rows)


def prompts(count):
    """The cost of that many uncached prompts of `trace`."""
    return pytest.approx(count * MILLION_TOKENS / 10)


def test_a_comparison_prices_each_ttl_with_and_without_pings_beside_foresight(loadtest, tmp_path):
    report = loadtest.report("--trace", trace(tmp_path, 0, 600, 90_000), "--compare")
    short, long, pinged, _ = report["runs"]
    assert short["input_cost"] == prompts(3 * WRITE_5M) and short["cost"] - short["input_cost"] == pytest.approx(0.03)
    assert long["input_cost"] == prompts(2 * WRITE_1H + READ)
    assert pinged["pings"] == 2 + 6 + 6  # the first pause ends early, and nothing says that the session is over
    assert pinged["input_cost"] == prompts(2 * WRITE_5M + 15 * READ)
    assert pinged["token_hit_rate"] == pytest.approx(1 / 3)
    assert report["foresight_input_cost"] == prompts(2 * WRITE_5M + 3 * READ)
    assert report["advice"]["config"] == "prompt_caching:\n  keep_alive: auto\n"


@pytest.mark.parametrize(
    ("flags", "pings"),
    [
        ("--keep-alive auto --model claude-opus-4-5", 3),  # a read costs 0.1 of an uncached token
        ("--keep-alive auto", 6),  # 0.05
        ("--keep-alive auto --model claude-fable-5-1", 11),  # 0.025
        ("--keep-alive 5", 0),
        ("--keep-alive 14", 2),
        ("--keep-alive 14.5", 3),
    ],
)
def test_the_number_of_pings_follows_the_models_prices_or_the_minutes(loadtest, tmp_path, flags, pings):
    assert loadtest.run("--trace", trace(tmp_path, 0), flags)["pings"] == pings


def test_a_prompt_that_is_too_short_to_cache_gets_no_ping_and_no_charge_for_a_write(loadtest, tmp_path):
    run = loadtest.run("--trace", trace(tmp_path, 0, tokens=100), "--keep-alive 60")
    assert (run["pings"], run["input_cost"]) == (0, prompts(0.001))


def test_only_what_a_provider_sells_has_a_price(loadtest, tmp_path):
    log = trace(tmp_path, 0, 100)
    costs = [run["cost"] for run in loadtest.report("--trace", log, "--ttl 90,5m,inf")["runs"]]
    assert costs == [None, prompts(WRITE_5M + READ + 0.1), None]
    run = loadtest.run("--trace", log, "--ttl 5m --capacity-tokens 1m")
    assert (run["cost"], run["capacity_blocks"], run["capacity_tokens"]) == (None, 1953, 1953 * 512)
    assert "no price is known" in loadtest.refusal("--trace", log, "--model my-own")
    assert "offers: 5m or 60m" in loadtest.refusal("--trace", log, "--ttl 90 --keep-alive auto")
    assert "is over --max-cost" in loadtest("--trace", log, "--max-cost 0.25", code=1).stderr


def test_a_spreadsheets_serial_dates_are_refused_and_seconds_of_the_same_size_are_not(loadtest, tmp_path):
    assert "serial dates" in loadtest.refusal("--trace", trace(tmp_path, 46012.3958, 46012.3965, 46012.41))
    assert loadtest.report("--trace", trace(tmp_path, 46012.3958, 46012.9, 46040.1, 46100))["requests"] == 4


@needs(WEKA)
def test_on_real_sessions_the_costs_against_foresight_are_those_of_a_separate_calculation(loadtest):
    report = loadtest.report("--trace", WEKA, "--compare")
    short, long, pinged, _ = (run["input_cost"] / report["foresight_input_cost"] for run in report["runs"])
    assert (short, long) == pytest.approx((1.16, 1.35), abs=0.015)
    assert 1 < pinged < short
