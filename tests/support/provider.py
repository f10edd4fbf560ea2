"""A Chat Completions server on a real socket that follows a script and keeps the bytes of every request."""

import json
import re
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio


@dataclass
class Say:
    """A streamed reply. With `hold`, it stops after the first word until that event is set."""

    text: str = "ok"
    calls: list = field(default_factory=list)  # of (id, name, raw arguments)
    usage: dict | None = None
    hold: threading.Event | None = None
    cut: bool = False  # drop the connection before the reply ends
    finish: str = "stop"


@dataclass
class Fail:
    """A whole response. Its body is sent as JSON, unless it is bytes."""

    status: int
    body: object = field(default_factory=lambda: {"error": {"message": "scripted failure"}})
    headers: dict = field(default_factory=dict)


OVERFLOW = Fail(400, {"error": {"message": "too long", "code": "context_length_exceeded"}})


def calls(*wanted):
    """A reply that calls tools, each given as (name, arguments)."""
    return Say("", [("", name, args if isinstance(args, str) else json.dumps(args)) for name, args in wanted])


@dataclass
class Request:
    body: bytes
    headers: dict
    path: str = ""
    port: int = 0  # the client's, which tells connections apart

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def system(self):
        return self.json["messages"][0]["content"]

    @property
    def messages(self):
        return self.json["messages"][1:]

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.json.get("tools", [])]

    @property
    def purpose(self):
        asked = next((str(m["content"]) for m in reversed(self.messages) if m["role"] == "user"), "")
        return "summary" if "[Summary request." in asked else "review" if "[Memory review." in asked else "turn"

    def extends(self, earlier):
        """Byte for byte, apart from the brackets that close the earlier body."""
        return self.body.startswith(earlier.body.removesuffix(b"]}"))

    def check_valid(self):
        """Fail as a strict provider would."""
        waiting, seen = [], set()
        for message in self.messages:
            if message["role"] == "tool":
                assert waiting and message["tool_call_id"] == waiting.pop(0), "a result without its call"
                continue
            assert not waiting, "a call without its result"
            assert message["content"] or message.get("tool_calls"), "an empty message"
            for call in message.get("tool_calls", []):
                assert call["id"] and call["id"] not in seen, "a repeated call ID"
                assert isinstance(json.loads(call["function"]["arguments"]), dict)
                seen.add(call["id"])
                waiting.append(call["id"])
        assert not waiting, "a call without its result"
        assert self.messages[0]["role"] == "user" and self.messages[-1]["role"] != "assistant"


class MockProvider:
    """Each purpose has its own script. A step is text, a `Say`, a `Fail`, or a function of the request."""

    def __init__(self, tls=None):
        self.requests = []
        self.scripts = {"turn": deque(), "summary": deque(), "review": deque()}
        self.defaults = {"turn": "ok", "summary": "The summary.", "review": "Nothing to save."}
        self._holds = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), name="mock-provider", daemon=True).start()

    def config(self, **sections):
        return {**sections, "model": {"default": "mock", "base_url": self.url, **sections.get("model", {})}}

    def script(self, *steps, purpose="turn"):
        self.scripts[purpose].extend(steps)

    def hold(self, text="first second", purpose="turn"):
        """Script a reply that stalls after its first word, and return the event that lets it go on."""
        self._holds.append(threading.Event())
        self.script(Say(text, hold=self._holds[-1]), purpose=purpose)
        return self._holds[-1]

    def sent(self, purpose="turn"):
        return [request for request in self.requests if request.purpose == purpose]

    @property
    def last(self):
        return self.sent()[-1]

    def close(self):
        for hold in self._holds:
            hold.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        script = self.scripts[request.purpose]
        step = script.popleft() if script else self.defaults[request.purpose]
        self.requests.append(request)
        step = step(request) if callable(step) else step
        return Say(step) if isinstance(step, str) else step


async def until(condition, seconds=20):
    with anyio.fail_after(seconds):
        while not condition():
            await anyio.sleep(0.002)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        size = int(self.headers["content-length"])
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        step = self.server.provider.answer(Request(body, headers, self.path, self.client_address[1]))
        if isinstance(step, Fail):
            self._start(step.status, {"content-type": "application/json", **step.headers})
            self._chunk(step.body if isinstance(step.body, bytes) else json.dumps(step.body).encode())
        else:
            self._start(200, {"content-type": "text/event-stream"})
            self._stream(step)
        self._chunk(b"")

    def _stream(self, step):
        for word in re.findall(r"\S+\s*|\s+", step.text):
            self._event({"choices": [{"delta": {"content": word}}]})
            if step.hold:
                step.hold.wait(60)
        if step.hold:
            step.hold.wait(60)
        for index, (id, name, arguments) in enumerate(step.calls):
            call = {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            self._event({"choices": [{"delta": {"tool_calls": [call]}}]})
        if step.cut:
            raise ConnectionError
        self._event({"choices": [{"delta": {}, "finish_reason": "tool_calls" if step.calls else step.finish}]})
        if step.usage:
            self._event({"choices": [], "usage": step.usage})
        self._chunk(b"data: [DONE]\n\n")

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in {"transfer-encoding": "chunked", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _event(self, value):
        self._chunk(b"data: %b\n\n" % json.dumps(value).encode())

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
