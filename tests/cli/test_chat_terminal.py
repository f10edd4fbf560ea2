"""Chat as a person meets it, on a pseudo-terminal."""

import signal
import threading
import time

import pytest

from tests.cli.terminal import ALT_ENTER, CTRL_A, CTRL_C, CTRL_D, LEFT, UP
from tests.support.children import alive, pid_in
from tests.support.files import files_holding
from tests.support.provider import Fail, Say, calls

LONG_COMMAND = calls(("terminal", {"command": "echo $$ > pid; exec sleep 120"}))


@pytest.fixture
def chat(terminal, configure):
    def start(*words):
        opened = terminal("chat", *words)
        assert "/help lists the commands" in opened.ready()
        return opened

    return start


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def test_lines_can_be_edited_recalled_completed_and_dropped(chat, provider, home):
    screen = chat()
    screen.line(f"wrld{LEFT * 3}o{CTRL_A}hello ")
    screen.see(">")
    screen.press(UP)
    screen.see("hello world")
    screen.line("!")
    screen.line(f"one{ALT_ENTER}two")
    screen.line("\x1b[200~pasted\r東京\x1b[201~")
    screen.line("never sent", end=CTRL_C)
    assert "Ctrl-D or /exit leaves" in screen.line("", end=CTRL_C)
    screen.press("/dr\t")
    screen.see("ift")
    assert "The snapshot matches every source." in screen.line("")
    screen.press(CTRL_D)
    assert screen.status() == 0
    sent = [request.messages[-1]["content"] for request in provider.requests]
    assert sent == ["hello world", "hello world!", "one\ntwo", "pasted\n東京"]
    assert files_holding(home.parent, "never sent") == []


def test_ctrl_c_or_an_error_ends_the_turn_and_not_the_chat(cli, chat, provider, project):
    screen = chat("--allow", "terminal")
    provider.hold("partial rest")
    screen.enter("one")
    screen.see("partial")  # while the provider still holds back the rest
    screen.press(CTRL_C)
    assert "[interrupted]" in screen.ready()

    provider.script(LONG_COMMAND, Fail(400), "recovered")
    screen.enter("two")
    command = wait_for(lambda: pid_in(project / "pid"))
    screen.press(CTRL_C)
    assert "[interrupted]" in screen.ready()
    wait_for(lambda: not alive(command))

    assert "scripted failure" in screen.line("three")
    assert "recovered" in screen.line("four")
    screen.enter("/exit")
    assert screen.status() == 0
    [session] = cli.json("sessions", "list")
    assert "assistant (interrupted)\n  partial" in cli("sessions", "show", session["id"]).stdout


def test_a_write_or_a_command_runs_only_after_a_yes(chat, provider, project):
    def writes(*names):
        return calls(*[("write_file", {"path": name, "content": "first\nsecond\n"}) for name in names])

    screen = chat()
    provider.script(writes("yes"), "ok")
    question = screen.line("Go")
    assert "path: yes" in question and "│ first\r\n  │ second" in question
    assert not (project / "yes").exists()
    screen.line("y")

    for name, keys, end in [("no", "n", "\r"), ("default", "", "\r"), ("eof", "", CTRL_D)]:
        provider.script(writes(name), "ok")
        screen.line("Go")
        screen.line(keys, end)
        assert "The user said no." in provider.last.messages[-1]["content"]

    provider.script(writes("cancelled", "cancelled too"))
    screen.line("Go")
    assert "[interrupted]" in screen.line("y", end=CTRL_C)

    provider.script(writes("always", "parallel"), calls(("terminal", {"command": "touch shell"})), "ok")
    screen.line("Go")
    assert "command: touch shell" in screen.line("a")
    screen.line("n")
    assert sorted(path.name for path in project.iterdir()) == ["always", "parallel", "yes"]


def test_keys_typed_before_a_question_do_not_answer_it(chat, provider, project):
    screen, release = chat(), threading.Event()
    provider.script(Say("Working ", calls(("terminal", {"command": "touch ran"})).calls, hold=release))
    screen.enter("Go")
    screen.see("Working")
    screen.press("y\r")
    screen.see("joins this turn")
    release.set()
    screen.ready()
    screen.line("n")
    refusal, correction = (message["content"] for message in provider.last.messages[-2:])
    assert "The user said no." in refusal and correction == "y"
    assert not (project / "ran").exists()


def test_what_a_review_saved_appears_without_losing_the_line_being_typed(chat, provider, configure):
    configure(memory={"nudge_interval": 1})
    screen, release = chat(), threading.Event()
    saving = calls(("memory", {"action": "add", "target": "user", "content": "Likes tea."}))
    provider.script(Say("", saving.calls, hold=release), purpose="review")
    screen.line("Tea, please")
    screen.press("unfinished")
    release.set()
    screen.see("A review saved to USER.md: added 'Likes tea.'")
    screen.ready()
    assert "A review saved" not in screen.line("-line")
    assert provider.last.messages[-1]["content"] == "unfinished-line"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_ending_the_chat_from_outside_ends_its_command_and_keeps_the_session(cli, chat, provider, project, number):
    screen = chat("--allow", "terminal")
    provider.script(LONG_COMMAND)
    screen.enter("Go")
    command = wait_for(lambda: pid_in(project / "pid"))
    screen.child.kill(number)
    assert screen.status() == 128 + number
    wait_for(lambda: not alive(command))
    cli("chat", "--resume", "-q", "Again")
    assert "interrupted" in provider.last.messages[2]["content"]
