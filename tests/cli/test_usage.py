"""`stillframe usage`."""

import runpy
from pathlib import Path

import anyio
import pytest

from tests.support.files import write
from tests.support.provider import Say

EXAMPLE = Path(__file__).parents[2] / "examples/slow_customers.py"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 200}}


def test_the_report_starts_with_the_spend_and_the_costliest_cause(cli, configure, provider):
    configure(model={"price": {"input": 1000, "output": 0, "cache_read": 0}})
    provider.defaults["turn"] = Say(usage=USAGE)
    cli.session("One", "Two", "Three", "/refresh", profile="ada")
    cli.session("One")
    spend, cause, _, _, _, first, _ = cli("usage", "--since", "7d", "--by", "cause").stdout.splitlines()
    assert spend == "4 requests cost $3.20, and read 20.0% of the input from cache."
    assert cause.startswith("Misses added $1.60. Of that, $1.60 is evicted: ")
    assert first.split() == ["evicted", "2", "2,000", "0", "20.0%", "$1.60", "$1.60"]
    report = cli.json("usage", "--by", "profile,model")
    assert [(row["profile"], row["requests"]) for row in report["usage"]] == [("ada", 3), (None, 1)]
    assert report["lost_cost"] == {"evicted": pytest.approx(1.6)}
    assert cli.json("usage", "-p", "default")["total"]["requests"] == 1
    cli("profile", "delete", "ada", "--yes")
    assert "(deleted)" in cli("usage", "--by", "profile").stdout


def test_an_empty_home_an_unpriced_model_and_bad_flags_are_explained(cli, home, provider, configure):
    assert "No request" in cli("usage").stdout and not (home / "stillframe.db").exists()
    cli.session("One")
    result = cli("usage")
    assert "no known price" in result.stdout and "$" not in result.stdout and "model.price" in result.stderr
    assert "such as 7d" in cli.error("usage", "--since", "7")
    assert "by takes profile" in cli.error("usage", "--by", "user")


def test_the_manuals_way_from_a_high_bill_to_a_tested_mend(cli, project):
    def run_example(name):
        anyio.run(runpy.run_path(str(EXAMPLE))["main"], name)
        return cli.json("usage", "--home", name)

    before = run_example("shop")
    assert list(before["lost_cost"]) == ["ttl_expired"]
    advice = cli.json("loadtest", "--replay", "shop", "--compare")["advice"]
    assert advice["settings"] == {"prompt_caching.cache_ttl": "1h"}
    write(project / "mended/config.yaml", advice["config"])
    after = run_example("mended")
    assert before["total"]["cost"] - after["total"]["cost"] == pytest.approx(advice["saving"], rel=0.02)
    for name, status in (("shop", 1), ("mended", 0)):
        cli("loadtest", "--replay", name, "--max-cost", 0.1, status=status)
