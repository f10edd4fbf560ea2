"""The HTTP transport against servers that write their own bytes: framing, compression, dead connections and crowds."""

import gzip
import re
import socket
import socketserver
import ssl
import struct
import threading
import zlib
from collections import deque
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from urllib.parse import urlsplit

import anyio
import h11
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stillframe import ProviderError, Runtime
from stillframe.events import TextDelta
from stillframe_actors.provider.http.parser import BadResponseError, ResponseParser
from stillframe_actors.provider.sse import EventSplitter
from tests.providers.test_connections import certificate  # noqa: F401
from tests.providers.wire import CHAT, one_backend, saying
from tests.support.provider import Fail, MockProvider, Say, until

HELLO = saying(CHAT, "Hel", "lo")
RESET, CLOSE = "reset", "close"


def whole(body=HELLO, status=200, headers=b""):
    return b"HTTP/1.1 %d X\r\n%bcontent-length: %d\r\n\r\n%b" % (status, headers, len(body), body)


def chunked(*chunks):
    return b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n" + b"".join(
        b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks
    )


@contextmanager
def raw_server(*script, reads_body=True, address=("127.0.0.1", 0)):
    """Answer each request with the next list of steps: bytes to send, a barrier to wait at, RESET or CLOSE."""
    steps = deque(script)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                while head := b"".join(iter(lambda: self.rfile.readline().strip(), b"")):
                    self.rfile.read(int(re.search(rb"content-length: (\d+)", head)[1]) * reads_body)
                    for step in steps.popleft() if steps else [whole()]:
                        if isinstance(step, bytes):
                            self.request.sendall(step)
                        elif isinstance(step, threading.Barrier):
                            step.wait(20)
                        else:
                            self.request.setsockopt(
                                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", step == RESET, 0)
                            )
                            self.rfile.close()
                            return self.request.close()
            return None

    with serving(Handler, address) as port:
        yield {"model": {"default": "m", "base_url": f"http://127.0.0.1:{port}/v1"}, "agent": {"api_max_retries": 0}}


@contextmanager
def serving(handler, address=("127.0.0.1", 0)):
    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 128

    with Server(address, handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


async def send(runtime, text="Hi"):
    return await (await runtime.session()).send(text)


async def test_each_way_of_framing_a_reply_is_read():
    answers = [
        [b"HTTP/1.1 103 Early Hints\r\ncontent-encoding: br\r\n\r\n", whole()],
        [b"HTTP/1.0 200 OK\r\n\r\n", HELLO, CLOSE],
        [b"HTTP/1.1 200 OK\ncontent-length: %d\n\n" % len(HELLO), HELLO],
        [chunked(HELLO[:9], HELLO[9:]), b"0\r\ncontent-encoding: br\r\n\r\n"],
        [whole() + whole(saying(CHAT, "Another's reply"))],
        [whole(headers=b"connection: close\r\n"), CLOSE],
        [chunked(HELLO), CLOSE],
    ]
    with raw_server(*answers) as config:
        async with Runtime(config=config) as runtime:
            assert [(await send(runtime)).text for _ in answers] == ["Hello"] * len(answers)


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ([b"SSH-2.0-OpenSSH_9.2\r\n"], "not valid HTTP"),
        ([CLOSE], "closed it without an answer"),
        ([RESET], "reset"),
        ([whole()[:70], CLOSE], "in the middle of its answer"),
        ([b"HTTP/1.1 200 OK\r\nx: " + b"a" * 300_000], "over the limit of 128 KiB"),
        ([chunked(HELLO[:9]) + b"0\r\nx: " + b"a" * 300_000], "over the limit of 128 KiB"),
    ],
)
async def test_a_broken_answer_is_named_and_the_next_turn_works(answer, problem):
    with raw_server(answer) as config:
        async with Runtime(config=config) as runtime:
            with pytest.raises(ProviderError, match=f"the connection to http://127.* failed: .*{problem}") as raised:
                await send(runtime)
            assert raised.value.retryable and (await send(runtime)).text == "Hello"


async def test_a_refusal_that_comes_before_the_whole_request_is_read():
    with raw_server([whole(b"Not for you", 403), RESET], reads_body=False) as config:
        config["model"]["extra_body"] = {"padding": "x" * 6_000_000}
        async with Runtime(config=config) as runtime:
            with pytest.raises(ProviderError, match="403: Not for you"):
                await send(runtime)


