import os
from pathlib import Path

from tests.support.files import write


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_status_lists_what_a_chat_is_given_and_sends_and_writes_nothing(cli, configure, provider, home, project):
    write(home / "SOUL.md", "Be brief.")
    write(home / "memories/USER.md", "Likes tea.")
    write(home / "skills/ops/release/SKILL.md", "---\ndescription: Cut a release\n---\nTag it.")
    write(project / "AGENTS.md", "Use tabs.")
    before = contents(home)
    status, shown = cli.json("status"), cli("status").stdout
    assert contents(home) == before and not provider.requests
    assert "index of 1 skill " in shown and "No problems." in shown

    [receipt] = [entry["receipt"] for entry in cli.json("sessions", "explain", cli.session("Hi"))[1:]]
    versions = {source["name"]: source["version"] for source in status["sources"]}
    assert {"SOUL.md", "USER.md", "AGENTS.md", "skills"} <= set(versions)
    assert versions.items() <= receipt["sources"].items()
    assert status["tools"] == provider.last.tools


def test_each_unusable_file_is_named_with_its_cause_and_the_rest_loads(cli, configure, home, project):
    configure(memory={"user_profile_enable": False})
    write(home / "memories/USER.md", b"caf\xe9")
    write(home / "memories/MEMORY.md", "The build runs on Fridays.")
    write(home / "skills/bad/SKILL.md", "text".encode("utf-16"))
    write(home / "skills/good/SKILL.md", "---\ndescription: Use for: reviews\n---\nLook closely.")
    (project / "AGENTS.md").write_bytes(b"\xff")
    facts, _, problems = cli("status").stdout.partition("\nProblems\n")
    assert "did you mean memory.user_profile_enabled?" in problems
    for name in ("USER.md", "bad/SKILL.md", "AGENTS.md"):
        assert f"{name} is not UTF-8" in problems
    assert "MEMORY.md" in facts and "index of 1 skill " in facts


def test_a_hermes_home_opens_as_it_is_and_what_is_left_behind_is_listed(cli, home, provider):
    config = f"""
        _config_version: 33
        model: {{default: mock, provider: custom, base_url: "{provider.url}"}}
        display: {{compact: true}}
        memory: {{user_profile_enabled: false, write_approval: true, provider: ""}}
    """
    write(home / "config.yaml", config)
    theirs = [write(home / name, "theirs") for name in ("state.db", "auth.json", "plugins/x/plugin.yaml")]
    (home / "cron").mkdir()
    status = cli.json("status")
    assert {Path(item["source"]).name for item in status["not_carried_over"]} == {"state.db", "auth.json", "plugins"}
    assert status["memory"] == "on, USER.md read-only, writes need approval"
    assert ["Hermes hides USER.md" in problem["message"] for problem in status["problems"]] == [True]
    assert "Not carried over" in cli("status").stdout
    cli("sessions", "delete", "-y", cli.session("Hi"))
    assert [path.read_text() for path in theirs] == ["theirs"] * 3


def test_a_first_run_that_finds_a_hermes_home_says_how_to_use_it(cli, monkeypatch):
    monkeypatch.delenv("STILLFRAME_HOME")
    hermes = write(Path.home() / ".hermes/config.yaml", "model: theirs").parent
    assert f"--home {hermes}" in cli("status").stderr
    assert os.listdir(Path.home()) == [".hermes"]
    cli("memory", "add", "user", "Likes tea.")
    assert "Hermes" not in cli("status").stderr


def test_the_home_is_the_flags_then_each_variables_then_the_default(cli, home, tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "hermes/profiles/work"))
    assert cli.json("--home", "here", "status")["home"] == str(Path.cwd() / "here")
    assert cli.json("status")["home"] == str(home)
    monkeypatch.delenv("STILLFRAME_HOME")
    status = cli.json("status")
    assert (status["home"], status["profile"]) == (str(tmp_path / "hermes"), "work")
    monkeypatch.delenv("HERMES_HOME")
    assert cli.json("status")["home"] == str(Path.home() / ".stillframe")


def test_a_misspelt_home_or_profile_does_not_pass_for_an_empty_one(cli):
    for words in (("status",), ("memory", "show"), ("sessions", "list"), ("sessions", "export")):
        assert "does not exist yet" in cli(*words, "--home", "nowhere").stderr
        assert "'wrok' does not exist yet" in cli(*words, "-p", "wrok").stderr
