"""Text from a model, a file or a name must not be able to drive the terminal."""

import json
import re

import anyio
import pytest

from stillframe import Runtime
from tests.support.files import write
from tests.support.provider import Fail, Say, calls

HOSTILE = "A\x1b]0;title\x07\x1b[5m\x9b2J\x08\x7f[blink]Z"

pytestmark = pytest.mark.usefixtures("configure")


def check(output):
    assert "title" in output
    without_our_colours = re.sub(r"\x1b\[(0|1|2|3\d)m", "", output)
    assert not re.findall(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", without_our_colours)


def test_chat_and_the_commands_that_replay_it_show_them_as_escapes(cli, provider, home):
    write(home / "SOUL.md", HOSTILE)
    provider.script(Say(HOSTILE + "\rover", calls((HOSTILE, HOSTILE)).calls), "ok", Fail(400, {"error": HOSTILE}))
    chat = cli("chat", input=f"{HOSTILE}\nagain\n", status=1, color=True)
    check(chat.stdout)
    check(chat.stderr)
    assert r"A\x1b]0;title\x07" in chat.stdout

    write(home / "memories/USER.md", HOSTILE)
    [session] = cli.json("sessions", "list")
    for words in (
        *(("chat", "-r", "-q", command) for command in ("/drift", "/prompt", "/memory")),
        *(("sessions", verb, session["id"], *form) for verb in ("show", "explain") for form in ((), ("--json",))),
        ("sessions", "export"),
        ("memory", "show"),
        ("memory", "show", "--json"),
        ("memory", "remove", "user", "title"),
    ):
        check(cli(*words, color=True).output)
    assert json.loads(cli("sessions", "export").stdout)["messages"][0]["text"] == HOSTILE


def test_names_of_files_keys_profiles_and_sessions_are_escaped_and_are_not_markup(cli, home, provider):
    async def create():
        async with Runtime(home) as runtime:
            await (await runtime.session(HOSTILE, profile=HOSTILE)).send("Hi")

    anyio.run(create)
    write(home / f"skills/{HOSTILE}/SKILL.md", b"\xff")
    write(home / "config.yaml", json.dumps({HOSTILE: 1, "model": HOSTILE}))
    for words in (("status",), ("profile", "list"), ("sessions", "list", "-p", HOSTILE)):
        check(shown := cli(*words, color=True).output)
        assert "[blink]" in shown
        check(cli(*words, "--json", color=True).output)
    write(home / HOSTILE / "config.yaml", "[")
    check(cli.error("status", "--home", home / HOSTILE, color=True))


def test_a_terminal_gets_none_in_a_reply_an_approval_or_a_request_body(cli, terminal, provider):
    provider.script(Say(HOSTILE, calls(("terminal", {"command": f"echo {HOSTILE}\rls \u202egpj.exe"})).calls))
    chat = terminal("chat", "-q", "Go")
    assert r"\x0dls \u202egpj.exe" in chat.ready()
    chat.enter("n")
    assert chat.status() == 0
    body = terminal("sessions", "explain", cli.json("sessions", "list")[0]["id"], "--request", "2")
    assert body.status() == 0
    assert json.loads(body.raw) == provider.last.json
    for raw in (chat.raw, body.raw):
        assert not re.search(r"\x1b\]|\x1b\[5m|\x9b|\x7f", raw)
