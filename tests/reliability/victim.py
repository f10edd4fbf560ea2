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
from functools import partial

import anyio

from stillframe import Runtime, hooks
from stillframe_actors.ports.transport import WireResponse
from tests.support.provider import Request

SESSIONS = [(profile, f"s{number}") for profile in ("alice", "bob") for number in range(4)]
CONFIG = {"memory": {"user_char_limit": 1_000_000, "nudge_interval": 0}, "compression": {"protect_last_n": 4}}


def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


class Model:
    """Refuses invalid history, and calls `act` for a message that ends in `+`, and `pay` for one in `$`."""

    api_mode = "chat_completions"

    @asynccontextmanager
    async def post(self, wire):
        request = Request(wire.body, {})
        request.check_valid()
        last, delta = request.messages[-1], {"content": "ok"}
        if last["role"] == "user" and (name := {"+": "act", "$": "pay"}.get(last["content"][-1])):
            function = {"name": name, "arguments": json.dumps({"token": last["content"]})}
            delta = {"tool_calls": [{"index": 0, "function": function}]}

        async def body():
            yield b"data: %b\n\n" % json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]}).encode()

        yield WireResponse(200, {}, body())


def act(token: str) -> str:
    say("ran", "tool", token)
    return "acted"


def pay(token: str) -> str:
    return act(token)


@hooks.approve_tool
async def defer_payments(request):
    return hooks.Defer() if request.name == "pay" else None


def runtime_on(home):
    return Runtime(home, config=CONFIG, model=Model(), tools=[act, pay], hooks=[defer_payments])


def token_of(call):
    return json.loads(call.arguments)["token"]


async def work(runtime, life, profile, session_id):
    session = await runtime.session(session_id, profile=profile)
    for number in itertools.count():
        token = f"{profile}/{session_id}/{life}.{number}{random.choice('+-')}"
        kind, operation = random.choice(
            [
                *[("turn", partial(session.send, token))] * 3,
                ("memory", partial(runtime.memory(profile).add, "user", token)),
                ("rebuild", random.choice([session.compress, session.refresh])),
            ]
        )
        if random.random() < 0.15:
            kind, token = "pause", token[:-1] + "$"
            operation = partial(session.send, token)
        elif random.random() < 0.3 and (pending := await session.pending()):  # perhaps from an earlier life
            call = random.choice(pending)
            kind, token, operation = "resolve", token_of(call), partial(session.resolve, call.call_id, allow=True)
        say("began", kind, token)
        await operation()
        say("done", kind, token)


async def live(home, life):
    async with runtime_on(home) as runtime, anyio.create_task_group() as tasks:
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
