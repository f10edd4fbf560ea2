"""The audit in front of another server, and the simulator's own log of misses."""

import gzip
import json
import signal
import stat
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.support.outside_data import STREAMS, needs
from tests.support.simulator import CHAT, MESSAGES, VERSION

from .support import causes, chat, claude, handbook, history, listening

KEY = "an-unusual-key-0123456789"
USAGE = b'{"usage": {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 0}}}'


@pytest.fixture
def upstream():
    """A server that notes each request, and answers with the next of `replies`: a status, headers and chunks."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.seen.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
            status, headers, chunks = server.replies.pop(0)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.replies, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_bytes_pass_unchanged_as_they_come_and_no_key_is_kept(upstream, tmp_path, cli):
    seen_first = threading.Event()

    def slowly():
        yield b"data: {}\n\n"
        assert seen_first.wait(60)
        yield b"data: %b\n\ndata: [DONE]\n\n" % USAGE

    packed, log, page = gzip.compress(USAGE), tmp_path / "heard.jsonl", tmp_path / "page.html"
    upstream.replies += [
        (200, {"content-encoding": "gzip", "x-request-id": "r1"}, [packed]),
        (429, {"retry-after": "7"}, [b"slow down"]),
        (200, {"content-type": "text/event-stream"}, slowly()),
        (200, {}, [b"{}"]),
        (200, {"content-length": "1000"}, [b"data: {}\n\n"]),
    ]
    systems = [f"{handbook()}", f"Use {KEY}.\n{handbook()}"]
    first, second = (json.dumps(chat(history(n), s)["body"], indent=3).encode() for n, s in enumerate(systems))
    with (
        listening("--upstream", f"{upstream.url}/api/v1", "--save", log, "--html", page) as audit,
        httpx.Client(base_url=audit.url, headers={"authorization": f"Bearer {KEY}"}, timeout=60) as client,
    ):
        with client.stream("POST", f"{CHAT}?key={KEY}", content=first) as response:
            assert (b"".join(response.iter_raw()), response.headers["x-request-id"]) == (packed, "r1")
        refused = client.post(CHAT, content=second)
        assert (refused.status_code, refused.headers["retry-after"], refused.content) == (429, "7", b"slow down")
        with client.stream("POST", CHAT, content=second) as response:
            chunks = response.iter_raw()
            assert next(chunks) == b"data: {}\n\n"
            client.post(CHAT, json=chat(history(2), systems[1])["body"])  # it starts later, and ends earlier
            seen_first.set()
            assert b"".join(chunks).endswith(b"[DONE]\n\n")
        with pytest.raises(httpx.RemoteProtocolError):  # a reply that was cut must not look whole
            client.post(CHAT, content=second)
        upstream.shutdown()
        upstream.server_close()
        assert client.post(CHAT, content=second).status_code == 502
        report = audit.stop()

    path, headers, body = upstream.seen[0]
    assert (path, headers["authorization"], body) == (f"/api{CHAT}?key={KEY}", f"Bearer {KEY}", first)
    assert [(r["cause"], r["reported"]) for r in report["requests"]] == [
        ("first_request", True),
        ("system_changed", True),
        (None, False),
        (None, False),
    ]
    assert report["requests"][1]["input_tokens"] == 2000 and "request 2 (conversation 1): system_" in audit.logged
    assert KEY not in json.dumps(report) + audit.logged + log.read_text() + page.read_text()
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    assert cli.json("audit", log)["requests"] == report["requests"]


@needs(STREAMS)
def test_usage_is_read_from_streams_that_real_providers_sent(upstream):
    names = ["anthropic_cache_write_and_read", "deepseek_chat_tool_cached", "openrouter_cached", "llamacpp_followup"]
    names += ["bedrock_responses_cache_write"]
    upstream.replies += [(200, {}, [(STREAMS / f"{name}.sse").read_bytes()]) for name in names]
    with listening("--upstream", upstream.url) as audit, httpx.Client(timeout=60) as client:
        for _ in names:
            client.post(audit.url + CHAT, json=chat(history(0))["body"])
        requests = audit.stop()["requests"]
    counts = [(request["input_tokens"], request["read_tokens"]) for request in requests]
    assert counts == [(6 + 3337 + 6289, 6289), (495, 384), (687, 679), (327 + 59, 327), (158, 0)]


def test_the_simulator_logs_each_miss_and_goes_on_when_nobody_reads_its_log():
    command = [sys.executable, "-m", "stillframe", "simulate", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1].removesuffix("/v1")
            with httpx.Client(base_url=url, headers=VERSION, timeout=60) as client:
                for n in range(200):  # their lines would fill a pipe
                    entry = claude(history(min(n, 1), n // 2), f"{'界' * 30} 10:{n:03}.{'界' * 1500}", max_tokens=1)
                    client.post(MESSAGES, json=entry["body"]).raise_for_status()
            line = server.stderr.readline()
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait() == 0
    assert line.startswith("request 2 (conversation 1): system_changed at system[0].text: ") and "; lost 1," in line


def test_predicted_reads_agree_with_llama_cpps(llama, long):
    """Each program is one conversation of three turns, in which the real model's replies are the history."""

    def converse(client, path, mistake):
        rules, messages = handbook(f"{mistake} {path[4:8]}", 24 if long else 6).splitlines(), []
        for turn in range(3):
            middle, now = len(rules) // 2, [f"It is {turn}:00."] * (mistake == "timestamp")
            system = "\n".join([*rules[:middle], *now, *rules[middle:]])
            messages.append({"role": "user", "content": f"How many days does rule {turn} on {mistake} allow?"})
            kept = messages[-3:] if mistake == "trimming" else messages
            body = (claude(kept, system) if path == MESSAGES else chat(kept, system))["body"]
            reply = client.post(path, json=body | {"model": "smollm2", "max_tokens": 6, "temperature": 0}).json()
            said = reply["content"][0]["text"] if path == MESSAGES else reply["choices"][0]["message"]["content"]
            messages.append({"role": "assistant", "content": said})

    paths = (CHAT, MESSAGES) if long else (CHAT,)
    with (
        listening("--upstream", llama, "--cache", "blocks") as audit,
        httpx.Client(base_url=audit.url, timeout=120) as client,
    ):
        for path in paths:
            for mistake in ("nothing", "timestamp", "trimming"):
                converse(client, path, mistake)
        report = audit.stop()
    requests, found = report["requests"], [cause for cause, _ in causes(report)]
    errors = [abs(r["predicted_read_tokens"] - r["read_tokens"]) / r["input_tokens"] for r in requests]
    print(f"{len(errors)} requests: the mean error is {sum(errors) / len(errors):.1%}, and the worst {max(errors):.1%}")
    assert all(request["reported"] for request in requests)
    later = [None, None, "system_changed", "system_changed", None, "history_changed"]
    assert [cause for place, cause in enumerate(found) if place % 3] == later * len(paths)
    assert max(errors) < 0.15