@pytest.mark.parametrize("death", [RESET, CLOSE])
async def test_connections_that_died_while_idle_cost_no_retry(death):
    together = threading.Barrier(20)
    with raw_server(*[[together, whole()]] * 20, *[[death], [whole(headers=b"connection: close\r\n")]] * 5) as config:
        async with Runtime(config=config | {"prompt_caching": {"cold_wait": 0}}) as runtime:
            async with anyio.create_task_group() as tasks:
                for _ in range(20):
                    tasks.start_soon(send, runtime)
            replies = [await send(runtime) for _ in range(5)]
    assert [(reply.text, len(reply.receipts)) for reply in replies] == [("Hello", 1)] * 5


async def test_each_new_connection_goes_where_the_name_leads_now(monkeypatch):
    addresses, real = ["127.0.0.1"], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *args, **options: real(addresses[-1], *args, **options))
    here, there = ([whole(saying(CHAT, text), headers=b"connection: close\r\n"), CLOSE] for text in ("Here", "There"))
    with raw_server(here, here) as config:
        port = urlsplit(config["model"]["base_url"]).port
        config["model"]["base_url"] = f"http://provider.test:{port}/v1"
        with raw_server(there, there, address=("127.0.0.2", port)):
            async with Runtime(config=config) as runtime:
                replies = [await send(runtime) for _ in range(2)]
                addresses.append("127.0.0.2")
                replies += [await send(runtime) for _ in range(2)]
    assert [(reply.text, len(reply.receipts)) for reply in replies] == [("Here", 1)] * 2 + [("There", 1)] * 2


async def test_a_compressed_reply_or_refusal_is_unpacked(start, provider):
    long = saying(CHAT, *["word " * 100] * 400)
    provider.script(
        Fail(200, gzip.compress(long), {"content-encoding": "gzip"}),
        Fail(200, gzip.compress(HELLO[:20]) + gzip.compress(HELLO[20:]), {"content-encoding": "GZIP"}),
        Fail(200, zlib.compress(HELLO), {"content-encoding": "deflate"}),
        Fail(401, gzip.compress(b'{"error": {"message": "Wrong key"}}'), {"content-encoding": "gzip"}),
        Fail(200, b"anything", {"content-encoding": "br"}),
        Fail(200, gzip.compress(b"data: " + b"x" * 17 * 2**20, 1), {"content-encoding": "gzip"}),
    )
    async with start() as runtime:
        assert [(await send(runtime)).text.split() for _ in range(3)] == [["word"] * 40_000, ["Hello"], ["Hello"]]
        for problem in ("401: Wrong key", "only gzip and deflate", "over the limit of 16 MiB"):
            with pytest.raises(ProviderError, match=problem):
                await send(runtime)


@pytest.fixture
def tls_provider(certificate):  # noqa: F811
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
    with closing(MockProvider(tls)) as provider:
        yield provider


@one_backend
async def test_the_systems_certificates_are_trusted_unless_others_are_named(
    certificate,  # noqa: F811
    tls_provider,
    monkeypatch,
    tmp_path,
):
    """A test may not change the system's store, so OpenSSL's default place is moved."""
    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", lambda tls: tls.load_verify_locations(certificate))
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    async with Runtime(config=tls_provider.config()) as runtime:
        assert (await send(runtime)).text == "ok"
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    async with Runtime(config=tls_provider.config()) as runtime:
        with pytest.raises(ProviderError, match="CERTIFICATE_VERIFY_FAILED"):
            await send(runtime)


