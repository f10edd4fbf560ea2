import threading

import anyio
import pytest

from tests.support.children import alive, pid_in
from tests.support.provider import calls, until

FAMILY = "sleep 600 & echo $! > pid; echo begun; "


@pytest.fixture
async def session(start, project):
    async with start(builtin_tools=["terminal"]) as runtime:
        yield await runtime.session(cwd=project)


async def test_a_command_gives_both_streams_and_its_exit_code(session, use, project):
    (project / "sub").mkdir()
    command = r"cat; basename $PWD; printf 'caf\351\n' >&2; exit 3"
    assert await use(session, "terminal", command=command, workdir="sub") == "sub\ncaf\ufffd\n[Exit code 3]"
    assert await use(session, "terminal", command="true") == "[Exit code 0]"


async def test_a_command_that_cannot_start_says_why(session, use):
    assert "outside the working folder" in await use(session, "terminal", command="true", workdir="..")
    assert "No such file" in await use(session, "terminal", command="true", workdir="missing")
    assert "null byte" in await use(session, "terminal", command="echo \0")


async def test_a_flood_of_output_keeps_its_start_and_end(session, use):
    result = await use(session, "terminal", command="echo first; yes | head -c 20000000; echo last")
    assert result.startswith("first\n") and result.endswith("last\n[Exit code 0]")
    assert "19,950,011 bytes were cut" in result and len(result) < 51_000


@pytest.mark.parametrize(("agent", "arguments"), [({}, {"timeout": 1}), ({"tool_timeout": 2}, {})])
async def test_a_timeout_kills_the_group_and_keeps_the_output(start, use, project, agent, arguments):
    async with start({"agent": agent}, builtin_tools=["terminal"]) as runtime:
        session = await runtime.session(cwd=project)
        result = await use(session, "terminal", command=f"trap '' TERM; {FAMILY} wait", **arguments)
        assert result.startswith("begun\n[Killed after ")
        await until(lambda: not alive(pid_in(project / "pid")))


async def test_a_background_job_neither_holds_up_the_result_nor_outlives_it(session, use, project):
    assert await use(session, "terminal", command=FAMILY) == "begun\n[Exit code 0]"
    await until(lambda: not alive(pid_in(project / "pid")))


@pytest.mark.parametrize("ending", ["cancel", "shutdown"])
async def test_a_cancel_or_shutdown_kills_the_group_and_leaves_no_thread(start, provider, project, ending):
    async def send(session):
        try:
            await session.send("Go")
        except Exception as error:
            assert type(error).__name__ == "ClosedError"

    before = set(threading.enumerate())
    provider.script(calls(("terminal", {"command": FAMILY + "wait"})))
    async with anyio.create_task_group() as tasks:
        async with start({"limits": {"shutdown_seconds": 0}}, builtin_tools=["terminal"]) as runtime:
            session = await runtime.session(cwd=project)
            tasks.start_soon(send, session)
            await until(lambda: pid_in(project / "pid"))
            assert alive(pid_in(project / "pid"))
            if ending == "cancel":
                await session.cancel()
                await until(lambda: not alive(pid_in(project / "pid")))
        left = [thread.name for thread in set(threading.enumerate()) - before]
        assert [name for name in left if "process_request" not in name] == []  # those are the mock provider's
    await until(lambda: not alive(pid_in(project / "pid")))


async def test_a_command_inherits_the_environment_without_its_secrets(start, use, home, project, monkeypatch):
    hidden = {
        "OPENROUTER_API_KEY": "hidden-1",
        "STILLFRAME_API_KEY": "hidden-2",
        "MY_KEY": "hidden-key-number-3",
        "ITS_COPY": "Bearer hidden-key-number-3",
        "ALSO_IN_DOTENV": "hidden-4",
        "ORDERS": "postgresql://app:hidden-5@db/orders",
        "PGPASSWORD": "hidden-6",
    }
    for name, value in {**hidden, "EDITOR": "ed"}.items():
        monkeypatch.setenv(name, value)
    (home / ".env").write_text("ALSO_IN_DOTENV=hidden-7\nONLY_IN_DOTENV=hidden-8\n")
    config = {"model": {"api_key": "${MY_KEY}"}, "skills": {"external_dirs": ["${HOME}/skills"]}}
    async with start(config, builtin_tools=["terminal"]) as runtime:
        command = "env | grep -E 'hidden-|^(EDITOR|HOME)=' | cut -d= -f1 | sort"
        assert (
            await use(await runtime.session(cwd=project), "terminal", command=command) == "EDITOR\nHOME\n[Exit code 0]"
        )
