"""Chat for daily work: what it shows, what "always" allows, and the commands that change the conversation."""

import re
import threading

import pytest

from tests.cli.terminal import CTRL_D
from tests.support.files import write
from tests.support.provider import Fail, Say, calls

pytestmark = pytest.mark.usefixtures("configure")

PNG = b"\x89PNG\r\n\x1a\n"


def said(request):
    return [message["content"] for message in request.messages]


def test_a_reply_is_rendered_a_write_is_a_diff_and_always_is_narrow(terminal, provider, project):
    numbers = "".join(f"line {number}\n" for number in range(120))
    write(project / "notes.txt", numbers)
    screen = terminal("chat")
    screen.ready()
    provider.script("Use **bold** and List<String>\x1b]0;x\x07\n\n- one\n\n```py\nx = 1\n```\n")
    shown = screen.line("Go")
    assert "Use bold and List<String>\\x1b]0;x\\x07" in shown and "• one" in shown and "```" not in shown

    changed = numbers.replace("line 60", "line 6O")
    provider.script(calls(("write_file", {"path": "notes.txt", "content": changed})))
    provider.script(calls(("write_file", {"path": "sub/other.txt", "content": "x"})), "ok")
    question = screen.line("Go")
    assert re.findall(r"│ ([-+]line.*)\r", question) == ["-line 60", "+line 6O"] and "line 100" not in question
    assert "path: sub/other.txt" in screen.line("a")
    screen.line("n")

    provider.script(*(calls(("terminal", {"command": c})) for c in ("cat notes.txt", "cat notes.txt", "rm notes.txt")))
    screen.line("Go")
    shown = screen.line("a")
    assert shown.count("│ line 0") == shown.count("… 117 more lines") == 2 and "command: rm notes.txt" in shown
    screen.line("n")
    assert (project / "notes.txt").read_text() == changed and not (project / "sub").exists()


def test_typing_steers_the_running_turn_and_a_resumed_chat_recalls_it(cli, terminal, provider):
    earlier = cli.session("Plan the garden")
    screen, release = terminal("chat"), threading.Event()
    screen.ready()
    provider.script(Say("Booking Oslo", hold=release), "Rome it is")
    screen.enter("Book a trip")
    screen.see("Booking")
    screen.press("I meant Romx\x7fe\r")
    screen.see("> I meant Rome")
    screen.press("/usage\r")
    screen.see("> /usage")
    screen.press("half a li")
    screen.see("half a li")
    release.set()
    shown = screen.ready()
    assert "OsloRome" not in shown and shown.index("Rome it is") < shown.index("Requests")
    assert said(provider.last)[:2] == ["Book a trip", "Booking Oslo"] and "I meant Rome" in said(provider.last)[2]
    screen.line("ne")
    assert said(provider.last)[-1] == "half a line"
    for command in ("/undo", "/retry"):
        screen.line(command)
    assert said(provider.last) == ["Book a trip\n\nI meant Rome"]

    assert "Plan the garden" in screen.line("/sessions")
    assert "You: Plan the garden\r\n  Agent: ok" in screen.line(f"/sessions {earlier[:8]}")
    screen.line("More")
    assert said(provider.last) == ["Plan the garden", "ok", "More"]
    screen.press(CTRL_D)
    assert screen.status() == 0


def test_undo_and_retry_take_back_the_last_turn(cli, provider):
    provider.script("A", "B", "C", "C again")
    cli("chat", input="one\ntwo\n/undo\nthree\n/retry\nfour")
    assert said(provider.last) == ["one", "A", "three", "C again", "four"]
    for command in ("/undo", "/retry"):
        assert "no turn" in cli.error("chat", "-q", command)


def test_retry_sends_a_message_that_failed_and_keeps_the_turn_before_it(terminal, provider, project):
    write(project / "a.txt", "attached words")
    provider.script("A", Fail(401), "B")
    screen = terminal("chat")
    screen.ready()
    for line in ("one", "/attach a.txt", "two", "/retry"):
        screen.line(line)
    assert said(provider.last)[:2] == ["one", "A"] and "attached words" in said(provider.last)[2]


def test_attached_files_go_with_the_next_message_only(cli, provider, project):
    write(project / "my notes.csv", "a,b\n1,2")
    write(project / "dot.png", PNG)
    write(project / "tool.bin", b"\xff\xfe")
    cli("chat", input="/attach 'my notes.csv'\n/attach dot.png\nLook\n/retry\nThanks")
    first, _, last = said(provider.last)
    assert "a,b\\n1,2" in str(first) and "data:image/png" in str(first) and last == "Thanks"
    for path, problem in [("absent", "no file"), (".", "no file"), ("it's", "no file"), ("tool.bin", "not UTF-8")]:
        assert problem in cli.error("chat", "-q", f"/attach {path}")


def test_the_model_can_be_changed_and_the_conversation_goes_on(cli, provider):
    chat = cli("chat", input="one\n/model other\ntwo")
    assert provider.last.json["model"] == "other" and said(provider.last) == ["one", "ok", "two"]
    assert "--model other" in chat.stderr
    assert "ANTHROPIC_API_KEY" in cli.error("chat", "-q", "/model anthropic claude-haiku-4-5")
