"""`sessions import`, on a state.db that Hermes Agent wrote and on damaged ones."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from benchmarks import environments
from tests.support.files import write
from tests.support.provider import calls

pytestmark = pytest.mark.usefixtures("configure")


def texts(cli, session):
    return [message["text"] for message in cli.json("sessions", "show", session)]


def test_what_hermes_stored_is_searched_and_resumed_and_its_file_is_unchanged(cli, provider, tmp_path, long):
    if not long or not environments.python("hermes").exists():
        pytest.skip("needs --long, and Hermes as `python -m benchmarks --peers` installs it")
    (theirs := tmp_path / "hermes").mkdir()
    variables = environments.private_variables(theirs) | {"HERMES_HOME": str(theirs), "PYTHONDONTWRITEBYTECODE": "1"}
    command = environments.isolated([environments.python("hermes"), "-m", "tests.cli.hermes_user"])
    subprocess.run(command, cwd=environments.ROOT, env=variables, check=True)
    before = {path: path.read_bytes() for path in theirs.glob("state.db*")}

    assert cli.json("sessions", "import", theirs / "state.db")["sessions"] == 2
    assert {path: path.read_bytes() for path in theirs.glob("state.db*")} == before
    assert [info["title"] for info in cli.json("sessions", "list")] == ["First", "Beekeeping"]
    said = texts(cli, "bees")
    assert json.loads(said.pop(2))["success"]
    assert said == ["I keep bees in 東京", "", "Noted your bees.", "What about varroa?", "Try oxalic acid."]
    assert texts(cli, "long")[:6] == ["First", "One", "Second", "Two", "Third", "Three"]
    assert texts(cli, "long").count("Third") == 1
    provider.script(calls(("session_search", {"query": "oxalic"})), "ok")
    cli("chat", "-r", "long", "-q", "What did we say about mites?")
    assert json.loads(provider.last.messages[-1]["content"])[0]["session"] == "bees"


def test_a_damaged_session_is_named_and_the_others_are_made_valid_once(cli, provider, home):
    unanswered = json.dumps([{"id": "c", "function": {"name": "terminal", "arguments": "{}"}}])
    with closing(sqlite3.connect(home / "state.db")) as database, database:
        database.execute("CREATE TABLE sessions (id, source, started_at, title)")
        database.execute("CREATE TABLE messages (id, session_id, role, content, tool_call_id, tool_calls, timestamp)")
        sessions = [("cut", "cli", 1000, "On quinsy"), ("bad", "cli", 1000, None), ("child", "subagent", 1000, None)]
        database.executemany("INSERT INTO sessions VALUES (?, ?, ?, ?)", sessions)
        messages = [
            ("cut", "user", "Run it", None),
            ("cut", "assistant", None, unanswered),
            ("cut", "user", "Hello?", None),
        ]
        messages += [("bad", "assistant", None, "{"), ("child", "user", "A task", None)]
        database.executemany(
            "INSERT INTO messages VALUES (?, ?, ?, ?, NULL, ?, 2000)", [(n, *m) for n, m in enumerate(messages)]
        )
    report = cli.json("sessions", "import", status=1)
    assert report["sessions"] == 1 and "session 'bad' cannot be read" in report["not_imported"][0]
    [info] = cli.json("sessions", "list")
    assert (info["id"], info["title"], info["created"], info["updated"]) == ("cut", "On quinsy", 1000, 2000)
    cli("forget", "quinsy", "-y")
    cli("chat", "-r", "cut", "-q", "Again")
    assert provider.last.messages[0]["content"] == "Run it"
    assert cli.json("sessions", "import", status=1)["already_there"] == 1
    assert "On [forgotten]" in cli("sessions", "list").stdout


def test_what_is_no_state_db_and_a_profile_that_stores_nothing_are_refused(cli, configure, home):
    assert "there is no" in cli.error("sessions", "import")
    assert "cannot be read as Hermes's state.db" in cli.error("sessions", "import", write(home / "x.db", "text" * 99))
    with closing(sqlite3.connect(home / "state.db")) as database:
        database.execute("CREATE TABLE sessions (id, started_at)")
    configure(memory={"memory_enabled": False})
    assert "stores no sessions" in cli.error("sessions", "import")
