"""A shop whose refunds need an approval, and small helpers for turns that run in the background."""

import itertools
from contextlib import asynccontextmanager

import anyio

from stillframe import ExternalTool, ToolContext, hooks
from tests.support.provider import Say

ASK_USER = ExternalTool("ask_user", "Ask the user", {"type": "object", "properties": {"question": {"type": "string"}}})


class Shop:
    """`Runtime(**shop.options)` has the tools. `gate`, if set, holds each `lookup` until it is opened."""

    def __init__(self):
        self.refunds, self.lookups, self.gate = [], [], None

        def refund(ctx: ToolContext[object], order: str) -> str:
            self.refunds.append((order, ctx.deps))
            return f"refunded {order}"

        async def lookup(order: str) -> str:
            self.lookups.append(order)
            if self.gate:
                await self.gate.wait()
            return f"found {order}"

        @hooks.approve_tool
        async def defer_refunds(request):
            return hooks.Defer() if request.name == "refund" else None

        self.options = {"tools": [refund, lookup, ASK_USER], "hooks": [defer_refunds]}


def calling(*wanted):
    """A reply with calls, each given as (ID, tool, order)."""
    return Say("", [(call_id, name, f'{{"order": "{order}"}}') for call_id, name, order in wanted])


@asynccontextmanager
async def meanwhile(function, *args, **kwargs):
    """Run a call beside the block. Its result is in the yielded list once the block has ended."""
    results = []

    async def run():
        results.append(await function(*args, **kwargs))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        await anyio.lowlevel.checkpoint()
        yield results


async def said(session):
    return [message.text for message in await session.history() if message.role == "user"]


def contents(request):
    return [message["content"] for message in request.messages]


def each_extends_the_last(requests):
    return len(requests) > 1 and all(b.extends(a) for a, b in itertools.pairwise(requests))
