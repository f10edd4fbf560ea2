"""The commands for memory's history, saved settings, exports, forgetting and pruning."""

import json
import time

from tests.support.files import files_holding


def test_history_shows_each_change_and_revert_undoes_one(cli):
    assert "no earlier version" in cli.error("memory", "revert", "user")
    for fact in ("Likes tea", "Has a cat", "Has a dog"):
        cli("memory", "add", "user", fact)
    shown = cli("memory", "history", "user").stdout
    assert shown.count("by the owner") == 3 and "  +Has a cat" in shown
    cli("memory", "revert", "user")
    assert cli.json("memory", "show")["user"]["entries"] == ["Likes tea", "Has a cat"]
    cli("memory", "revert", "user", cli.json("memory", "history", "user")[0]["version"])
    assert cli.json("memory", "show")["user"]["entries"] == ["Likes tea"]
    assert "no version 'abc'" in cli.error("memory", "revert", "user", "abc")


def test_saved_settings_are_merged_shown_and_cleared(cli, configure):
    cli("profile", "config", "-p", "alice", "memory.memory_enabled=no", "agent.max_turns=5")
    assert cli("profile", "config", "-p", "alice", "agent.max_turns=").stdout == "memory:\n  memory_enabled: false\n"
    assert not cli.json("memory", "show", "-p", "alice")["user"]["in_prompt"]
    assert "KEY=VALUE" in cli.error("profile", "config", "memory.memory_enabled")
    assert "may hold a key" in cli.error("profile", "config", "model.api_key=sk-1")
    assert cli.json("profile", "config", "-p", "alice", "--clear") == cli.json("profile", "config") == {}


def test_forget_asks_first_and_then_an_export_has_none_of_the_words(cli, configure, home):
    cli("memory", "add", "user", "Has quinsy")
    session = cli.session("My quinsy is back")
    assert "quinsy" in cli("profile", "export").stdout
    assert "add --yes" in cli.error("forget", "QUINSY")
    assert "too short" in cli.error("forget", "is", "-y")
    assert f"in USER.md, 1 memory version and 1 session\n  {session}" in cli("forget", "quinsy", "-n").stdout
    assert cli.json("forget", "-", "-y", input="Quinsy\n")["sessions"] == [session]
    assert files_holding(home, "quinsy") == []
    records = map(json.loads, cli("profile", "export").stdout.splitlines())
    said = [record["message"]["text"] for record in records if record["kind"] == "message"]
    assert said == ["My [forgotten] is back", "ok"]


def test_prune_erases_only_the_idle_sessions(cli, configure, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr("stillframe_actors.ports.clock.SystemClock.now", lambda self: now - 3 * 86_400)
        cli.session("Old")
    new = cli.session("New")
    assert "give the number of days" in cli.error("sessions", "prune")
    assert "Erase 1 idle session?" in cli.error("sessions", "prune", "--days", 2)
    assert cli("sessions", "prune", "--days", 2, "-y").stdout == "Erased 1 session\n"
    assert [info["id"] for info in cli.json("sessions", "list")] == [new]
