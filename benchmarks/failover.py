"""Two replicas under load, through faults: is anything lost, doubled or forked, and how long is the wait?

    python -m benchmarks.failover --front haproxy
    python -m benchmarks.failover --front ray

Each client sends turns, every second one streamed, and memory writes. It repeats a request until it is acknowledged.
Recovery is the longest that any one request took, from its first attempt, while the fault was being overcome. The
provider is a mock. Ray runs in a network namespace that has only loopback.
"""

import argparse
import itertools
import json
import os
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
import httpx

from tests.support import postgres, replicas
from tests.support.provider import MockProvider, until

FAULTS = ("none", "move", "database", "stall", "kill", "pause")
PATIENCE = 240
REPLY_SECONDS = 0.05
STALL_SECONDS = 2


def acknowledged(response):
    """None if the request must be repeated: a 5xx, or a stream that did not end with the reply."""
    if response.is_server_error:
        return None
    if not response.raise_for_status().headers["content-type"].startswith("text/event-stream"):
        return response.json()
    events = [line.removeprefix(b"data: ") for line in response.content.splitlines() if line.startswith(b"data: ")]
    return json.loads(events[-1]).get("reply") if events else None


class Client:
    """One person, with one session and one profile. It remembers what was acknowledged."""

    def __init__(self, name, http, route):
        """`route` is the X-Session-Id header, if any. Only the front reads it: the path names the session."""
        self.name, self.http, self.route = name, http, route
        self.turns, self.facts, self.waits, self.retries = [], [], [], 0

    async def call(self, method, path, body=None):
        began = time.monotonic()
        with anyio.fail_after(PATIENCE):
            while True:
                with suppress(httpx.TransportError):
                    options = {"params": {"profile": self.name}, "headers": self.route and {"x-session-id": self.route}}
                    if answer := acknowledged(await self.http.request(method, path, json=body, **options)):
                        self.waits.append(time.monotonic() - began)
                        return answer
                self.retries += 1
                await anyio.sleep(0.05)

    async def turn(self):
        text = f"{self.name} {len(self.turns)}"
        body = {"text": text, "turn_id": text, "stream": len(self.turns) % 2 == 1}
        reply = await self.call("POST", f"/v1/sessions/{self.name}/turns", body)
        self.turns.append((text, reply["text"]))

    async def work(self, stop, think):
        while not stop.is_set():
            await self.turn()
            if len(self.turns) % 3 == 0:
                await self.call("POST", "/v1/memory/memory", {"action": "add", "content": f"Fact {len(self.turns)}"})
                self.facts.append(f"Fact {len(self.turns)}")
            await anyio.sleep(think)

    async def problems(self, requests):
        history = (await self.call("GET", f"/v1/sessions/{self.name}/history"))["messages"]
        if [message["text"] for message in history] != list(itertools.chain(*self.turns)):
            yield "the stored history is not the acknowledged turns"
        if (await self.call("GET", "/v1/memory/memory"))["entries"] != self.facts:
            yield "the stored memory is not the acknowledged writes"
        by_turn = [requests[text] for text, _ in self.turns]
        if any(request.body != attempts[0].body for attempts in by_turn for request in attempts):
            yield "one turn was sent to the model with two histories"
        if not all(later[0].extends(earlier[0]) for earlier, later in itertools.pairwise(by_turn)):
            yield "a request did not extend the one before it"


