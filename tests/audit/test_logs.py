"""Reading a log, and the three forms of the report."""

import json
import tracemalloc

import pytest

from stillframe import Runtime, UsageError
from stillframe.testing import ScriptedModel, assert_cacheable
from tests.support.simulator import RESPONSES, user

from .support import START, causes, chat, claude, handbook, history, write_log

KEY = "sk-ant-api03-" + "k" * 40


def stamped(prefix="It is"):
    return [claude(history(turn), f"{prefix} 10:0{turn}. {handbook()}") for turn in range(3)]


@pytest.fixture
def log(tmp_path):
    return lambda entries: write_log(tmp_path / "log.jsonl", entries)


def test_the_report_starts_with_its_answer_and_ends_with_the_ranked_causes(cli, log):
    lines = cli("audit", "-", input=log(stamped()).read_text()).stdout.splitlines()
    assert lines[0].startswith("Change this first: system[0] holds a timestamp; move it to the last message")
    assert lines[1].startswith("That would save up to $0.01")
    [miss] = [line for line in lines if line.startswith("line 3 ")]
    assert 'system_changed at system[0].text: "It is 10:01. Rule' in miss and 'in line 2, now "It is 10:02.' in miss
    assert lines[-2].startswith("1. system_changed: ") and "holds a timestamp" in lines[-1]
    assert "predicted" in " ".join(lines)


def test_max_waste_is_a_share_of_the_cost(cli, log):
    path = log(stamped())
    assert 0.5 < cli.json("audit", path, "--max-waste", "0.7")["totals"]["waste"] < 0.7
    assert "--max-waste is 50%" in cli.error("audit", path, "--max-waste", "50%")
    for wrong in ("5", "nan", "$1", "-1%"):
        assert "such as 5%" in cli("audit", path, f"--max-waste={wrong}", status=2).stderr
    cli("audit", log([claude(history(turn)) for turn in range(3)]), "--max-waste", "0")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"time": 1, "path": "/v1/mess', "malformed"),
        ("[]", "each line must be"),
        ({"path": "/v1/messages", "body": {}}, "`time`"),
        (claude(history(0), at=START * 999), "divide milliseconds"),
        (claude([]), "$.messages"),
        (claude(history(0)) | {"body": "{}"}, "Expected `object`"),
        (claude(history(0), usage={"input_tokens": -1}), "$.usage.input_tokens"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_is_reported(cli, log, line, reason):
    first, *rest = stamped()
    result = cli("audit", log([first, "", line, *rest]), "--json", status=1)
    assert "line 3: " in result.stderr and reason in result.stderr
    assert [request["number"] for request in json.loads(result.stdout)["requests"]] == [1, 4, 5]


def test_requests_without_a_prompt_to_compare_are_left_out_with_a_warning(cli, log):
    stored = {"time": START, "path": RESPONSES, "body": {"model": "gpt-5", "input": "Hi", "previous_response_id": "r"}}
    other = {"time": START, "path": "/v1/embeddings?key=secret", "body": {}}
    warnings = cli("audit", log([*stamped(), stored, other])).stderr
    assert "line 4: its history is with the provider" in warnings
    assert "line 5: no prompt is sent to /v1/embeddings\n" in warnings
    assert "no request to audit" in cli.error("audit", log([other]), "--max-waste", "0")


def test_options_that_would_lose_something_are_refused_at_the_start(cli, log, tmp_path):
    path = log(stamped())
    assert "would overwrite the log" in cli.error("audit", path, "--html", path)
    assert "does not exist" in cli.error("audit", "--html", tmp_path / "absent/page.html")
    assert "File exists" in cli.error("audit", "--port=0", "--save", path)
    assert "secret" not in cli.error("audit", "--upstream", "http://me:secret@127.0.0.1:1")
    assert "cannot go with a LOG" in cli("audit", path, "--upstream", "http://127.0.0.1:1", status=2).stderr


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 100, "cache_read_input_tokens": 1500, "cache_creation_input_tokens": 400},
        {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 1500}},
        {"input_tokens": 2000, "input_tokens_details": {"cached_tokens": 1500}},
        {"prompt_tokens": 2000, "prompt_cache_hit_tokens": 1500},
    ],
)
def test_usage_is_read_in_each_providers_form(audit, usage):
    [request] = audit([chat(history(0), usage=usage)])["requests"]
    assert (request["reported"], request["input_tokens"], request["read_tokens"]) == (True, 2000, 1500)


def test_usage_without_cache_figures_is_not_taken_for_a_miss(audit):
    report = audit([chat(history(turn), usage={"prompt_tokens": 2000}) for turn in range(2)])
    assert causes(report)[1] == (None, None) and not report["requests"][1]["reported"]


def test_a_prompts_text_stays_text_and_its_key_is_never_shown(cli, log, tmp_path):
    entries = [claude(history(n), f"<b>\x1b[2J\u202e\n{KEY}{n}\n{handbook()}") for n in range(2)]
    page = tmp_path / "page.html"
    shown = cli("audit", log(entries), "--html", page, color=True).output + cli("audit", log(entries), "--json").output
    html = page.read_text()
    assert "system_changed" in shown and "\x1b[2J" not in shown and "kkk" not in shown + html
    assert "&lt;b&gt;" in html and html.index("Change this first") < html.index("Causes, by cost")


def test_memory_does_not_grow_with_the_log(cli, tmp_path, monkeypatch):
    for name in ("conversations.KEPT_BYTES", "prompts.MEMO_BYTES"):
        monkeypatch.setattr(f"stillframe.audit.{name}", 100_000)

    def peak(requests):
        entries = (claude([user(f"{n} " * 4000)], "Be brief.", at=n * 400) for n in range(100, 100 + requests))
        path = write_log(tmp_path / "log.jsonl", entries)
        tracemalloc.start()
        try:
            cli("audit", path)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # for the imports
    assert peak(300) < peak(30) + 300_000  # the further requests come to 4 MB


@pytest.mark.parametrize("provider", ["anthropic", "simulator"])
async def test_the_check_for_tests_catches_a_users_name_in_the_instructions(provider):
    config = {"model": {"provider": provider, "default": "claude-sonnet-5-5"}}

    async def requests(form):
        async with Runtime(model=(model := ScriptedModel(*["Yes."] * 4)), config=config) as runtime:
            for name in ("Ada", "Grace"):
                session = await runtime.session(profile=name.lower(), instructions=form.format(name, handbook()))
                await session.send("Hello")
                await session.send("Can I return it?")
        return model.requests

    wasteful = await requests("You are helping {0}.\n{1}")
    with pytest.raises(AssertionError, match=r"(?s)differs between conversations.*helping Ada.*helping Grace"):
        assert_cacheable(wasteful)
    assert_cacheable(wasteful, max_waste=0.6)
    assert_cacheable(await requests("{1}"))
    if provider == "simulator":  # the requests have Claude's markers, and the name is in the block that one ends
        with pytest.raises(AssertionError, match="no marker is there"):
            assert_cacheable(await requests("{1}\nYou are helping {0}."))


def test_the_check_for_tests_does_not_pass_on_what_it_cannot_check():
    with pytest.raises(UsageError, match="at least two requests"):
        assert_cacheable([])
    with pytest.raises(UsageError, match="request 4: "):
        assert_cacheable([*stamped(), {"messages": []}], max_waste=1)
    with pytest.raises(UsageError, match="from 0 to 1"):
        assert_cacheable(stamped(), max_waste=5)
