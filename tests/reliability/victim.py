"""A loaded runtime to be killed: `python -m tests.reliability.victim HOME BACKEND`.

It imports once, then forks a victim for each line of input, so that hundreds of kills stay quick. A victim
prints a line before and after each operation; a line after one is an acknowledgement.
"""

import itertools
import json
import os
import random
import sys
from contextlib import asynccontextmanager

import anyio

from stillframe import Runtime
from stillframe_actors.ports.transport import WireResponse
from tests.support.provider import Request

SESSIONS = [(profile, f"s{number}") for profile in ("alice", "bob") for number in range(4)]
CONFIG = {"memory": {"user_char_limit": 1_000_000, "nudge_interval": 0}, "compression": {"protect_last_n": 4}}


def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


class Model:
    """Refuses invalid history, and calls the tool for every message that ends in `+`."""

    api_mode = "chat_completions"

    @asynccontextmanager
    async def post(self, wire):
        request = Request(wire.body, {})
        request.check_valid()
        last, delta = request.messages[-1], {"content": "ok"}
        if last["role"] == "user" and last["content"].endswith("+"):
            function = {"name": "act", "arguments": json.dumps({"token": last["content"]})}
            delta = {"tool_calls": [{"index": 0, "function": function}]}

        async def body():
            yield b"data: %b\n\n" % json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]}).encode()

        yield WireResponse(200, {}, body())


def act(token: str) -> str:
    say("ran", "tool", token)
    return "acted"


async def work(runtime, life, profile, session_id):
    session = await runtime.session(session_id, profile=profile)
    for number in itertools.count():
        token = f"{profile}/{session_id}/{life}.{number}{random.choice('+-')}"
        kind, operation = random.choice(
            [
                *[("turn", lambda token=token: session.send(token))] * 3,
                ("memory", lambda token=token: runtime.memory(profile).add("user", token)),
                ("rebuild", random.choice([session.compress, session.refresh])),
            ]
        )
        say("began", kind, token)
        await operation()
        say("done", kind, token)


async def live(home, life):
    async with Runtime(home, config=CONFIG, model=Model(), tools=[act]) as runtime, anyio.create_task_group() as tasks:
        for profile, session_id in SESSIONS:
            tasks.start_soon(work, runtime, life, profile, session_id)


if __name__ == "__main__":
    anyio.run(anyio.sleep, 0, backend=sys.argv[2])
    for life, _ in enumerate(sys.stdin):
        if (child := os.fork()) == 0:
            say("born", "pid", os.getpid())
            try:
                anyio.run(live, sys.argv[1], life, backend=sys.argv[2])
            except BaseException:
                sys.excepthook(*sys.exc_info())
            os._exit(1)
        say("died", "status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
