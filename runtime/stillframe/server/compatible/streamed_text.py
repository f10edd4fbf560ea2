"""A streamed turn as one text, since OpenAI's clients expect one message where a turn can have several."""

from stillframe_actors.values.events import Event, TextDelta, ToolStarted, TurnFinished

from .asking import Ask


class StreamedText:
    def __init__(self, ask: Ask) -> None:
        self._ask, self._streamed, self._shown = ask, False, False
        self._gap = ""  # between the texts of two messages
        self._held = ""  # the end of this message so far, which may be the start of a stop sequence
        self._stopped = False  # this message has met one

    def add(self, event: Event) -> str:
        """Return the text that this event adds. Typed output is held until it fits, and a retried turn comes whole."""
        match event:
            case TextDelta(text) if not self._ask.output:
                self._streamed = True
                return "" if self._stopped else self._show(self._certain(self._held + text))
            case ToolStarted():
                rest, self._held, self._stopped = self._show(self._held), "", False
                self._gap = "\n\n" if self._shown else ""
                return rest
            case TurnFinished(reply):
                return self._show(self._held) if self._streamed else self._ask.text(reply)
        return ""

    def _certain(self, text: str) -> str:
        """Return the part of `text` that no stop sequence can take away, and hold the rest."""
        if (before := self._ask.before_stop(text)) != text:
            self._held, self._stopped = "", True
            return before
        end = max(len(text) + 1 - max(map(len, self._ask.stop), default=1), 0)
        self._held = text[end:]
        return text[:end]

    def _show(self, text: str) -> str:
        if text:
            text, self._shown, self._gap = self._gap + text, True, ""
        return text
