"""Spreading a burst of work over passes of the event loop."""

import anyio
from anyio.lowlevel import checkpoint


class Pacer:
    """Lets a few tasks go on in each pass, in the order in which they came.

    Thousands of tasks that move in step would make each pass last seconds, and everything else would wait for them.
    """

    def __init__(self, per_pass: int) -> None:
        self._places = anyio.Semaphore(per_pass, fast_acquire=True)

    async def wait(self) -> None:
        async with self._places:
            await checkpoint()
