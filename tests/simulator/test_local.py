"""`provider: local`, with the real small model. The hub is a mock on loopback that serves that file."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio
import pytest

from stillframe import ConfigError, ContextOverflowError, Runtime
from tests.support.real_model import gguf_path
from tests.support.simulator import threads

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds child processes in /proc")


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")  # more would spin against the other tests


def config(model, **more):
    settings = {"provider": "local", "default": str(model), "max_tokens": 4, "temperature": 0, **more}
    return {"model": settings, "memory": {"memory_enabled": False}}


async def ask(model, **more):
    async with Runtime(config=config(model, **more)) as runtime:
        return await (await runtime.session()).send("Hi")


def servers(parent=None):
    lists = Path(f"/proc/{parent or os.getpid()}/task").glob("*/children")
    return [int(pid) for file in lists for pid in file.read_text().split() if is_server(pid)]


def is_server(pid):
    try:
        return b"local_server" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        files, body = self.server.files, None
        self.server.requests.append(self.path)
        if self.path.startswith("/api/models/acme/tiny/tree/"):
            listing = [{"type": "file", "path": name, "size": len(files[name]), "oid": "0"} for name in files]
            body = json.dumps(listing).encode()
        elif self.path.startswith("/acme/tiny/resolve/"):
            body = files.get(self.path.split("/", 5)[5])
        self.send_response(200 if body else 404)
        self.send_header("content-length", str(len(body or b"")))
        self.send_header("etag", hashlib.sha256(self.path.rpartition("/")[2].encode()).hexdigest())
        self.send_header("x-repo-commit", "1" * 40)
        if not body:
            self.send_header("x-error-code", "EntryNotFound")
        self.end_headers()
        return body or b""

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    model = gguf_path()  # before the mock takes the hub's place
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.model, server.requests, server.files = model, [], {"tiny-Q4_K_M.gguf": b"text"}
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


async def test_a_gguf_file_answers_from_its_cache_in_silence_and_leaves_nothing_running(capfd):
    before = threads()
    async with Runtime(config=config(gguf_path())) as runtime:
        session = await runtime.session()
        first = await session.send("Hi, how are you?")
        await (await runtime.session()).send("Another session takes the server's one slot")
        second = await session.send("Go on")
        [server] = servers()
        assert os.getsid(server) != os.getsid(0)  # out of reach of the terminal's Ctrl-C
    assert first.text.strip()
    assert second.usage.cache_read_tokens >= first.usage.input_tokens
    assert not Path(f"/proc/{server}").exists()
    assert threads() <= before
    assert capfd.readouterr() == ("", "")


@on_asyncio
async def test_a_server_that_died_is_started_again(anyio_backend):
    async with Runtime(config=config(gguf_path())) as runtime:
        session = await runtime.session()
        await session.send("Hi")
        os.kill(*servers(), signal.SIGKILL)
        assert (await session.send("Go on")).text.strip()


@on_asyncio
async def test_another_file_forces_a_rebuild_so_that_the_snapshot_names_the_one_that_answers(anyio_backend, tmp_path):
    (other := tmp_path / "other.gguf").symlink_to(gguf_path())
    async with Runtime(config=config(gguf_path())) as runtime:
        session = await runtime.session()
        await session.send("Hi")
        runtime.configure(None, config(other))
        [receipt] = (await session.send("Go on")).receipts
    assert (receipt.model, receipt.generation) == (str(other), 1)


@on_asyncio
async def test_the_window_is_the_configured_one(anyio_backend):
    async with Runtime(config=config(gguf_path(), context_length=512)) as runtime:
        with pytest.raises(ContextOverflowError, match="512"):
            await (await runtime.session()).send("1 " * 300)
    with pytest.raises(ConfigError, match=r"model\.context_length can be at most"):
        await ask(gguf_path(), context_length=2**30)


async def test_leaving_while_the_model_loads_stops_the_server():
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask, gguf_path())
        while not servers():
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    assert not servers()


def test_the_server_ends_when_its_parent_is_killed():
    program = f"""
import anyio, stillframe
async def main():
    async with stillframe.Runtime(config={config(gguf_path())!r}) as runtime:
        print(repr((await (await runtime.session()).send("Hi")).text), flush=True)
        await anyio.sleep_forever()
anyio.run(main)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline()
            [server] = servers(parent.pid)
        finally:
            parent.kill()
    deadline = time.monotonic() + 60
    while is_server(server):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@on_asyncio
@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("absent.gguf", "there is no file .*absent.gguf"),
        ("folder", "is not a file"),
        ("notes.gguf", "is not a GGUF file"),
        ("cut.gguf", "llama.cpp cannot load .*cut.gguf.*error loading model"),
    ],
)
async def test_a_file_that_cannot_be_used_is_named_in_one_line(anyio_backend, tmp_path, capfd, name, error):
    (tmp_path / "folder").mkdir()
    (tmp_path / "notes.gguf").write_text("<html>")
    with gguf_path().open("rb") as model:
        (tmp_path / "cut.gguf").write_bytes(model.read(5_000_000))
    with pytest.raises(ConfigError, match=rf"^model\.default: .*{error}.*\Z"):
        await ask(tmp_path / name)
    assert capfd.readouterr() == ("", "")
    assert not servers()


@on_asyncio
async def test_without_the_extra_it_says_what_to_install(anyio_backend, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r"pip install 'stillframe\[local\]'"):
        await ask("model.gguf")


@on_asyncio
async def test_a_model_on_the_hub_is_downloaded_once_and_then_needs_no_network(anyio_backend, hub):
    hub.files |= {"mmproj-Q8_0.gguf": b"text", "gguf/tiny-instruct-q8_0.gguf": hub.model.read_bytes()}
    assert (await ask("acme/tiny:Q8_0")).text.strip()
    hub.requests.clear()
    assert (await ask("acme/tiny:Q8_0")).text.strip()
    assert hub.requests == []


@on_asyncio
@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("acme/tiny", "tiny-Q4_K_M.gguf' is not a GGUF file"),
        ("acme/tiny:Q2_K", "has no GGUF file for Q2_K; it has tiny-Q4_K_M.gguf"),
        ("acme/tiny/big-00001-of-00002.gguf", "cannot be fetched from Hugging Face: the hub answered 404"),
    ],
)
async def test_a_hub_name_that_cannot_be_used_is_explained(anyio_backend, hub, name, error):
    hub.files["big-00001-of-00002.gguf"] = b"the second shard is missing"
    with pytest.raises(ConfigError, match=error):
        await ask(name)
