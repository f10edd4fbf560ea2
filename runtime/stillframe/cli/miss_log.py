"""A line on standard error for each cache miss, while a server runs."""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..audit import text
from ..audit.auditor import Audited
from .output import literal

WAITING_LINES = 1000


@contextmanager
def miss_log() -> Iterator[Callable[[Audited | None], None]]:
    """Gives a function that logs a request if it is a miss worth telling of.

    A thread does the writing, and lines are dropped once too many wait, so a pipe that nobody reads stops no request.
    """
    waiting: queue.Queue[bytes] = queue.Queue(WAITING_LINES)

    def write() -> None:
        with suppress(OSError):
            while line := waiting.get():
                os.write(2, line)

    def log(request: Audited | None) -> None:
        if request and text.is_notable(request):
            with suppress(queue.Full):
                waiting.put_nowait(f"{literal(text.miss_line(request, 'request'))}\n".encode())

    (writer := threading.Thread(target=write, daemon=True)).start()
    try:
        yield log
    finally:
        with suppress(queue.Full):
            waiting.put_nowait(b"")
        writer.join(1)
