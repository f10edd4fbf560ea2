"""Workload S's provider: `python -m benchmarks.paced_mock FOLDER [--tokens N] [--interval SECONDS]`.

It speaks TLS, with a certificate that it makes in FOLDER, and answers in the dialect of the request's path. Each token
is one HTTP chunk in one TLS record, and its text is the time at which it was sent. Each connection has a thread that
reads its requests, and one thread sends the tokens of all replies. It prints its base URL, and ends when its input is
closed.
"""

import argparse
import heapq
import re
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from . import mock, replies
from .workload import SYSTEM_PROMPT, TOKEN_SECONDS, TOKENS, WARM_UP, stamp

TICK_SECONDS = 0.001
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_CERTIFY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    " -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
)


def serving(folder, tokens, interval):
    """Give the base URL of a mock in a process of its own. Its certificate is `folder / "cert.pem"`."""
    return mock.started("benchmarks.paced_mock", folder, "--tokens", tokens, "--interval", interval)


class _Reply:
    def __init__(self, connection, dialect, tokens):
        self._connection, self._dialect, self._tokens = connection, dialect, tokens
        self._sent = []
        self.over = threading.Event()

    def send_token(self):
        """Send the next token, and say whether another is due."""
        self._sent.append(text := stamp())
        with suppress(OSError):  # the client has gone
            self._connection.send(self._dialect.token % text)
            if len(self._sent) < self._tokens:
                return True
            self._connection.sendall(self._dialect.ending(b"".join(self._sent).decode()) + b"0\r\n\r\n")
        self.over.set()
        return False


class _Server(socketserver.ThreadingTCPServer):
    request_queue_size = 8192
    daemon_threads = True

    def __init__(self, folder, tokens, interval):
        super().__init__(("127.0.0.1", 0), _Handler)
        subprocess.run(_CERTIFY.split(), cwd=folder, check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
        self.tokens, self.interval = tokens, interval
        self.begun = deque()

    def send_tokens(self):
        """Keep each reply to its own schedule, so that a late token does not make the next one late."""
        due = []
        while True:
            time.sleep(TICK_SECONDS)
            now = time.monotonic()
            while self.begun:
                reply = self.begun.popleft()
                heapq.heappush(due, (now, id(reply), reply))
            while due and due[0][0] <= now:
                at, order, reply = heapq.heappop(due)
                if reply.send_token():
                    heapq.heappush(due, (at + self.interval, order, reply))


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), self.server.tls.wrap_socket(self.request, server_side=True) as connection:
            requests = connection.makefile("rb")
            while line := requests.readline():
                length = _LENGTH.search(b"".join(iter(lambda: requests.readline().strip(), b"")))
                self._answer(
                    connection, line.split()[1].partition(b"?")[0], requests.read(int(length[1]) if length else 0)
                )

    def _answer(self, connection, path, body):
        dialect = next((found for found in replies.DIALECTS.values() if path.endswith(found.path.encode())), None)
        if not dialect or len(body) < len(SYSTEM_PROMPT):  # a subject that leaves out the prompt gets no reply
            connection.sendall(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            return
        connection.sendall(_HEAD + dialect.opening)
        reply = _Reply(connection, dialect, self.server.tokens)
        if f"Customer {WARM_UP},".encode() in body:
            while reply.send_token():
                pass
        else:
            self.server.begun.append(reply)
            reply.over.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=TOKENS, help="in each reply")
    parser.add_argument("--interval", type=float, default=TOKEN_SECONDS, help="seconds between tokens")
    mock.allow_many_sockets()
    server = _Server(**vars(parser.parse_args()))
    for work in (server.serve_forever, server.send_tokens):
        threading.Thread(target=work, daemon=True).start()
    print(f"https://127.0.0.1:{server.server_address[1]}/v1", flush=True)
    sys.stdin.read()
