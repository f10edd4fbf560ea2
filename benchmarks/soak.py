"""A long run with sessions coming and going: `python -m benchmarks.soak [--turns N]`.

The model answers in process, so the time goes to the runtime. Each line of output is one sample. The run fails
unless memory, tasks and descriptors level off, and the database grows in proportion to what is kept.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from stillframe import Agent, Runtime, hooks
from stillframe_actors.ports.transport import WireResponse

CONCURRENT = 50
TURNS_PER_SESSION = 10
PROFILES = 20
MESSAGE = "m" * 200
REPLY = "r" * 100
CALLS = {b"Refund it.": ("refund", {}), b"Ask the clerk.": ("clerk", {"task": MESSAGE})}  # by the user's message


class Model:
    api_mode = "chat_completions"

    @asynccontextmanager
    async def post(self, request):
        async def body():
            yield b"data: %b\n\n" % json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]}).encode()

        delta = {"content": REPLY}
        for message, (name, arguments) in CALLS.items():
            if message in request.body[-30:]:
                delta = {"tool_calls": [{"index": 0, "function": {"name": name, "arguments": json.dumps(arguments)}}]}
        yield WireResponse(200, {}, body())


def refund() -> str:
    return "refunded"


@hooks.approve_tool
async def defer_refunds(request):
    return hooks.Defer() if request.name == "refund" else None


async def paused_turn(session):
    [waiting] = (await session.send("Refund it.")).pending
    return await session.resolve(waiting.call_id, allow=True)


async def steered_turn(session):
    async with session.stream(MESSAGE):
        return await session.steer("And be brief.")


async def watched_turn(session):
    await session.send(MESSAGE, turn_id="watched")
    async with session.watch("watched") as events:
        return [event async for event in events][-1].reply


async def edited_turn(session):
    await session.send(MESSAGE)
    await (await session.fork(drop_turns=1)).delete()
    await session.rewind()
    return await session.send(MESSAGE)


async def delegated_turn(session):
    return await session.send("Ask the clerk.")


UNUSUAL = (paused_turn, steered_turn, watched_turn, edited_turn, delegated_turn)


async def converse(runtime, number, totals):
    """Hold one conversation, and drop its session.

    One in three has an unusual turn, one in ten is compressed, one in a hundred edits memory, and one in fifty
    is deleted.
    """
    profile = f"user{number % PROFILES}"
    session = await runtime.session(profile=profile, agent="desk")
    for turn in range(TURNS_PER_SESSION):
        unusual = turn == 3 and number % 3 == 0
        assert (await (UNUSUAL[number % len(UNUSUAL)](session) if unusual else session.send(MESSAGE))).text == REPLY
        if turn == 5 and number % 10 == 0:
            await session.compress()
    totals["turns"] += TURNS_PER_SESSION
    if number % 101 == 0:
        await runtime.memory(profile).add("user", f"fact {number}.")
        await runtime.memory(profile).remove("user", f"fact {number}.")
    if number % 50 == 1:
        await session.delete()
    else:
        totals["kept_turns"] += TURNS_PER_SESSION


def sample(home, totals):
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        **totals,
        "rss_mib": round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, 1),
        "tasks": len(anyio.get_running_tasks()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "database_bytes_per_turn": (home / "stillframe.db").stat().st_size // totals["kept_turns"],
    }


async def soak(turns, home):
    sessions = turns // TURNS_PER_SESSION
    config = {
        "compression": {"protect_last_n": 4},
        "limits": {"resident_sessions": min(10_000, max(sessions // 10, 40))},
    }
    numbers, totals, samples = itertools.count(), {"turns": 0, "kept_turns": 0}, []

    async def user(share):
        for _ in share:
            await converse(runtime, next(numbers), totals)

    config |= {"budget": {"daily_usd": 10**9}, "model": {"price": {"input": 1, "output": 1}}}
    agents = {"desk": Agent(tools=[refund], delegates=["clerk"]), "clerk": Agent()}
    async with Runtime(home, config=config, agents=agents, hooks=[defer_refunds], model=Model()) as runtime:
        for _ in range(10):
            share = iter(range(sessions // 10))
            async with anyio.create_task_group() as tasks:
                for _ in range(min(CONCURRENT, sessions // 40 + 1)):
                    tasks.start_soon(user, share)
            await anyio.sleep(0.2)  # for the last reviews
            samples.append(sample(home, totals))
            print(json.dumps(samples[-1]), flush=True)
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1_000_000)
    parser.add_argument("--backend", choices=["asyncio", "trio"], default="asyncio")
    parser.add_argument("--no-verdict", action="store_true", help="for runs too short to level off")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        samples = anyio.run(soak, arguments.turns, Path(home), backend=arguments.backend)
    middle, last = samples[4], samples[-1]
    measures = ("rss_mib", "tasks", "descriptors", "database_bytes_per_turn")
    if not arguments.no_verdict and (grown := [name for name in measures if last[name] > middle[name] * 1.1]):
        sys.exit(f"grew by more than a tenth in the second half: {', '.join(grown)}")


if __name__ == "__main__":
    main()
