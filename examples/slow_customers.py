"""A morning of support chats with customers who take their time. It needs no key, and runs in simulated time.

    python examples/slow_customers.py HOME

It fills that home with sessions, for `stillframe usage` and `stillframe loadtest --replay`.
"""

import sys
import time

import anyio

from stillframe import Runtime
from stillframe.simulator import Simulator
from stillframe.testing import ManualClock

HANDBOOK = "Orders can be returned within 30 days, in their box. " * 800
MINUTES_TO_ANSWER = (2, 25, 1, 40, 12, 30)


async def main(home: str) -> None:
    clock = ManualClock(time.time() - 86_400)
    config = {"model": {"provider": "simulator", "default": "claude-sonnet-5-5"}}
    async with Runtime(home, config=config, model=Simulator(clock=clock), clock=clock) as runtime:
        for customer in ("ada", "grace", "alan"):
            session = await runtime.session(profile=customer, instructions=HANDBOOK)
            for minutes in MINUTES_TO_ANSWER:
                clock.advance(minutes * 60)
                await session.send("Can I still return my order?")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    anyio.run(main, sys.argv[1])
