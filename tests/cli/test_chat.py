"""Chat without a terminal: one turn with -q, or a turn for each line of a pipe."""

import json
import shlex
import signal
import socket
import sys
from pathlib import Path

import pytest

from tests.support.files import files_holding, write
from tests.support.provider import Fail, Say, calls

pytestmark = pytest.mark.usefixtures("configure")

USAGE = {"prompt_tokens": 1200, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 1024}}


def said(request):
    return [message["content"] for message in request.messages if message["role"] == "user"]


def editing(path, text):
    """A reply during which someone edits a file."""
    return lambda request: write(path, text) and "ok"


def test_only_the_reply_goes_to_standard_output(cli, provider):
    provider.script(Say("Hello there", usage=USAGE))
    result = cli("chat", "-q", "Hi")
    assert result.stdout == "Hello there\n"
    assert "[cached tokens: 1,024 of 1,200" in result.stderr


def test_an_agent_of_config_yaml_is_chosen_kept_and_handed_over(cli, provider, configure):
    reviewer = {"instructions": "You review.", "builtin_tools": ["read_file"], "memory": False}
    configure(agents={"reviewer": reviewer, "writer": {"instructions": "You write."}})
    cli("chat", "--agent", "reviewer", "-q", "Hi")
    cli("chat", "--resume", "-q", "More")
    assert "You review." in provider.last.system and provider.last.tools == ["read_file"]
    assert provider.last.extends(provider.requests[0])
    cli("chat", "--resume", "--agent", "writer", "-q", "Mend it")
    assert "You write." in provider.last.system and said(provider.last) == ["Hi", "More", "Mend it"]
    assert "the agents are: reviewer, writer" in cli.error("chat", "--agent", "editor", "-q", "Hi")


def test_a_figure_that_the_provider_omits_is_not_shown_as_zero(cli):
    assert "[cached tokens: not reported]" in cli("chat", "-q", "Hi").stderr


def test_the_simulator_needs_no_key_and_says_what_it_is(cli):
    result = cli("chat", "--provider", "simulator", input="one\ntwo\n")
    assert result.stdout.count("[simulator]") == result.stderr.count("; simulated]") == 2


def test_each_line_of_a_pipe_is_a_turn_until_exit(cli, provider):
    cli("chat", input=b"\xef\xbb\xbfone\r\n\r\n/etc/hosts is a path\n/exit\nthree\n")
    assert said(provider.last) == ["one", "/etc/hosts is a path"]


def test_a_query_of_dash_is_the_whole_of_standard_input(cli, provider):
    cli("chat", "-q", "-", input="one\n\ntwo")
    assert said(provider.last) == ["one\n\ntwo"]


def test_the_first_failure_ends_a_pipe_and_keeps_the_turns_before_it(cli, provider):
    provider.script("fine", Fail(400))
    assert "scripted failure" in cli("chat", input="one\ntwo\nthree\n", status=1).stderr
    assert len(provider.requests) == 2
    assert [info["turns"] for info in cli.json("sessions", "list")] == [1]


def test_the_printed_command_resumes_with_a_request_that_extends_the_last(cli, provider, home, monkeypatch):
    monkeypatch.delenv("STILLFRAME_HOME")
    cli("profile", "create", "other", "--home", home)
    cli("profile", "use", "other", "--home", home)
    hint = cli("chat", "-q", "one", "--home", home, "-p", "default", "--model", "a name").stderr
    write(home / "memories/USER.md", "The user's name is Grace.")
    resumed = cli(*shlex.split(hint.partition("To go on: stillframe ")[2]), "-q", "two")
    assert provider.last.extends(provider.requests[0])
    assert "[stale: USER.md]" in resumed.stderr


def test_resume_with_no_id_takes_the_latest_session(cli, provider):
    assert "no stored session" in cli.error("chat", "--resume", "-q", "Hi")
    cli("chat", "-q", "older")
    cli("chat", "-q", "newer")
    cli("chat", "--resume", "-q", "again")
    assert said(provider.last) == ["newer", "again"]


def test_resuming_with_another_model_rebuilds(cli, provider):
    cli("chat", "-q", "one")
    assert "Changed: model" in cli("chat", "-r", "--model", "larger", "-q", "two").stderr
    assert provider.last.json["model"] == "larger"
    assert said(provider.last) == ["one", "two"]


