"""Spreading a burst of work over passes of the event loop."""

from anyio.lowlevel import checkpoint

from .fair_limit import FairLimit


class Pacer:
    """Lets a few tasks go on in each pass. Groups take turns, and within one, tasks go in the order in which they came.

    Thousands of tasks that move in step would make each pass last seconds, and everything else would wait for them.
    """

    def __init__(self, per_pass: int) -> None:
        self._places = FairLimit(per_pass)

    async def wait(self, group: str = "") -> None:
        await self._places.enter(group)
        try:
            await checkpoint()
        finally:
            self._places.leave()
