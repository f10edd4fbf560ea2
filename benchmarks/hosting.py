"""The HTTP front on workload W: `python -m benchmarks.hosting [--backend trio] [--tiny]`.

It measures the CPU cost of a streamed turn, embedded and through each route, and then holds many streaming turns
open at once. Each host is a process of its own. It prints JSON, and exits with 1 if a target is missed.
"""

import argparse
import asyncio
import cProfile
import json
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import anyio

from stillframe import Runtime
from stillframe.server import create_app, process

from . import homes, mock
from .measure import SCRATCH
from .subjects import stillframe as embedded
from .workload import SESSIONS, TOOLS, TURNS, Conversation, InvalidRun, require, together

KEY = "bench-key"
MOST_CPU_RATIO = 2
FRONTS = ("embedded", "native", "openai", "stateless")
TARGETED = ("native", "openai")  # a stateless turn also makes and drops a session, and is sent its whole history
FULL = {"sessions": SESSIONS, "turns": TURNS, "rounds": 5}
TINY = {"sessions": 2, "turns": 2, "rounds": 1, "streams": 20, "stream_delay": 0.02}


# The measured process. It answers each line on its input with what it has used so far.


async def obey(work):
    print("ready", flush=True)
    while line := await anyio.to_thread.run_sync(sys.stdin.readline):
        await work(json.loads(line))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps({"cpu_ms": time.process_time() * 1000, "peak_mib": peak}), flush=True)


