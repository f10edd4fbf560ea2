"""Reading what the user types while a turn runs, when the line editor is closed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.keys import Keys


class Keyboard:
    """Collects one line at a time. It knows Backspace, Ctrl-U, Ctrl-C and Enter."""

    def __init__(self, echo: Callable[[str], None], interrupt: Callable[[], None]) -> None:
        self._echo, self._interrupt = echo, interrupt
        self._on_line: Callable[[str], None] | None = None
        self._reading = ExitStack()
        self._typed = ""

    @contextmanager
    def listening(self, on_line: Callable[[str], None]) -> Iterator[None]:
        self._on_line = on_line
        self._start()
        try:
            yield
        finally:
            self._on_line = None
            self._reading.close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the keys to a question. A line that was begun stays, and goes on afterwards."""
        self._reading.close()
        try:
            yield
        finally:
            if self._on_line:
                self._start()

    def take_unfinished(self) -> str:
        typed, self._typed = self._typed, ""
        return typed

    def _start(self) -> None:
        self._input = create_input()
        self._reading.enter_context(self._input.raw_mode())
        self._reading.enter_context(self._input.attach(self._read))
        self._reading.callback(self._echo, "")
        self._echo(self._typed)

    def _read(self) -> None:
        lines = []  # several at once were pasted, and are one message
        for press in self._input.read_keys():
            if press.key in (Keys.Enter, Keys.ControlJ):
                lines.append(self.take_unfinished())
            elif press.key == Keys.Backspace:
                self._typed = self._typed[:-1]
            elif press.key == Keys.ControlU:
                self._typed = ""
            elif press.key == Keys.ControlC:
                self._interrupt()
            elif press.key in (Keys.BracketedPaste, Keys.Tab) or not isinstance(press.key, Keys):
                self._typed += press.data
        self._echo(self._typed)
        if self._on_line and (text := "\n".join(lines).strip()):
            self._on_line(text)
