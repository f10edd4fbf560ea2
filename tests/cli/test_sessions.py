import json
import stat
import subprocess

import pytest

from stillframe import Runtime
from tests.support.files import files_holding, write
from tests.support.provider import Fail, Say, calls

pytestmark = pytest.mark.usefixtures("configure")


def cached(tokens, of):
    return Say(usage={"prompt_tokens": of, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": tokens}})


def test_a_profile_lists_and_shows_only_its_own_sessions_the_latest_first(cli):
    older, newer, theirs = cli.session("one", "two"), cli.session("three"), cli.session("four", profile="other")
    rows = [line.split()[:2] for line in cli("sessions", "list").stdout.splitlines()[2:]]
    assert rows == [[newer, "1"], [older, "2"]]
    assert "no session" in cli.error("sessions", "show", theirs)


def test_show_has_summarised_turns_and_tool_calls_and_no_injected_text(cli, provider, configure, project):
    configure(compression={"protect_last_n": 0}, memory={"nudge_interval": 0})
    write(project / "sub/AGENTS.md", "A nested rule.")
    write(project / "sub/a.txt", "text")
    provider.script(calls(("read_file", {"path": "sub/a.txt"})), "Done.\nuser")
    session = cli.session("Read it", "/compress", "Thanks")
    assert provider.sent("summary") and b"A nested rule." in provider.last.body
    shown = cli("sessions", "show", session).stdout
    roles = [line for line in shown.splitlines() if not line.startswith(" ")]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant"]
    assert roles == [message["role"] for message in cli.json("sessions", "show", session)]
    assert 'calls read_file {"path": "sub/a.txt"}' in shown and "nested rule" not in shown


def test_explain_gives_each_miss_its_cause_and_each_rebuild_its_sources(cli, provider, home):
    provider.script(cached(0, 2000), cached(2000, 2100), cached(0, 2200), Fail(400), cached(0, 2300), "no usage")
    session = cli.session("one", "two")
    write(home / "memories/USER.md", "Likes tea.")
    cli("chat", "-r", input="three\nfails\n", status=1)
    cli("chat", "-r", input="/refresh\nfour\nfive\n")
    shown = cli("sessions", "explain", session).stdout
    for expected in (
        "miss: first request",
        "2,000 of 2,100      hit",
        "miss: evicted",
        "stale: USER.md",
        "scripted failure",
        "trigger: refresh; changed: USER.md\n",
        "miss: rebuild (trigger: refresh; changed: USER.md)",
        "not reported",
        "Requests       6",
    ):
        assert expected in shown
        shown = shown.partition(expected)[2]
    entries = cli.json("sessions", "explain", session)
    assert [entry.get("number", "snapshot") for entry in entries] == ["snapshot", 1, 2, 3, 4, "snapshot", 5, 6]


def test_explain_reconstructs_every_request_byte_for_byte(cli, provider, configure, home):
    configure(compression={"protect_last_n": 0}, memory={"nudge_interval": 2}, context={"on_drift": "notify"})
    remember = calls(("memory", '{"target":"user", "action":"add", "content":"Likes \\u8336."}'))
    provider.script(remember, "Saved.", "ok", Fail(500, headers={"retry-after": "0"}))
    session = cli.session("Tea\u2028please", "two", "three", "/compress", "four")
    assert {request.purpose for request in provider.requests} == {"turn", "summary", "review"}
    write(home / "SOUL.md", "Written since.")
    numbers = range(1, len(provider.requests) + 1)
    bodies = [cli("sessions", "explain", session, "--request", number).stdout_bytes for number in numbers]
    assert sorted(bodies) == sorted(request.body for request in provider.requests)
    for number in (0, len(bodies) + 1):
        assert f"--request {number}" in cli.error("sessions", "explain", session, "--request", number)


def test_an_export_is_private_holds_no_key_and_replaces_a_file_only_when_told(cli, configure, project):
    configure(model={"api_key": "sk-secret"})
    first, second = cli.session("one\u2028line"), cli.session("two")
    output = write(project / "out.jsonl", "precious")
    assert "add --yes" in cli.error("sessions", "export", "-o", output)
    assert "'typo'" in cli.error("sessions", "export", first, "typo", "-o", output, "-y")
    assert output.read_text() == "precious" and list(project.iterdir()) == [output]

    assert "Wrote 2 sessions" in cli("sessions", "export", "-o", output, "-y").stdout
    records = [json.loads(line) for line in output.read_bytes().splitlines()]
    assert [(record["id"], len(record["receipts"])) for record in records] == [(second, 1), (first, 1)]
    assert records[1]["messages"][0]["text"] == "one\u2028line"
    assert json.loads(cli("sessions", "export", first).stdout) == records[1]
    assert stat.S_IMODE(output.stat().st_mode) == 0o600 and "sk-secret" not in output.read_text()


def test_one_wrong_id_stops_a_deletion_before_it_starts(cli):
    first, second = cli.session("one"), cli.session("two")
    assert "'typo'" in cli.error("sessions", "delete", first, "typo", "-y")
    assert "add --yes" in cli.error("sessions", "delete", first)
    assert "Erased 2 sessions" in cli("sessions", "delete", first, second, first, "-y").stdout
    assert cli.json("sessions", "list") == []


async def test_deletion_erases_a_marker_from_every_file_while_another_process_has_the_store(spawn, provider, home):
    provider.script("I heard markerzq7.")
    provider.script("They spoke of markerzq7.", purpose="summary")
    async with Runtime(home, config={"compression": {"protect_last_n": 0}}) as runtime:
        gone, kept = await runtime.session("gone", instructions="Mind markerzq7."), await runtime.session("kept")
        await gone.send("Remember markerzq7")
        await gone.compress()
        await kept.send("one")
        assert subprocess.run(["grep", "-q", "markerzq7", home / "stillframe.db-wal"]).returncode == 0

        assert spawn("sessions", "delete", "gone", "--yes").wait(90) == 0
        # Read by another process: closing a file here would drop this one's SQLite locks.
        assert subprocess.run(["grep", "-rq", "markerzq7", home]).returncode == 1
        await kept.send("two")
        assert len(await kept.history()) == 4
    assert files_holding(home, "markerzq7") == []
