"""What a chat is given when nobody types: the text of --query, or standard input."""

import asyncio
import io
import sys
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future

from stillframe_actors.values.errors import UsageError


async def unattended_lines(query: str | None, limit: int) -> AsyncIterator[str]:
    """Read the messages of a chat without a terminal.

    One character past the limit is read, which is enough for the message to be refused.
    """
    if query is not None and query != "-":
        yield query
        return
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    if query:
        yield await _read(sys.stdin.read, limit + 1)
        return
    while line := await _read(sys.stdin.readline, limit + 1):
        if line.strip():
            yield line.removesuffix("\n")


async def _read(read: Callable[[int], str], size: int) -> str:
    """Read from standard input.

    In a daemon thread: one from a pool would keep an interrupted process alive until more input came.
    """
    outcome: Future[str] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(read(size))
        except UnicodeDecodeError:
            outcome.set_exception(UsageError("standard input is not UTF-8"))
        except OSError as error:
            outcome.set_exception(UsageError(f"standard input cannot be read: {error.strerror}"))

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(outcome)
