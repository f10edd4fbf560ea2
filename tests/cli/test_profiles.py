import pytest

from tests.support import postgres
from tests.support.files import files_holding, write


def in_use(cli):
    return [row["name"] for row in cli.json("profile", "list") if row["active"]]


def test_a_chosen_profile_applies_until_a_flag_or_another_choice(cli, home):
    cli("profile", "create", "work")
    cli("profile", "use", "work")
    cli("memory", "add", "user", "At work")
    cli("-p", "default", "memory", "add", "user", "At home")
    assert (home / "profiles/work/memories/USER.md").read_text() == "At work"
    assert (home / "memories/USER.md").read_text() == "At home"
    assert cli("profile", "list").stdout.splitlines()[-1].split() == ["*", "work", str(home / "profiles/work")]
    cli("profile", "use", "default")
    assert in_use(cli) == ["default"]


def test_hermess_active_profile_is_followed_and_never_written(cli, home):
    active = write(home / "active_profile", "work\n")
    write(home / "profiles/work/state.db", "theirs")
    write(home / "profiles/work/SOUL.md", "Be brief.")
    assert in_use(cli) == ["work"]
    assert "was left as it is" in cli("profile", "delete", "work", "--yes").stdout
    assert in_use(cli) == ["default"]
    assert active.read_text() == "work\n"
    assert [path.name for path in (home / "profiles/work").iterdir()] == ["state.db"]


@pytest.mark.parametrize("name", ["../x", "..", "Ada Lovelace", "東京"])
def test_any_name_is_a_profile_and_none_is_a_path(cli, home, name):
    cli("profile", "create", name)
    cli("profile", "use", name)
    cli("memory", "add", "user", "MARKER-3")
    assert in_use(cli) == [name]
    [file] = [path for path in files_holding(home.parent, "MARKER-3") if path != home / "stillframe.db"]
    assert file.parents[2] == home / "profiles"
    cli("profile", "delete", name, "-y")
    assert [row["name"] for row in cli.json("profile", "list")] == ["default"]


def test_deleting_a_profile_leaves_its_marker_in_no_file_and_spares_the_others(cli, configure, provider, home):
    cli("memory", "add", "user", "Likes markerzq7.", "-p", "gone")
    provider.script("I heard markerzq7.")
    cli.session("Remember markerzq7", profile="gone")
    kept = cli.session("Keep this", profile="kept")
    assert len(files_holding(home, "markerzq7")) >= 2

    assert "add --yes" in cli.error("profile", "delete", "gone")
    assert len(cli.json("sessions", "list", "-p", "gone")) == 1
    cli("profile", "delete", "gone", "--yes")
    assert files_holding(home, "markerzq7") == []
    assert "Keep this" in cli("sessions", "show", kept, "-p", "kept").stdout
    cli("profile", "create", "gone")
    assert cli.json("sessions", "list", "-p", "gone") == []


def test_a_profile_that_only_postgresql_knows_is_listed_chosen_and_deleted(cli, home):
    with postgres.serving() as server:
        write(home / "config.yaml", f"sessions: {{store: '{server.url()}'}}\nmemory: {{provider: postgres}}")
        cli("memory", "add", "user", "Likes tea.", "-p", "remote")
        assert not (home / "profiles").exists()
        assert "already exists" in cli.error("profile", "create", "remote")
        cli("profile", "use", "remote")
        assert in_use(cli) == ["remote"]
        assert cli("memory", "show").stderr == ""
        cli("profile", "delete", "remote", "--yes")
        assert cli.json("memory", "show", "-p", "remote")["user"]["entries"] == []


def test_on_a_terminal_deletion_asks_and_the_default_is_no(cli, terminal, home):
    cli("profile", "create", "work")
    for answer, status, exists in [("\r", 1, True), ("y\r", 0, False)]:
        screen = terminal("profile", "delete", "work")
        screen.see("[y/N]")
        screen.press(answer)
        assert screen.status() == status
        assert (home / "profiles/work").exists() == exists