class Trial:
    def __init__(self, front, server, url, http, sessions):
        self.front, self.server, self.url = front, server, url
        names = [f"user{number}" for number in range(sessions)]
        self.clients = [Client(name, http, None if front.reads_paths else name) for name in names]
        self.traveller = Client("traveller", http, "traveller")

    async def moves(self, pattern):
        """Each time that a session changes owner, its epoch rises by one."""
        query = (
            "SELECT coalesce(sum(owner_epoch - 1), 0) FROM stillframe.sessions "
            "JOIN stillframe.names ON session = row_id "
            "WHERE convert_from(body, 'UTF8')::json ->> 'id' LIKE %s"
        )
        return int((await anyio.to_thread.run_sync(postgres.sql, self.url, query, pattern))[0][0])

    async def progress(self, turns=2):
        goals = [(client, len(client.turns) + turns) for client in self.clients]
        await until(lambda: all(len(client.turns) >= goal for client, goal in goals), PATIENCE)

    async def none(self):
        await self.progress(4)

    async def move(self):
        """A, B, A: try routing keys until one leads to the other replica, then go back to the first."""
        client = self.traveller
        with anyio.fail_after(PATIENCE):
            for route in itertools.count():
                client.route = client.name
                await client.turn()
                before, client.route = await self.moves(client.name), f"route{route}"
                await client.turn()
                client.route = client.name
                await client.turn()
                if await self.moves(client.name) == before + 2:
                    return

    async def kill(self):
        os.kill(self.front.replica(), signal.SIGKILL)
        await self.progress()
        self.front.replace_killed()

    async def stall(self):
        """Too short for the front to notice, so the replica goes on with the requests that it had."""
        os.kill(pid := self.front.replica(), signal.SIGSTOP)
        await anyio.sleep(STALL_SECONDS)
        os.kill(pid, signal.SIGCONT)
        await self.progress()

    async def pause(self):
        """It wakes with old sessions in RAM and old requests in hand, after the other has taken over."""
        os.kill(pid := self.front.replica(), signal.SIGSTOP)
        await self.progress()
        with suppress(ProcessLookupError):  # Ray kills a replica that does not answer
            os.kill(pid, signal.SIGCONT)
        await self.progress()

    async def database(self):
        await anyio.to_thread.run_sync(self.server.stop)
        await anyio.to_thread.run_sync(self.server.start)
        await self.progress()

    async def measure(self, fault):
        await self.move()  # which takes two replicas in service
        await self.progress()
        watched, pattern = ([self.traveller], "traveller") if fault == "move" else (self.clients, "user%")
        before = await self.moves(pattern)
        for client in watched:
            client.waits, client.retries = [], 0
        await getattr(self, fault)()
        waits = [wait for client in watched for wait in client.waits]
        return {
            "recovery_seconds": round(max(waits), 3),
            "median_seconds": round(statistics.median(waits), 3),
            "retries": sum(client.retries for client in watched),
            "moves": await self.moves(pattern) - before,
        }


async def run(front, server, url, provider, options):
    headers, stop = {"authorization": f"Bearer {replicas.KEY}"}, anyio.Event()
    async with httpx.AsyncClient(base_url=front.url, headers=headers, timeout=30, trust_env=False) as http:
        trial = Trial(front, server, url, http, options.sessions)
        await trial.move()
        async with anyio.create_task_group() as tasks:
            for client in trial.clients:
                tasks.start_soon(client.work, stop, options.think)
            faults = {fault: await trial.measure(fault) for fault in options.faults}
            stop.set()
        requests, everyone = {}, [*trial.clients, trial.traveller]
        for request in provider.requests:
            requests.setdefault(request.messages[-1]["content"], []).append(request)
        return {
            "faults": faults,
            "turns": sum(len(client.turns) for client in everyone),
            "memory_writes": sum(len(client.facts) for client in everyone),
            "problems": [f"{c.name}: {problem}" for c in everyone async for problem in c.problems(requests)],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--front", choices=["haproxy", "ray"], default="haproxy")
    parser.add_argument("--sessions", type=int, default=32)
    parser.add_argument("--think", type=float, default=0.25, help="seconds between a client's turns")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    options = parser.parse_args()
    if options.front == "ray" and not replicas.is_isolated():
        os.execvp("unshare", [*replicas.ISOLATED, sys.executable, "-m", "benchmarks.failover", *sys.argv[1:]])
    with ExitStack() as stack:
        server, provider = stack.enter_context(postgres.serving(fsync=True)), MockProvider()
        stack.callback(provider.close)
        serial = itertools.count()  # no two replies are alike, so a turn that was answered twice would show
        provider.defaults["turn"] = lambda _: time.sleep(REPLY_SECONDS) or f"reply {next(serial)}" + " word" * 18
        memory = {"provider": "postgres", "nudge_interval": 0, "memory_char_limit": 100_000}
        config = provider.config(sessions={"store": (url := server.new_database())}, memory=memory)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)))
        front = {"haproxy": replicas.HAProxy, "ray": replicas.Ray}[options.front](folder, config)
        stack.callback(front.close)
        front.start()
        report = anyio.run(run, front, server, url, provider, options)
    print(json.dumps(report, indent=2))
    return bool(report["problems"])


if __name__ == "__main__":
    sys.exit(main())
