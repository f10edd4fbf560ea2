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

from stillframe import Runtime
from stillframe_actors.ports.transport import WireResponse

CONCURRENT = 50
TURNS_PER_SESSION = 10
PROFILES = 20
MESSAGE = "m" * 200
REPLY = "r" * 100
_STREAM = b'data: {"choices":[{"delta":{"content":"%b"},"finish_reason":"stop"}]}\n\n' % REPLY.encode()


class Model:
    api_mode = "chat_completions"

    @asynccontextmanager
    async def post(self, request):
        async def body():
            yield _STREAM

        yield WireResponse(200, {}, body())


async def converse(runtime, number, totals):
    """Every session is dropped; one in ten is compressed, one in a hundred edits memory, one in fifty is deleted."""
    profile = f"user{number % PROFILES}"
    session = await runtime.session(profile=profile)
    for turn in range(TURNS_PER_SESSION):
        assert (await session.send(MESSAGE)).text == REPLY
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
    config = {"compression": {"protect_last_n": 4}, "limits": {"resident_sessions": min(10_000, sessions // 10)}}
    numbers, totals, samples = itertools.count(), {"turns": 0, "kept_turns": 0}, []

    async def user(share):
        for _ in share:
            await converse(runtime, next(numbers), totals)

    async with Runtime(home, config=config, model=Model()) as runtime:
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
