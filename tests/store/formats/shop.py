"""The app that writes the samples of format 2's features, and reads them again."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

from stillframe import Agent, ExternalTool, File, Runtime, hooks
from stillframe.testing import ManualClock, ScriptedModel

BILL = File(b"Rent,900", "text/csv", "bill.csv")


@dataclass
class Outcome:
    refunded: bool


@asynccontextmanager
async def shop(home, url, *steps):
    """A runtime whose refunds wait for an approval. It has its `model`, and the `refunds` that were made."""
    refunds = []

    def refund(order: str) -> str:
        refunds.append(order)
        return "refunded"

    @hooks.approve_tool
    async def defer(request):
        return hooks.Defer() if request.name == "refund" else None

    config = {
        "memory": {"nudge_interval": 0, **({"provider": "postgres"} if url else {})},
        "sessions": {"store": url} if url else {},
    }
    options = {
        "tools": [refund, ExternalTool("ask", "Ask the user", {"type": "object"})],
        "agents": {"lead": Agent(delegates=["clerk"]), "clerk": Agent(tools=[refund])},
        "model": (model := ScriptedModel(*steps)),
    }
    async with Runtime(home, config=config, hooks=[defer], clock=ManualClock(), **options) as runtime:
        runtime.model, runtime.refunds = model, refunds
        yield runtime
