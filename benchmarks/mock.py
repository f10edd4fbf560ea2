"""Workload W's provider: `python -m benchmarks.mock [--delay SECONDS] [--port N]`.

It answers every POST to .../chat/completions with the same stream, and reads no more of a request than its first
line and its length. It prints its base URL, and ends when its input is closed.
"""

import argparse
import asyncio
import json
import re
import resource
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from .workload import CHUNKS, MODEL

ROOT = Path(__file__).parents[1]
LOG_LENGTH = 100_000
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class Arrival(NamedTuple):
    first_byte: float  # on time.monotonic(), which all processes of a machine share
    answered: float
    body_bytes: int


def serving(delay=0.0):
    """Give the base URL of a mock in a process of its own. `delay` is the seconds between chunks."""
    return started("benchmarks.mock", "--delay", delay)


@contextmanager
def started(module, *arguments):
    """Run a mock's module for as long as the block lasts, and give the URL that it prints."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http"), "the mock did not start"
            yield url
        finally:
            server.kill()


def arrivals(url):
    """The requests that the mock has answered since it was last asked."""
    connection = HTTPConnection(urlsplit(url).netloc)
    try:
        connection.request("GET", "/arrivals")
        return [Arrival(*entry) for entry in json.load(connection.getresponse())]
    finally:
        connection.close()


def allow_many_sockets():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (65_536 if hard == resource.RLIM_INFINITY else hard, hard))


def chunk(event):
    """Frame one event as one HTTP chunk, which is how providers send them."""
    return b"%x\r\n%b\r\n" % (len(event), event)


def _frame(data):
    return chunk(b"data: %b\n\n" % data)


def _event(**fields):
    event = {"id": "chatcmpl-w", "object": "chat.completion.chunk", "created": 1, "model": MODEL, **fields}
    return json.dumps(event, separators=(",", ":")).encode()


def _delta(finish_reason=None, **delta):
    return _frame(_event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}]))


_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_PIECES = [_HEAD + _delta(role="assistant", content=CHUNKS[0]), *(_delta(content=text) for text in CHUNKS[1:])]
_STOP = _delta("stop")


def _ending(body_bytes):
    prompt, reply = body_bytes // 4, len(CHUNKS)
    usage = {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}
    return _STOP + _frame(_event(choices=[], usage=usage)) + _frame(b"[DONE]") + b"0\r\n\r\n"


class _Connection(asyncio.Protocol):
    def __init__(self, delay, log):
        self._delay, self._log = delay, log
        self._head, self._missing = b"", None

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        if self._missing is None:
            if not self._head:
                self._first_byte = time.monotonic()
            self._head, complete, data = (self._head + data).partition(b"\r\n\r\n")
            if not complete:
                return
            length = _LENGTH.search(self._head)
            self._missing = self._body_bytes = int(length[1]) if length else 0
        self._missing -= len(data)
        if self._missing <= 0:
            path = self._head.split(b" ", 2)[1]
            self._head, self._missing = b"", None
            self._answer(path)

    def _answer(self, path):
        if path.endswith(b"/chat/completions"):
            self._stream(0)
        elif path == b"/arrivals":
            body = json.dumps(list(self._log)).encode()
            self._log.clear()
            self._transport.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        else:
            self._transport.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")

    def _stream(self, index):
        if self._transport.is_closing():
            return
        if self._delay and index < len(_PIECES) - 1:
            self._transport.write(_PIECES[index])
            asyncio.get_running_loop().call_later(self._delay, self._stream, index + 1)
        else:
            rest = b"".join(_PIECES[index:]) + _ending(self._body_bytes)
            self._log.append(Arrival(self._first_byte, time.monotonic(), self._body_bytes))
            self._transport.write(rest)


async def _serve(port, delay):
    loop, log = asyncio.get_running_loop(), deque(maxlen=LOG_LENGTH)
    server = await loop.create_server(lambda: _Connection(delay, log), "127.0.0.1", port, backlog=8192)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0, help="seconds between chunks")
    parser.add_argument("--port", type=int, default=0)
    options = parser.parse_args()
    allow_many_sockets()
    asyncio.run(_serve(options.port, options.delay))
