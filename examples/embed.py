"""A memory write is on disk at once, and in the prompt after a rebuild. Run it as it is: no key is needed."""

import tempfile
from dataclasses import dataclass

import anyio

from stillframe import Runtime, ToolContext


@dataclass
class Shop:
    orders: dict[str, str]


async def lookup(ctx: ToolContext[Shop], order_id: str) -> str:
    """Find the status of an order."""
    return ctx.deps.orders.get(order_id, "no such order")


async def main(home: str) -> None:
    shop = Shop({"A1": "shipped"})
    async with Runtime(home, config={"model": {"provider": "simulator"}}, tools=[lookup]) as runtime:
        session = await runtime.session("support-42", profile="alice", instructions="You work in a shop.")

        async def ask(text: str) -> None:
            reply = await session.send(text, deps=shop)
            usage, cause = reply.usage, reply.receipts[-1].miss_cause
            cached = f"{usage.cache_read_tokens} of {usage.input_tokens} tokens cached (simulated)"
            print(f"{cached}, miss: {cause}, stale: {reply.stale}")

        await ask("Hello")
        await runtime.memory("alice").add("user", "Prefers tea")
        await ask("What do I drink?")
        await session.refresh()
        await ask("And now?")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, folder)