async def host(home, backend):
    """Takes embedded turns when told to, and otherwise is `stillframe serve` with W's tools."""
    runtime, listener = Runtime(home, tools=TOOLS), process.listen("127.0.0.1", 0)
    conversations, started = {}, anyio.Event()

    async def take(order):
        for name in order["names"]:
            if name not in conversations:
                conversations[name] = Conversation(name, partial(embedded.talk, await runtime.session(name)))
        await together(Conversation.take, [conversations[name] for name in order["names"]], order["turns"])

    print(listener.getsockname()[1], flush=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(process.serve, runtime, create_app(runtime, api_key=KEY), listener, backend, 5, started.set)
        await started.wait()
        await obey(take)
        signal.raise_signal(signal.SIGTERM)


class Host:
    def __init__(self, child):
        self._child, self.port = child, int(child.stdout.readline())
        require(child.stdout.readline() == "ready\n", "the host did not start")

    def usage(self, names=(), turns=0):
        """After taking that many embedded turns in each of these sessions."""
        print(json.dumps({"names": names, "turns": turns}), file=self._child.stdin, flush=True)
        return json.loads(self._child.stdout.readline())


@contextmanager
def hosting(options, delay, **model):
    with mock.serving(delay) as url, tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        home = homes.write_home(Path(folder), url, model=homes.model_config(url) | model)
        command = [sys.executable, "-m", "benchmarks.hosting", "--backend", options.backend, "--host", home]
        command += ["--profile", options.profile] if options.profile else []
        with subprocess.Popen(
            command, cwd=mock.ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as child:
            yield Host(child)


# The clients. They are bare sockets, because they share the machine with what is measured.


class Client:
    def __init__(self, reader, writer, front, name, on_text):
        self._reader, self._writer, self._front, self._name, self._on_text = reader, writer, front, name, on_text
        self._history = []

    async def talk(self, text):
        path, headers, said = "/v1/chat/completions", "", {"role": "user", "content": text}
        body = {"model": "stillframe", "messages": [*self._history, said], "stream": True}
        if self._front == "native":
            path, body = f"/v1/sessions/{self._name}/turns", {"text": text, "stream": True}
        elif self._front == "openai":
            headers = f"X-Session-Id: {self._name}\r\n"
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {len(data)}\r\n"
        self._writer.write(f"{head}{headers}\r\n".encode() + data)
        reply = await self._read()
        if self._front == "stateless":
            self._history += [said, {"role": "assistant", "content": reply}]
        return reply

    async def _read(self):
        status = (await self._reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        require(status == "200", f"status {status}")
        texts, finished = [], False
        while size := int(await self._reader.readline(), 16):
            for line in (await self._reader.readexactly(size + 2)).splitlines():
                finished = finished or line == b"data: [DONE]" or line.startswith(b'data: {"type":"turn_finished"')
                if line.startswith(b"data: {") and (text := _text(json.loads(line[6:]))):
                    texts.append(text)
                    self._on_text(self._name)
        await self._reader.readline()
        require(finished, "a stream ended early")
        return "".join(texts)


def _text(event):
    return event["choices"][0]["delta"].get("content") if "choices" in event else event.get("text")


@asynccontextmanager
async def connected(port, front, name, on_text=lambda name: None):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield Conversation(name, Client(reader, writer, front, name, on_text).talk)
    finally:
        writer.close()


async def turn_cpu_ms(server, front, names, turns):
    """The first turn of each session, which makes it and its connections, is not counted."""
    if front == "embedded":
        before, after = server.usage(names, 1), server.usage(names, turns)
    else:
        async with AsyncExitStack() as stack:
            talks = [await stack.enter_async_context(connected(server.port, front, name)) for name in names]
            await together(Conversation.take, talks)
            before = server.usage()
            await together(Conversation.take, talks, turns)
            after = server.usage()
    return (after["cpu_ms"] - before["cpu_ms"]) / (len(names) * turns)


async def cost(options, sessions, turns, rounds, **_):
    """The fronts take turns in one process, and each is set against the embedded figure of its own round."""
    samples = {front: [] for front in FRONTS}
    with hosting(options, options.delay) as server:
        for number in range(rounds):
            for front, figures in samples.items():
                names = [f"{front}-{number}-{session}" for session in range(sessions)]
                figures.append(await turn_cpu_ms(server, front, names, turns))
    return {
        front: {
            "cpu_ms": round(statistics.median(figures), 2),
            "ratio": round(statistics.median(a / b for a, b in zip(figures, samples["embedded"], strict=True)), 2),
        }
        for front, figures in samples.items()
    }


async def crowd(options, streams, stream_delay, **_):
    """A turn counts as streaming from its first text to its end, as its client sees them."""
    streaming, peak, errors = set(), 0, Counter()

    def on_text(name):
        nonlocal peak
        streaming.add(name)
        peak = max(peak, len(streaming))

    async def take(number):
        name = f"s{number}"
        try:
            async with connected(server.port, TARGETED[number % 2], name, on_text) as conversation:
                await conversation.take()
        except (InvalidRun, OSError, EOFError, ValueError) as error:
            errors[repr(error).replace(f"session {name}, ", "")[:200]] += 1
        streaming.discard(name)

    with hosting(options, stream_delay, max_concurrency=streams) as server:
        began = time.monotonic()
        await together(take, range(streams))
        seconds, used = round(time.monotonic() - began, 1), server.usage()
    figures = {"turns": streams, "streaming_at_once": peak, "errors": errors}
    return figures | {"seconds": seconds, "peak_mib": round(used["peak_mib"])}


def missed_targets(figures):
    if costs := figures.get("cost"):
        yield from (f"the CPU cost of {front}" for front in TARGETED if costs[front]["ratio"] > MOST_CPU_RATIO)
    if (held := figures.get("crowd")) and (held["errors"] or held["streaming_at_once"] < held["turns"]):
        yield "all turns streaming at once with no error"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hosting", description=__doc__)
    parser.add_argument("--backend", choices=["asyncio", "trio"], default="asyncio")
    parser.add_argument("--only", choices=["cost", "crowd"])
    parser.add_argument("--delay", type=float, default=0, help="seconds between the provider's chunks, for the cost")
    parser.add_argument("--streams", type=int, default=5000, help="how many turns to hold open at once")
    parser.add_argument("--stream-delay", type=float, default=3, help="seconds between their 20 chunks")
    parser.add_argument("--tiny", action="store_true", help="only show that it runs; no target is checked")
    parser.add_argument("--profile", metavar="FILE", help="with --only: save the host's profile, for pstats")
    parser.add_argument("--host", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.host:
        run = partial(process.run, partial(host, options.host, options.backend), options.backend)
        if options.profile:
            (profiler := cProfile.Profile()).runcall(run)
            profiler.dump_stats(options.profile)
        else:
            run()
        return
    mock.allow_many_sockets()
    parts = [part for part in (cost, crowd) if options.only in (None, part.__name__)]
    sizes = TINY if options.tiny else FULL | {"streams": options.streams, "stream_delay": options.stream_delay}
    figures = {part.__name__: asyncio.run(part(options, **sizes)) for part in parts}
    print(json.dumps(figures, indent=2))
    if not options.tiny and (missed := list(missed_targets(figures))):
        sys.exit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