@pytest.mark.parametrize("rebuild", ["/compress", "/refresh"])
def test_an_edit_shows_as_drift_until_a_command_rebuilds(cli, provider, home, rebuild):
    user = write(home / "memories/USER.md", "The user's name is Ada.")
    provider.script(editing(user, "The user's name is Grace."))
    result = cli("chat", input=f"one\ntwo\n/drift\n/prompt\n/memory\n{rebuild}\n/drift\nthree\n")
    drift, _, rest = result.stdout.partition("Snapshot 0")
    frozen, _, on_disk = rest.partition("USER.md (25 of 1,375 characters)")
    assert "USER.md is stale, and the model has not been told" in drift
    assert "  -The user's name is Ada.\n  +The user's name is Grace." in drift
    assert "Ada" in frozen and "Grace" not in frozen
    assert "Grace" in on_disk and "Not in the snapshot yet" in on_disk
    assert "The snapshot matches every source." in on_disk
    assert f"Rebuilt the snapshot ({rebuild[1:]}). Changed: USER.md." in result.stderr
    assert ["Grace" in request.system for request in provider.sent()] == [False, False, True]


def test_drift_says_when_the_model_has_been_told(cli, provider, home, configure):
    configure(context={"on_drift": "notify"})
    provider.script(editing(home / "memories/USER.md", "Likes tea."))
    result = cli("chat", input="one\ntwo\n/drift\n")
    assert "USER.md is stale, but the model has been told" in result.stdout
    assert "[stale: USER.md (the model has been told)]" in result.stderr


def test_usage_leaves_unreported_requests_out_of_the_cached_share(cli, provider):
    provider.script(Say(usage=USAGE), Say(usage={"prompt_tokens": 1300, "completion_tokens": 7}))
    shown = cli("chat", input="/usage\none\ntwo\n/usage\n").stdout
    for line in ("No requests yet.", "Input tokens   2,500", "Cache reads    1,024 (85.3%)", "Output tokens  12"):
        assert line in shown


def test_new_starts_afresh_and_a_session_without_a_word_is_not_kept(cli, provider):
    cli("chat", input="/new\none\n/new\ntwo\n/new\n")
    assert said(provider.last) == ["two"]
    assert [info["turns"] for info in cli.json("sessions", "list")] == [1, 1]


def test_a_skill_is_a_command_and_a_misspelt_one_is_not_sent(cli, provider, home):
    write(home / "skills/release/SKILL.md", "---\nname: Release Notes\ndescription: Use for: notes\n---\nUse verbs.")
    assert "Skills: /release-notes" in cli("chat", "-q", "/help").stdout
    assert "did you mean /release-notes?" in cli.error("chat", "-q", "/release-note now")
    assert "did you mean /compress?" in cli.error("chat", "-q", "/compres")
    assert not provider.requests
    cli("chat", "-q", "/release-notes for 2.0")
    assert "Use verbs." in said(provider.last)[0]


def test_a_broken_file_is_warned_about_once_and_the_chat_goes_on(cli, provider, home):
    write(home / "memories/USER.md", b"caf\xe9")
    assert cli("chat", input="one\ntwo\n").stderr.count("USER.md is not UTF-8") == 1
    assert len(provider.requests) == 2


def test_a_reply_that_was_cut_short_is_flagged_every_time(cli, provider):
    provider.script(Say("half", finish="length"), Say("half", finish="length"))
    assert cli("chat", input="one\ntwo\n").stderr.count("Warning:") == 2


def test_with_nobody_to_ask_only_reading_and_allowed_tools_run(cli, provider, project):
    write(project / "notes.txt", "the notes")
    wanted = calls(
        ("read_file", {"path": "notes.txt"}),
        ("write_file", {"path": "allowed.txt", "content": "x"}),
        ("terminal", {"command": "touch refused.txt"}),
    )
    provider.script(wanted)
    assert "--allow terminal permits" in cli("chat", "--allow", "write_file", "-q", "Go").stderr
    assert sorted(path.name for path in project.iterdir()) == ["allowed.txt", "notes.txt"]
    assert "the notes" in provider.last.messages[2]["content"]


def test_allow_takes_an_mcp_tool(cli, provider, configure, project):
    script = Path(__file__).parents[1] / "tools/mcp_server.py"
    server = {"command": sys.executable, "args": [str(script), str(project)], "connect_timeout": 90}
    configure(mcp_servers={"shop": server})
    provider.script(calls(("mcp__shop__act", {"how": "refuse"})))
    assert "No such order" in cli("chat", "--allow", "mcp__shop__act", "-q", "Go").stderr
    assert (project / "acts").read_text() == "refuse\n"


