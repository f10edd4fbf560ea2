"""The longest time for which one input at its limit holds the event loop."""

import os
import time

import anyio

from stillframe import File, Image, Message, Runtime

from .. import homes, mock
from ..workload import REPLY, prose, require

TICK_SECONDS = 0.001


async def stalls(subject, folder, *, scale=1.0):
    """`scale` is the share of each limit that the inputs take."""
    text, data = prose(int(2_000_000 * scale)), os.urandom(int(20 * 2**20 * scale) - 5)
    lines, figures = ["a", "b", "c"] * int(40_000 * scale), {}
    with mock.serving() as url:
        sections = {"model": homes.model_config(url) | {"context_length": 10**7}, "context": {"on_drift": "notify"}}
        home = homes.write_home(folder / "home", url, **sections)
        async with Runtime(home, config={"memory": {"user_char_limit": 4_000_000}}) as runtime:

            async def session_with_memory(name, before, after):
                homes.write(file := home / f"profiles/{name}/memories/USER.md", before)
                await (session := await runtime.session(profile=name)).send("Hello")
                homes.write(file, after)
                return session

            repeating = await session_with_memory("repeating", "\n".join(lines), "\n".join(reversed(lines)))
            large = await session_with_memory("large", text, text.replace("check", "count"))
            first, second, third, fourth = [await runtime.session() for _ in range(4)]
            past = [Message("user", "Hello"), Message("assistant", REPLY)] * int(5000 * scale)
            inputs = {
                "message": lambda: first.send(text),
                "message_in_chinese": lambda: second.send("字" * len(text)),
                "image": lambda: third.send("Look", images=[Image(data, "image/png")]),
                "pdf": lambda: fourth.send("Read", files=[File(b"%PDF-" + data, "application/pdf", "a.pdf")]),
                "turn_after_image": lambda: third.send("And?"),
                "fork": third.fork,
                "import": lambda: runtime.session(history=past),
                "drift": repeating.drift,
                "notify_repeating": lambda: repeating.send("And?"),
                "notify_large": lambda: large.send("And?"),
                "refresh": large.refresh,
                "memory_edit": lambda: runtime.memory("large").add("user", "Likes tea"),
            }
            for name, give in inputs.items():
                figures[f"{name}_ms"] = await _longest_stall(give)
    return {**figures, "longest_ms": max(figures.values())}


async def _longest_stall(give):
    async def tick():
        while True:
            began = time.perf_counter()
            await anyio.sleep(TICK_SECONDS)
            delays.append((time.perf_counter() - began - TICK_SECONDS) * 1000)

    delays = []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tick)
        await anyio.sleep(TICK_SECONDS)
        await give()
        await anyio.sleep(3 * TICK_SECONDS)
        tasks.cancel_scope.cancel()
    require(delays, "the loop was not watched")
    return max(delays)
