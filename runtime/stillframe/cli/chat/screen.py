"""The terminal: the line editor, and a turn's events as they happen."""

import sys
import termios
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import anyio
from prompt_toolkit import PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.output import create_output
from rich.console import Console

from stillframe_actors.values import events

from ... import hooks
from ...figures import count
from ..output import cache_outcome, cached, note, one_line, say, warn
from ..timeline import stale
from .keyboard import Keyboard
from .live import LiveArea

DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

_PREVIEW_CHARS = 100
_OUTPUT_LINES = 4


class Interrupted(Exception):
    """Ctrl-C in the line editor, which reads it as a key. KeyboardInterrupt would tear down the event loop."""


class Screen:
    def __init__(self) -> None:
        self.interactive = sys.stdin.isatty() and sys.stderr.isatty()
        self.floor = anyio.Lock(fast_acquire=True)  # held while a question is open, so that nothing prints over it
        self.running: anyio.CancelScope | None = None  # what Ctrl-C cancels
        console = Console()
        self._area = LiveArea(console) if sys.stdout.isatty() and not console.is_dumb_terminal else None
        self.keyboard = Keyboard(self._area.show_typed, self.interrupt) if self._area and self.interactive else None
        self._mid_line = False
        self._thinking = False
        self._known: set[events.Notice] = set()
        self._saved: list[str] = []

    def editor(self, **options: Any) -> PromptSession[str]:
        """The line editor. Its history is in RAM only, so that deleting a session leaves none of its text."""
        return PromptSession(output=create_output(sys.stderr), interrupt_exception=Interrupted, **options)

    async def ask(self, question: str) -> str:
        """Ask a question. Keys that were pressed before the question appeared do not answer it."""
        editor = self.editor()
        with self.keyboard.paused() if self.keyboard else nullcontext():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            clear_typeahead(editor.input)
            return await editor.prompt_async(question, handle_sigint=False)

    def interrupt(self) -> None:
        if self.running:
            self.running.cancel()

    def show(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(text) if self._area:
                self._area.add(text)
            case events.TextDelta(text) if text:
                say(text, nl=False)
                self._mid_line = not text.endswith("\n")
            case events.ReasoningDelta() if not self._thinking:
                self.remark("Thinking…")
            case events.ToolStarted():
                self.remark(f"· {one_line(f'{event.name} {event.arguments}', _PREVIEW_CHARS)}")
            case events.ToolFinished(is_error=True) if self.interactive and "\n" in event.text:
                self.remark(f"· {one_line(event.name)} failed:")
                self._show_output(event.text)
            case events.ToolFinished(is_error=True):
                self.remark(f"· {one_line(f'{event.name} failed: {event.text}', 2 * _PREVIEW_CHARS)}")
            case events.ToolFinished() if self.interactive and event.name != "memory":
                self._show_output(event.text)
            case events.RequestFinished():  # after a correction, another reply follows at once
                self.end_line()
            case events.Notice():
                self.show_notices([event])
            case events.Rebuilt():
                self._show_rebuild(event)
            case events.TurnFinished(reply):
                self._show_outcome(reply)
        self._thinking = isinstance(event, events.ReasoningDelta)

    def remark(self, text: str) -> None:
        self.end_line()
        note(text)

    def show_typed(self, line: str, outcome: str) -> None:
        """Print a line that was typed during a turn, above the part of the reply that is still arriving."""
        if self._area:
            self._area.erase()
        say(f"> {line}", err=True)
        note(f"  ({outcome})")

    def end_line(self) -> None:
        """Finish the reply so far, so that something else can be printed."""
        if self._area:
            self._area.finish()
        if self._mid_line:
            self._mid_line = False
            say()

    def show_notices(self, notices: Iterable[events.Notice]) -> None:
        """Print notices.

        A broken file is reported at every turn, and shown once. What befell a turn is shown every time.
        """
        for notice in notices:
            if notice not in self._known or notice.source.partition(":")[0] in ("model", "tool"):
                self._known.add(notice)
                self.end_line()
                warn(notice.message)

    def review_hook(self) -> hooks.Hook:
        async def show_saved(review: hooks.ReviewEnd) -> None:
            self._saved += review.saved
            if not self.running:  # else they wait, rather than break into a reply
                async with in_terminal():
                    self.show_saved()

        return hooks.after_review(show_saved)

    def show_saved(self) -> None:
        while self._saved:
            self.remark(f"A review saved to {one_line(self._saved.pop(0))}")

    def _show_output(self, text: str) -> None:
        """Show how a tool's output begins, and its last line, which holds a command's exit code."""
        lines = text.strip("\n").split("\n")
        if len(lines) > _OUTPUT_LINES + 1:
            lines[_OUTPUT_LINES - 1 : -1] = [f"… {len(lines) - _OUTPUT_LINES:,} more lines"]
        self.remark("\n".join(f"  │ {one_line(line, _PREVIEW_CHARS)}" for line in lines))

    def _show_rebuild(self, rebuilt: events.Rebuilt) -> None:
        self.show_notices(rebuilt.notices)
        summarised = f"; {count(rebuilt.summarised_messages, 'message')} summarised" * bool(rebuilt.summarised_messages)
        changed = ", ".join(rebuilt.changed) or "nothing"
        self.remark(f"Rebuilt the snapshot ({rebuilt.trigger}). Changed: {changed}{summarised}.")

    def _show_outcome(self, reply: events.Reply) -> None:
        self.end_line()
        if not reply.receipts:
            return
        facts, last = [f"cached tokens: {cached(reply.usage)}"], reply.receipts[-1]
        if missed := next((receipt for receipt in reply.receipts if receipt.cache == "miss"), None):
            facts.append(cache_outcome(missed))
        facts += ["simulated"] * last.simulated + ["the model refused"] * (reply.stop_reason == "refusal")
        self.remark(f"[{one_line('; '.join(facts))}]")
        if last.stale:
            advice = "; /drift shows how, /refresh rebuilds" if self.interactive else ""
            say(f"[stale: {one_line(stale(last))}{advice}]", err=True, fg="yellow")