def test_write_approval_holds_back_the_agents_memory_writes(cli, provider, home, configure):
    configure(memory={"write_approval": True})
    remember = calls(("memory", {"action": "add", "target": "user", "content": "Likes tea."}))
    provider.script(remember, "ok", remember)
    cli("chat", "-q", "Go")
    assert cli.json("memory", "show")["user"]["entries"] == []
    cli("chat", "-q", "Go", "--allow", "memory")
    assert cli.json("memory", "show")["user"]["entries"] == ["Likes tea."]


def test_a_review_that_ends_after_the_last_reply_still_shows_what_it_saved(cli, provider, configure):
    configure(memory={"nudge_interval": 1})
    provider.script(calls(("memory", {"action": "add", "target": "user", "content": "Likes tea."})), purpose="review")
    assert cli("chat", "-q", "Tea, please").stderr.count("A review saved to USER.md: added 'Likes tea.'") == 1


def test_with_memory_off_a_chat_leaves_no_trace_and_offers_no_resume(cli, home, configure):
    configure(memory={"memory_enabled": False})
    result = cli("chat", input="MARKER-7\n/memory\n")
    assert "Memory is switched off" in result.stdout
    assert "To go on" not in result.stderr
    assert files_holding(home, "MARKER-7") == []


def test_a_session_whose_folder_is_gone_can_be_moved_to_another(cli, provider, project):
    (project / "old").mkdir()
    cli("chat", "--cwd", "old", "-q", "one")
    (project / "old").rename(project / "new")
    write(project / "new/notes.txt", "the notes")
    provider.script(calls(("read_file", {"path": "notes.txt"})))
    cli("chat", "-r", "--cwd", "new", "-q", "two")
    assert "the notes" in provider.last.messages[-1]["content"]


def test_an_unreachable_provider_is_named_in_one_line(cli, configure):
    configure(agent={"api_max_retries": 0})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert address in cli.error("chat", "--base-url", f"http://{address}/v1", "-q", "Hi")
    assert cli.json("sessions", "list") == []


def test_a_refused_key_is_not_printed(cli, provider, configure):
    configure(model={"api_key": "sk-secret-0123456789"})
    provider.script(Fail(401, {"error": {"message": "Incorrect API key: sk-secret-0123456789"}}))
    line = cli.error("chat", "-q", "Hi")
    assert "401" in line and "0123456789" not in line


def test_ctrl_c_ends_a_chat_that_is_waiting_on_a_pipe(spawn):
    chat = spawn("chat")
    chat.stdin.write(b"one\n")
    chat.stdin.flush()
    assert chat.stdout.readline() == b"ok\n"
    chat.send_signal(signal.SIGINT)
    assert chat.wait(60) == 130
    assert b"To go on" in chat.stderr.read()


def test_a_reader_that_goes_away_ends_the_chat_quietly(cli, spawn, provider):
    release = provider.hold("caf\u00e9 second")
    chat = spawn("chat", "-q", "Hi", PYTHONIOENCODING="koi8-r")  # which has no é
    assert chat.stdout.read(8) == rb"caf\xe9 "
    chat.stdout.close()
    release.set()
    assert chat.wait(60) == 1
    assert b"Error" not in chat.stderr.read()
    assert json.loads(cli("sessions", "export").stdout)["messages"][1]["text"].startswith("caf\u00e9")


def test_the_real_model_reads_the_profile_and_keeps_it_cached_after_an_edit(cli, home, llama):
    write(home / "config.yaml", "model: {temperature: 0, max_tokens: 24}")
    chat = ("chat", "--base-url", llama, "--model", "smollm2", "-q", "What is the user's name?")
    cli("memory", "add", "user", "The user's name is Ada.")
    assert "Ada" in cli(*chat).stdout
    cli("memory", "replace", "user", "Ada", "The user's name is Grace.")
    again = cli(*chat, "--resume")
    assert "Ada" in again.stdout and "[stale: USER.md]" in again.stderr
    [session] = cli.json("sessions", "list")
    _, first, second = cli.json("sessions", "explain", session["id"])
    assert second["receipt"]["usage"]["cache_read_tokens"] >= first["receipt"]["usage"]["input_tokens"]