async def test_large_bodies_cross_tls_whole_and_only_to_the_host_that_is_certified(
    certificate,  # noqa: F811
    tls_provider,
    monkeypatch,
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    tls_provider.script(Say("ü" * 100_000))
    async with Runtime(config=tls_provider.config(model={"extra_body": {"padding": "x" * 3_000_000}})) as runtime:
        assert (await send(runtime)).text == "ü" * 100_000
    assert tls_provider.last.json["padding"] == "x" * 3_000_000
    misnamed = {"base_url": tls_provider.url.replace("127.0.0.1", "localhost")}
    async with Runtime(config=tls_provider.config(model=misnamed)) as runtime:
        with pytest.raises(ProviderError, match="Hostname mismatch"):
            await send(runtime)


async def test_a_tunnel_through_a_proxy_is_reused_and_can_be_cancelled(certificate, tls_provider, monkeypatch):  # noqa: F811
    """The provider's address is loopback, so the test hides that from the choice of a proxy."""
    heads = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            heads.append(b"\n".join(iter(lambda: self.rfile.readline().strip(), b"")))
            with socket.create_connection(("127.0.0.1", int(re.search(r":(\d+)/", tls_provider.url)[1]))) as upstream:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=relay, args=(upstream, self.request), daemon=True).start()
                relay(self.request, upstream)

    def relay(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    with serving(Tunnel) as port:
        monkeypatch.setattr("ipaddress.IPv4Address.is_loopback", False)
        monkeypatch.setenv("https_proxy", f"http://me:secret@127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        tls_provider.script("one")
        tls_provider.hold()
        async with Runtime(config=tls_provider.config()) as runtime:
            session = await runtime.session()
            assert (await session.send("Hi")).text == "one"
            async with session.stream("Hi") as events:
                async for event in events:
                    if isinstance(event, TextDelta):
                        break
            assert len(heads) == 1 and (await session.send("Hi")).text == "ok"
    assert len(heads) == 2 and heads[0].startswith(b"CONNECT 127.0.0.1:") and b"Basic bWU6c2VjcmV0" in heads[0]
    assert "proxy-authorization" not in tls_provider.last.headers


async def test_streams_go_on_whichever_of_them_end_or_are_cancelled(start, provider):
    """One stream's task reads for all. They are enough for it to rest, and half of them have no reader."""
    holds, replies = [provider.hold() for _ in range(48)], {}

    async def take(number):
        if number % 2:
            replies[number] = (await sessions[number].send("Hi")).text
        else:
            async with sessions[number].stream("Hi") as events:
                replies[number] = "".join([event.text async for event in events if isinstance(event, TextDelta)])

    async with start({"prompt_caching": {"cold_wait": 0}}) as runtime, anyio.create_task_group() as tasks:
        sessions = [await runtime.session() for _ in holds]
        for number in range(len(holds)):
            tasks.start_soon(take, number)
            await until(lambda number=number: len(provider.requests) > number)
        for number in [0, 1, 47, 46, *range(2, 46)]:
            await sessions[number].cancel() if number % 3 == 0 else holds[number].set()
            await until(lambda number=number: number in replies)
    assert all((text == "first second") == bool(number % 3) for number, text in replies.items())


def pieces(data, cuts):
    ends = sorted({cut % (len(data) + 1) for cut in cuts} | {0, len(data)})
    return [data[start:end] for start, end in pairwise(ends)]


cuts = st.lists(st.integers(0, 999), max_size=12)
quickly = settings(max_examples=100, deadline=None, database=None)


@quickly
@given(st.lists(st.tuples(st.lists(st.binary(min_size=1), max_size=4), st.booleans(), cuts), min_size=1, max_size=3))
def test_responses_that_h11_writes_are_read_whole_however_they_arrive_and_never_when_cut(responses):
    parser = ResponseParser()
    for chunks, sized, places in responses:
        server, body = h11.Connection(h11.SERVER), b"".join(chunks)
        server.receive_data(b"POST / HTTP/1.1\r\nhost: x\r\n\r\n")
        server.next_event()
        headers = [("Retry-After", "7"), *[("Content-Length", str(len(body)))] * sized]
        events = [h11.Response(status_code=429, headers=headers), *map(h11.Data, chunks), h11.EndOfMessage()]
        arrivals = pieces(b"".join(map(server.send, events)), places)
        parser.expect()
        assert b"".join(map(parser.feed, arrivals)) == body
        assert (parser.status, parser.headers["retry-after"], parser.complete, parser.keep_alive) == (
            429,
            "7",
            True,
            True,
        )
        (cut_short := ResponseParser()).feed(b"".join(arrivals[:-1]))
        with pytest.raises(BadResponseError):
            cut_short.feed_end()


line = st.text("data: é\u2028\x85\x0b", max_size=8).map(lambda text: f"<{text}>")
event = st.tuples(
    st.sampled_from(["", "event: x\n", ": comment\n", "id: 1\nevent: data:\n"]), st.lists(line, max_size=2)
)


@quickly
@given(
    st.lists(event, max_size=5),
    st.sampled_from(["\n", "\n", "\r\n", "\r"]),
    st.sampled_from(["", " "]),
    cuts | st.none(),
)
@example([("", ["<a>"]), ("", ["<b>", "<c>"])], "\n", "", [19])
def test_events_are_split_the_same_however_they_arrive(events, line_end, space, places):
    """Without places to cut at, each event arrives by itself."""
    texts = [fields + "".join(f"data:{space}{data}\n" for data in lines) + "\n" for fields, lines in events]
    arrivals = [text.replace("\n", line_end).encode() for text in texts]
    arrivals = arrivals if places is None else pieces(b"".join(arrivals), places)
    splitter = EventSplitter()
    found = [data for arrival in [*arrivals, b"\n\n"] for data in splitter.feed(arrival)]
    assert found == ["\n".join(lines).encode() for _, lines in events if lines]
