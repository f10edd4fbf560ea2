from tests.support.files import write


def test_entries_are_added_replaced_and_removed_in_hermess_format(cli, home):
    assert cli("memory", "add", "user", "Name: Ada 👩‍💻").stdout == "USER.md: added (13 of 1,375 characters)\n"
    cli("memory", "add", "USER", "--", "- prefers tea")
    assert (home / "memories/USER.md").read_text() == "Name: Ada 👩‍💻\n§\n- prefers tea"
    assert "unchanged" in cli("memory", "add", "user", "Name: Ada 👩‍💻").stdout
    assert "with 'Name: Grace'" in cli("memory", "replace", "user", "Ada", "Name: Grace").stdout
    assert "prefers tea" in cli("memory", "remove", "user", "tea").stdout
    cli("memory", "add", "memory", "Builds run\non Fridays")
    assert cli("memory", "show").stdout.splitlines() == [
        "USER.md (11 of 1,375 characters)",
        "  - Name: Grace",
        "MEMORY.md (21 of 2,200 characters)",
        "  - Builds run",
        "    on Fridays",
    ]
    assert list(cli.json("memory", "show", "memory")) == ["memory"]


def test_a_refused_write_names_the_file_and_changes_nothing(cli, home):
    user = write(home / "memories/USER.md", "Likes tea.\n§\nLikes rain.")
    for words in (
        ("add", "user", "x" * 1400),
        ("add", "user", "one\n§\ntwo"),
        ("remove", "user", "Likes"),
        ("replace", "user", "coffee", "Likes milk."),
    ):
        assert "USER.md" in cli.error("memory", *words)
    assert user.read_text() == "Likes tea.\n§\nLikes rain."


def test_a_removal_from_a_misspelt_profile_does_not_create_it(cli, home):
    assert "'wrok' does not exist" in cli("memory", "remove", "user", "tea", "-p", "wrok", status=1).stderr
    assert list(home.iterdir()) == []


def test_an_unreadable_file_is_not_shown_as_empty_and_keeps_its_bytes(cli, home):
    user = write(home / "memories/USER.md", b"caf\xe9")
    write(home / "memories/MEMORY.md", "Still here.")
    shown = cli("memory", "show", status=1)
    assert "USER.md (cannot be read)" in shown.stdout and "Still here." in shown.stdout
    assert "USER.md is not UTF-8" in shown.stderr
    assert cli.json("memory", "show", status=1)["user"]["entries"] is None
    assert "USER.md is not UTF-8" in cli.error("memory", "add", "user", "More")
    assert user.read_bytes() == b"caf\xe9"


def test_the_owner_can_edit_in_every_memory_state_and_is_told_which_it_is(cli, home):
    write(home / "config.yaml", "memory: {user_profile_enabled: false}")
    cli("memory", "add", "user", "Likes tea.")
    assert "read-only for the agent" in cli("memory", "show", "user").stdout
    write(home / "config.yaml", "memory: {memory_enabled: false}")
    assert "will not see" in cli("memory", "add", "user", "Likes rain.").stderr
    shown = cli.json("memory", "show")["user"]
    assert (shown["entries"], shown["in_prompt"]) == (["Likes tea.", "Likes rain."], False)
