"""Against a real server, written with the official package."""

import os
import re
import signal
import subprocess
import sys
from glob import glob
from pathlib import Path

import anyio
import pytest

from stillframe import hooks
from stillframe.testing import ManualClock
from stillframe.tools.mcp import servers
from tests.session.support import meanwhile
from tests.support.children import alive, pid_in
from tests.support.provider import calls, until

SERVER = str(Path(__file__).with_name("mcp_server.py"))
ADD, ACT = "mcp__shop__add", "mcp__shop__act"
TOKEN = {"Authorization": "Bearer the-right-token"}


def over_stdio(folder, **entry):
    return {"command": sys.executable, "args": [SERVER, str(folder)], "connect_timeout": 90, **entry}


def shop(entry):
    return {"mcp_servers": {"shop": entry}}


def remote(request):
    return [name for name in request.tools if name.startswith("mcp__")]


def problems(reply):
    return " ".join(notice.message for notice in reply.notices)


class Web:
    """The server on a port, in a process of its own."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, 0, None

    async def start(self):
        (self.folder / "port").unlink(missing_ok=True)
        self.process = subprocess.Popen([sys.executable, SERVER, str(self.folder), str(self.port)])
        await until(lambda: pid_in(self.folder / "port"), 90)
        self.port = pid_in(self.folder / "port")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def entry(self, path="mcp", **entry):
        return {"url": f"http://127.0.0.1:{self.port}/{path}", "headers": TOKEN, **entry}


@pytest.fixture(scope="module")
def module_web(tmp_path_factory):
    yield (web := Web(tmp_path_factory.mktemp("mcp")))
    web.stop()


@pytest.fixture
async def web(module_web):
    """Starting a server takes a second, so tests share one for as long as it lives."""
    if not module_web.process or module_web.process.poll() is not None:
        await module_web.start()
    for path in module_web.folder.iterdir():
        path.unlink()
    return module_web


async def test_a_stdio_server_is_called_and_started_again_after_it_dies(start, provider, use, tmp_path, monkeypatch):
    """It gets only the variables that it was given, and ends with the runtime even when it is frozen."""
    monkeypatch.setenv("OPENAI_API_KEY", "hidden")
    monkeypatch.setenv("SHOP_TOKEN", "given")
    async with start(shop(over_stdio(tmp_path, env={"TOKEN": "${SHOP_TOKEN}", "DEBUG": True}))) as runtime:
        session = await runtime.session()
        assert await use(session, ADD, a=2, b=3) == "5"
        [dotted] = set(remote(provider.last)) - {ADD, ACT}
        assert dotted.startswith("mcp__shop__env_read-")
        seen = [await use(session, dotted, name=name) for name in ("TOKEN", "DEBUG", "OPENAI_API_KEY")]
        assert seen == ["given", "true", "unset"]
        assert "'shop' went away. The call may or may not" in await use(session, ACT, how="die")
        assert await use(session, ADD, a=1, b=1) == "2"
        os.kill(pid := pid_in(tmp_path / "pids"), signal.SIGKILL)  # between calls, so none is lost
        await until(lambda: not alive(pid) and len(glob(f"/proc/{pid}/task/*")) <= 1)  # any thread holds its pipes
        await anyio.wait_all_tasks_blocked()
        assert await use(session, ADD, a=2, b=2) == "4"
        provider.script(calls((ACT, {"how": "freeze"})))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.send, "Go")
            await until(lambda: "freeze" in (tmp_path / "acts").read_text())
            await session.cancel()
    assert (tmp_path / "acts").read_text() == "die\nfreeze\n"
    assert not any(alive(int(pid)) for pid in (tmp_path / "pids").read_text().split())
    assert provider.last.extends(provider.sent()[0])


@pytest.mark.parametrize("path", ["mcp", "old"])
async def test_every_kind_of_answer_over_http_reaches_the_model(start, use, web, path):
    async with start(shop(web.entry(path))) as runtime:
        session = await runtime.session()
        assert await use(session, ADD, a=2, b=3) == "5"
        assert "No such order" in await use(session, ACT, how="refuse")
        assert "required" in await use(session, ADD, a=2)
        assert await use(session, ACT, how="draw") == "A chart\n[Image 1, attached.]"
        flood = await use(session, ACT, how="flood")
        assert "were cut here" in flood and len(flood) < 100_000
    assert (web.folder / "refused-discover").exists() == (path == "old")


async def test_a_change_of_tools_is_drift_until_a_rebuild_and_a_new_order_is_nothing(start, provider, use, web):
    (web.folder / "hide-act").touch()
    async with start(shop(web.entry())) as runtime:
        session = await runtime.session()
        await session.send("Hi")
        first = provider.last
        (web.folder / "reversed").touch()
        assert await session.drift() == []
        (web.folder / "hide-act").rename(web.folder / "hide-add")
        [drift] = await session.drift()
        assert drift.source == "tools" and f"+{ACT}" in drift.diff and f"-{ADD}" in drift.diff
        assert (await session.send("Again")).stale == ["tools"]
        assert "no longer available" in await use(session, ADD, a=1, b=1)
        assert provider.last.extends(first)
        await session.refresh()
        assert (await session.send("Now")).stale == []
    assert ACT in provider.last.tools and ADD not in provider.last.tools


async def test_turns_notice_a_change_of_tools_by_themselves(start, web):
    async with start(shop(web.entry()), clock=(clock := ManualClock())) as runtime:
        session = await runtime.session()
        (web.folder / "hide-act").touch()
        clock.advance(6)
        with anyio.fail_after(30):
            while (await session.send("Hi")).stale != ["tools"]:
                await anyio.sleep(0.02)


async def test_a_server_that_is_down_keeps_its_tools_and_is_used_again_when_it_is_back(start, provider, use, web):
    """This holds for a live session, for one that is resumed, and for a server that has forgotten its session."""
    clock, config = ManualClock(), shop(web.entry())
    async with start(config, clock=clock) as runtime, start(shop(web.entry("old"))) as other:
        live, forgotten = await runtime.session("live"), await other.session()
        await (await runtime.session("resumed")).send("Hi")
        before = provider.last
        assert "went away" in await use(live, ACT, how="die")
        web.stop()
        assert "'shop' is unavailable. The call was not run." in await use(live, ADD, a=1, b=1)
        async with start(config, clock=clock) as later:
            resumed = await later.session("resumed")
            await resumed.refresh()
            reply = await resumed.send("Again")
            assert "mcp_servers.shop: the server is unavailable" in problems(reply) and reply.stale == []
            assert provider.last.extends(before)
            await web.start()
            clock.advance(31)
            for session in (live, resumed, forgotten):
                assert await use(session, ADD, a=1, b=1) == "2"
                assert (await session.send("Well?")).notices == []


async def test_a_call_that_hangs_holds_up_no_other_and_can_be_cancelled(start, provider, use, web):
    async with start(shop(web.entry())) as runtime:
        stuck, other = await runtime.session(), await runtime.session()
        provider.script(calls((ACT, {"how": "stall"})))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stuck.send, "Go")
            await until((web.folder / "acts").exists)
            assert await use(other, ADD, a=1, b=1) == "2"
            (web.folder / "overloaded").touch()  # a listing that fails must not end the open call
            assert await other.drift() == []
            (web.folder / "overloaded").unlink()
            await stuck.cancel()
        assert await use(stuck, ADD, a=1, b=2) == "3"
        assert "This call was interrupted" in provider.last.messages[2]["content"]


async def test_a_cancelled_call_does_not_end_the_call_of_another_profile(start, provider, use, web):
    async with start(shop(web.entry())) as runtime:
        ann, bob = [await runtime.session(profile=name) for name in ("ann", "bob")]
        async with meanwhile(use, bob, ACT, how="dawdle") as healthy:
            await until((web.folder / "acts").exists)
            provider.script(calls((ACT, {"how": "stall"})))
            async with meanwhile(ann.send, "Go"):
                await until(lambda: "stall" in (web.folder / "acts").read_text())
                await ann.cancel()
            (web.folder / "overloaded").touch()  # so the check that follows the cancelled call fails
            provider.script(calls((ADD, {"a": 1, "b": 1})))
            async with meanwhile(ann.send, "Again"):
                await until((web.folder / "turned-away").exists)
                await anyio.sleep(0.1)
                (web.folder / "overloaded").unlink()
                (web.folder / "hurry").touch()
        assert healthy and [(await each.history())[-2].text for each in (ann, bob)] == ["2", "done"]


@pytest.mark.parametrize("anyio_backend", ["trio"])  # it takes seconds of waiting
async def test_a_frozen_process_is_replaced(start, use, tmp_path, anyio_backend):
    async with start(shop(over_stdio(tmp_path, timeout=2))) as runtime:
        session = await runtime.session()
        frozen = pid_in(tmp_path / "pids")
        assert "did not answer in 2 s" in await use(session, ACT, how="freeze")
        assert await use(session, ADD, a=1, b=2) == "3"
        assert not alive(frozen)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_profiles_share_a_process_until_none_of_them_names_it(start, provider, use, tmp_path, anyio_backend):
    async with start() as runtime:
        for name in ("ann", "bob"):
            runtime.configure(name, shop(over_stdio(tmp_path)))
        ann, bob, eve = [await runtime.session(profile=name) for name in ("ann", "bob", "eve")]
        await eve.send("Hi")
        assert remote(provider.last) == []
        runtime.configure("ann", None)
        assert "no longer available" in await use(ann, ADD, a=1, b=1)
        assert await use(bob, ADD, a=1, b=1) == "2"
        [pid] = map(int, (tmp_path / "pids").read_text().split())
        runtime.configure("bob", shop({"enabled": False}))
        await bob.send("Hi")
        await until(lambda: not alive(pid))


async def test_at_the_limit_an_idle_connection_makes_way_and_a_busy_one_does_not(
    start, provider, use, web, monkeypatch
):
    monkeypatch.setattr(servers, "CONNECTIONS", 1)
    async with start() as runtime, anyio.create_task_group() as tasks:
        for name in ("ann", "bob"):
            runtime.configure(name, shop(web.entry(headers={**TOKEN, "X-User": name})))
        ann, bob = await runtime.session(profile="ann"), await runtime.session(profile="bob")
        for session in (ann, bob, ann):
            assert await use(session, ADD, a=1, b=1) == "2"
        provider.script(calls((ACT, {"how": "stall"})))
        tasks.start_soon(ann.send, "Go")
        await until((web.folder / "acts").exists)
        assert "unavailable" in await use(bob, ADD, a=1, b=1)
        assert "connections are busy" in problems(await bob.send("Why?"))
        await ann.cancel()


async def test_tools_are_filtered_and_all_but_read_only_ones_are_marked_for_approval(start, provider, use, web):
    asked = {}

    @hooks.approve_tool
    async def refuse(request):
        asked[request.name] = request.sensitive
        return hooks.Approval(False)

    entry = web.entry(tools={"include": ["a*", "env.read", "ad"], "exclude": "env.*", "prompts": False})
    async with start(shop(entry), hooks=[refuse]) as runtime:
        session = await runtime.session()
        reply = await session.send("Hi")
        assert problems(reply) == "mcp_servers.shop: tools.include names 'ad', but there is no such tool"
        assert remote(provider.last) == [ACT, ADD]
        for name in (ACT, ADD):
            await use(session, name, how="die")
    assert asked == {ACT: True, ADD: False}


async def test_each_server_that_cannot_be_used_is_named_with_its_cause_and_the_rest_load(start, provider, web, capfd):
    complain = 'printf "\\033[31mbad key $KEY" >&2; sleep 0.2; exit 1'
    broken = {
        "absent": ({"command": str(web.folder / "nothing")}, "No such file"),
        "crashing": ({"command": "sh", "args": ["-c", complain], "env": {"KEY": "a-long-secret"}}, "bad key …"),
        "silent": ({"command": "sh", "args": ["-c", "cat > /dev/null"], "connect_timeout": 0.5}, "answer in 0.5 s"),
        "locked": (web.entry(headers={}), "HTTP 401"),
        "lost": (web.entry("nowhere"), "HTTP 404"),
        "neither": ({"comand": "x"}, "did you mean command?"),
        "both": (web.entry(command="x"), "either command or url"),
        "bare": ({"url": "shop/mcp"}, "must start with http"),
        "unset": (web.entry(headers={"X": "${NOT_SET}"}), "headers.X needs the variable NOT_SET"),
        "folded": (web.entry(headers={"X": "a-long-secret\nmore"}), "headers.X must be one line"),
        "joined": ({"command": "x", "args": "a b"}, "args: Expected array"),
        "number": ({"command": "x", "args": [3.10]}, "put it in quotes"),
        "sse": (web.entry(transport="sse"), "'sse' is not supported"),
        "oauth": (web.entry(auth="oauth"), "put a token in headers"),
        "maybe": (web.entry(enabled="maybe"), "true or false"),
    }
    entries = {name: entry for name, (entry, _) in broken.items()}
    entries |= {"off": {"enabled": "no"}, "my shop__" + "x" * 40: web.entry(tools={"include": "add"}, env=None)}
    async with start({"mcp_servers": entries}) as runtime:
        reply = await (await runtime.session()).send("Hi")
    for name, (_, cause) in broken.items():
        assert any(notice.source == f"mcp:{name}" and cause in notice.message for notice in reply.notices), name
    assert {notice.source for notice in reply.notices} == {f"mcp:{name}" for name in broken}
    assert "secret" not in problems(reply) and problems(reply).isprintable()
    assert "bad key" not in capfd.readouterr().err
    [name] = remote(provider.last)
    assert re.fullmatch(r"mcp__my_shop_x+-\w{6}__add", name)


async def test_without_the_package_the_notice_names_the_extra(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "stillframe.tools.mcp.connection", raising=False)
    async with start(shop({"command": "true"})) as runtime:
        assert "pip install 'stillframe[mcp]'" in problems(await (await runtime.session()).send("Hi"))
