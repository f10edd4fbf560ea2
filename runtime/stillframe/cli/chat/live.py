"""The bottom of the terminal during a turn: the block of the reply that is arriving, and what the user is typing."""

import asyncio

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from ..output import one_line
from .markdown import render, split_finished

_REDRAW_SECONDS = 0.05


class LiveArea:
    """A finished block is printed once and scrolls away. Only the last one is drawn again as it grows."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live: Live | None = None
        self._redraw: asyncio.TimerHandle | None = None
        self._text = self._typed = ""
        self._follows_block = False

    def add(self, text: str) -> None:
        self._text += text
        self._draw_soon()

    def show_typed(self, typed: str) -> None:
        self._typed = typed
        self._draw_soon()

    def finish(self) -> None:
        """Print the rest of the reply so far, and make way for other output."""
        self._print(self._text)
        self._text, self._follows_block = "", False

    def erase(self) -> None:
        """Make way for other output. The area comes back below it."""
        if self._live:
            self._live.update(Group())
            self._live.stop()
            self._live = None
            self._draw_soon()

    def _draw_soon(self) -> None:
        self._redraw = self._redraw or asyncio.get_running_loop().call_later(_REDRAW_SECONDS, self._draw)

    def _draw(self) -> None:
        finished, self._text = split_finished(self._text)
        if finished:
            self._print(finished)
        lines = self._lines(self._text)
        if self._typed:
            lines.append(Text(f"> {one_line(self._typed)[-self._console.width // 2 + 2 :]}", "bold"))
        if not lines:
            self.erase()
        elif self._live:
            self._live.update(self._last_rows(lines), refresh=True)
        else:
            self._live = Live(
                self._last_rows(lines),
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start(refresh=True)
        self._redraw = None

    def _last_rows(self, lines: list[Text]) -> Group:
        """Keep what fits on the screen, since a row that has scrolled off it cannot be erased."""
        return Group(*lines[-max(self._console.height - 2, 1) :])

    def _lines(self, text: str) -> list[Text]:
        lines = render(text, self._console) if text else []
        return [Text(), *lines] if lines and self._follows_block else lines

    def _print(self, text: str) -> None:
        self.erase()
        if lines := self._lines(text):
            self._console.print(Group(*lines))
            self._follows_block = True
