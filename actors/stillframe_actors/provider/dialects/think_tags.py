"""Reasoning that a server leaves in the text, between tags, because it has no parser for the model."""

import re
from typing import Literal

from .base import Decoder

# Some chat templates write the opening tag themselves, so the reply holds only the closing one.
_CLOSED_ONLY = re.compile(r"\n</think>\n\n")


class ThinkTags:
    """Sorts streamed text into reasoning and answer. Only a tag that opens the reply counts, however it is split."""

    __slots__ = ("_closing", "_held", "_opening", "_state", "passed", "reasoning")

    def __init__(self, tag: str) -> None:
        self._opening, self._closing = f"<{tag}>", f"</{tag}>"
        self._state: Literal["before", "inside", "after"] = "before"
        self.passed = False  # all that follows is the answer
        self._held = ""  # what may yet turn out to be a part of a tag
        self.reasoning: list[str] = []

    def feed(self, piece: str, decoder: Decoder) -> None:
        if self.passed:
            decoder.on_text(piece)
            return
        rest, self._held = self._held + piece, ""
        if self._state == "before":
            start = rest.lstrip()
            if start.startswith(self._opening):
                self._state, rest = "inside", start.removeprefix(self._opening)
            elif self._opening.startswith(start) and len(rest) < 64:
                self._held = rest
            else:
                self.passed = True
                decoder.on_text(rest)
        if self._state == "inside":
            thought, closed, rest = rest.partition(self._closing)
            if closed:
                self._state = "after"
            elif (start_at := thought.rfind("<")) >= 0 and self._closing.startswith(thought[start_at:]):
                thought, self._held = thought[:start_at], thought[start_at:]
            self._reason(thought, decoder)
        if self._state == "after" and (rest := rest.lstrip()):
            self.passed = True
            decoder.on_text(rest)

    def flush(self, decoder: Decoder) -> None:
        """Give out what was held back, at the end of the reply."""
        held, self._held = self._held, ""
        if self._state == "inside":
            self._reason(held, decoder)
        elif held:
            decoder.on_text(held)

    def _reason(self, thought: str, decoder: Decoder) -> None:
        if thought:
            self.reasoning.append(thought)
            decoder.on_reasoning(thought)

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
