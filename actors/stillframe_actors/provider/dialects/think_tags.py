"""Reasoning that a server leaves in the text, between tags, because it has no parser for the model."""

import re
from collections.abc import Callable
from typing import Literal

# Some chat templates write the opening tag themselves, so the reply holds only the closing one.
_CLOSED_ONLY = re.compile(r"\n</think>\n\n")


class ThinkTags:
    """Sorts streamed text into reasoning and answer. Only a tag that opens the reply counts, however it is split."""

    __slots__ = ("_closing", "_held", "_on_reasoning", "_on_text", "_opening", "_state", "reasoning")

    def __init__(self, tag: str, on_text: Callable[[str], None], on_reasoning: Callable[[str], None]) -> None:
        self._opening, self._closing = f"<{tag}>", f"</{tag}>"
        self._on_text, self._on_reasoning = on_text, on_reasoning
        self._state: Literal["before", "inside", "after", "text"] = "before"
        self._held = ""  # what may yet turn out to be a part of a tag
        self.reasoning: list[str] = []

    def feed(self, piece: str) -> None:
        if self._state == "text":
            self._on_text(piece)
            return
        rest, self._held = self._held + piece, ""
        if self._state == "before":
            start = rest.lstrip()
            if start.startswith(self._opening):
                self._state, rest = "inside", start.removeprefix(self._opening)
            elif self._opening.startswith(start) and len(rest) < 64:
                self._held = rest
            else:
                self._state = "text"
                self._on_text(rest)
        if self._state == "inside":
            thought, closed, rest = rest.partition(self._closing)
            if closed:
                self._state = "after"
            elif (start_at := thought.rfind("<")) >= 0 and self._closing.startswith(thought[start_at:]):
                thought, self._held = thought[:start_at], thought[start_at:]
            self._reason(thought)
        if self._state == "after" and (rest := rest.lstrip()):
            self._state = "text"
            self._on_text(rest)

    def flush(self) -> None:
        """Give out what was held back, at the end of the reply."""
        held, self._held = self._held, ""
        if held:
            (self._reason if self._state == "inside" else self._on_text)(held)

    def _reason(self, thought: str) -> None:
        if thought:
            self.reasoning.append(thought)
            self._on_reasoning(thought)

    def answer(self, text: str) -> str:
        """The whole text, without reasoning that only its closing tag gives away."""
        found = None if self.reasoning else _CLOSED_ONLY.search(text)
        if not found or self._opening in (thought := text[: found.start()]) or "```" in thought:
            return text
        self.reasoning.append(thought)
        return text[found.end() :]

    @property
    def as_written(self) -> str:
        return f"{self._opening}{''.join(self.reasoning)}{self._closing}\n\n"
