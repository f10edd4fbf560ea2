"""A refund that waits for a person, and is approved after a restart. It needs no key.

Each command is a process of its own, and they share only the folder:

    python examples/refund.py /tmp/shop ask
    python examples/refund.py /tmp/shop approve
"""

import sys

import anyio

from stillframe import Runtime, hooks
from stillframe.testing import ScriptedModel, call


def refund(order: str) -> str:
    """Pay an order's price back to the customer."""
    print(f"Paying back order {order}.")
    return "refunded"


@hooks.approve_tool
async def refunds_need_a_person(request: hooks.ToolRequest) -> hooks.Defer | None:
    return hooks.Defer() if request.name == "refund" else None


async def main(home: str, command: str) -> None:
    # In your own program, name a real model in config.yaml and leave this out.
    model = ScriptedModel(call("refund", order="A1") if command == "ask" else "Your refund is on its way.")
    async with Runtime(home, model=model, tools=[refund], hooks=[refunds_need_a_person]) as runtime:
        session = await runtime.session("ticket-1")
        if command == "ask":
            reply = await session.send("Please refund order A1.")
            print(f"The turn is {reply.stop_reason}.")
        else:
            for waiting in await session.pending():
                reply = await session.resolve(waiting.call_id, allow=True)
                print(f"The agent says: {reply.text}")
        print(f"Waiting: {[f'{each.name} {each.arguments}' for each in await session.pending()]}")


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[2] not in ("ask", "approve"):
        sys.exit("usage: refund.py HOME ask|approve")
    anyio.run(main, *sys.argv[1:])
