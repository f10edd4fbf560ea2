"""Real servers on real sockets, and reading their streams."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import anyio
import httpx

from stillframe.server import process

OWNER, ALICE, BOB = "owner-key", "alice-key", "bob-key"
USAGE = {"prompt_tokens": 900, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 512}}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@asynccontextmanager
async def listening(app, backend, prefix=""):
    """The owner's client, for `app` on uvicorn or, under trio, Hypercorn."""
    listener, stopping = process.listen("127.0.0.1", 0), anyio.Event()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(process.SERVERS[backend], app, listener, stopping, 1)
        try:
            async with httpx.AsyncClient(base_url=url, headers=bearer(OWNER), timeout=60, verify=False) as client:
                await client.get("/health")  # any answer comes after the lifespan has begun
                yield client
        finally:
            stopping.set()


@contextmanager
def command(home, *arguments, **variables):
    """`stillframe serve`, with the URL that it printed."""
    line = [sys.executable, "-m", "stillframe", "serve", *(["--home", home] if home else []), "--port", "0", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, env=os.environ | variables, **pipes) as server:
        try:
            server.url = (server.stdout.readline() or server.stderr.read()).split()[-1]
            yield server
        finally:
            server.kill()


async def ok(request):
    response = await request
    assert response.is_success, response.text
    return response.json() if response.content else None


def problem(response):
    return response.status_code, response.json()["error"]["code"]


def turn(client, text="Hello", session="s", *, key=OWNER, params=None, **fields):
    return client.post(
        f"/v1/sessions/{session}/turns", json={"text": text, **fields}, headers=bearer(key), params=params
    )


@asynccontextmanager
async def streaming(client, text="Hello", session="s", *, key=OWNER, **fields):
    """The lines of a native stream. Leaving early closes the connection."""
    body = {"text": text, "stream": True, **fields}
    async with client.stream("POST", f"/v1/sessions/{session}/turns", json=body, headers=bearer(key)) as response:
        assert response.status_code == 200
        yield Lines(response)


class Lines:
    def __init__(self, response):
        self._stream, self._buffer = response.stream.__aiter__(), b""

    async def next(self):
        while b"\n\n" not in self._buffer:
            self._buffer += await anext(self._stream)
        line, _, self._buffer = self._buffer.partition(b"\n\n")
        return line.decode()

    async def rest(self):
        return events(self._buffer + b"".join([chunk async for chunk in self._stream]))


def events(body):
    return [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]


async def said(client, session="s", **params):
    history = await ok(client.get(f"/v1/sessions/{session}/history", params=params))
    return [message["text"] for message in history["messages"]]


async def figure(client, series):
    """One value from /metrics, or None."""
    lines = (await client.get("/metrics")).text.splitlines()
    return next((float(line.split()[-1]) for line in lines if line.startswith(f"stillframe_{series} ")), None)


async def until_figure(client, series, value):
    with anyio.fail_after(60):
        while await figure(client, series) != value:
            await anyio.sleep(0.01)


async def raw_post(client, path, body, length=None):
    """A connection that has sent a request and read nothing."""
    connection = await anyio.connect_tcp("127.0.0.1", client.base_url.port)
    head = f"POST {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {OWNER}\r\n"
    await connection.send(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return connection
