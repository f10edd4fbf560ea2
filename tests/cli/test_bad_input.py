"""A mistake gets one line that names it. The helper `cli` lets any exception through, so a traceback fails."""

import shlex

import pytest

from tests.support.files import write

ON_A_HOME = [
    "status",
    "chat -q Hi",
    "memory show",
    "memory add user Tea",
    "sessions list",
    "sessions show x",
    "sessions explain x",
    "sessions export",
    "sessions delete x -y",
    "profile delete x -y",
]

pytestmark = pytest.mark.usefixtures("configure")


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("chat -q ''", "the message is empty"),
        ("chat -q '/usage now'", "/usage takes nothing"),
        ("chat -q Hi --resume ../x", "'../x'"),
        ("chat -q Hi --resume ''", "session ID"),
        ("chat -q Hi --cwd nowhere", "'nowhere'"),
        ("chat -q Hi --provider antropic", "--provider 'antropic'"),
        ("chat -q Hi --provider anthropic", "ANTHROPIC_API_KEY"),
        ("chat -q Hi --provider local", "--model"),
        ("chat -q Hi --model ''", "--model"),
        ("chat -q Hi --model \udce9", "--model"),
        ("chat -q Hi --base-url no-scheme", "--base-url must"),
        ("chat -q Hi --api-key-env sk-123", "--api-key-env"),
        ("chat -q Hi --api-key-env UNSET_KEY", "UNSET_KEY"),
        ("status --cwd nowhere", "'nowhere'"),
        ("lab --provider openai", "OPENAI_API_KEY"),
        ("lab --model unheard-of", "--base-url"),
        ("lab --base-url ''", "--base-url"),
        ("memory add user ' '", "TEXT"),
        ("memory add user caf\udce9", "encoding"),
        ("memory replace user Tea ''", "NEW"),
        ("memory remove user ''", "OLD"),
        ("memory remove memory Tea", "MEMORY.md"),
        ("profile create ''", "NAME"),
        ("profile create 'two\nlines'", "NAME"),
        ("profile create default", "already exists"),
        ("profile use nobody", "'nobody'"),
        ("profile delete '' -y", "NAME"),
        ("profile delete .. -y", "'..'"),
        ("profile delete default -y", "root profile"),
        ("sessions show ../config.yaml", "'../config.yaml'"),
        ("sessions show \udce9", "ID"),
        ("sessions explain nothing", "'nothing'"),
        ("sessions delete ../config.yaml -y", "'../config.yaml'"),
        ("sessions export -o nowhere/out.jsonl", "nowhere/out.jsonl"),
    ],
    ids=ascii,
)
def test_a_wrong_argument_is_named_and_nothing_is_sent_or_kept(cli, provider, home, command, named):
    assert named in cli.error(*shlex.split(command))
    assert not provider.requests and (home / "config.yaml").exists()
    assert cli.json("sessions", "list") == []


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("status --home ''", "--home"),
        ("status -p ''", "--profile"),
        ("memory add users Tea", "'users'"),
        ("chat --allow everything", "--allow"),
        ("lab --api-mode soap", "--api-mode"),
        ("lab --max-tokens 99999999999999999999999", "--max-tokens"),
        ("sessions explain x --request first", "--request"),
        ("sessions export -o .", "--output"),
    ],
)
def test_a_command_line_that_cannot_be_parsed_exits_with_2(cli, command, named):
    assert named in cli(*shlex.split(command), status=2).stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("config.yaml", "memory:\n  memory_enabled: true\n user_char_limit: 5\n", "config.yaml, line 3"),
        ("config.yaml", "context: {on_drift: sometimes}", "context.on_drift"),
        (".env", "A=1\nnot a pair\n", ".env, line 2"),
        ("stillframe.db", "This is no database. " * 10, "stillframe.db"),
    ],
)
def test_a_broken_file_in_the_home_is_named_and_left_as_it_is(cli, home, file, content, named):
    path = write(home / file, content)
    for command in ON_A_HOME:
        assert named in cli.error(*command.split())
    assert path.read_text() == content


def test_a_home_that_cannot_be_created_is_named(cli, project):
    write(project / "file", "")
    for command in ("memory add user Tea", "profile create work", "chat --provider simulator -q Hi"):
        assert "file/home" in cli.error(*command.split(), "--home", "file/home")


def test_a_home_that_is_a_file_is_not_taken_for_an_empty_one(cli, home, monkeypatch):
    monkeypatch.setenv("STILLFRAME_HOME", str(home / "config.yaml"))
    assert "config.yaml is a file" in cli.error("profile", "list")


@pytest.mark.parametrize(("folder", "profile"), [("profiles", "default"), ("profiles/work/memories", "work")])
def test_a_home_given_as_the_parent_folder_is_that_folder(cli, home, monkeypatch, folder, profile):
    (home / folder).mkdir(parents=True)
    monkeypatch.chdir(home / folder)
    status = cli.json("status", "--home", "..")
    assert (status["home"], status["profile"]) == (str(home), profile)


def test_a_current_folder_that_was_deleted_is_named(cli, project):
    project.rmdir()
    assert "current folder" in cli.error("chat", "-q", "Hi")
    assert "current folder" in cli.error("memory", "show", "--home", "relative")


def test_a_home_under_an_unknown_user_is_an_ordinary_path(cli, project):
    assert cli.json("status", "--home", "~no-such-user/home")["home"] == str(project / "~no-such-user/home")


@pytest.mark.parametrize("words", [(), ("-q", "-")])
def test_standard_input_that_is_not_text_or_is_too_long_is_refused(cli, provider, configure, words):
    configure(limits={"message_chars": 1000})
    assert "standard input is not UTF-8" in cli.error("chat", *words, input=b"caf\xe9\n")
    assert "limits.message_chars" in cli.error("chat", *words, input="x" * 5000)
    assert not provider.requests
