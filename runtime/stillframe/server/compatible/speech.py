"""A streamed turn as one text, since OpenAI's clients expect one message where a turn can have several."""

from stillframe_actors.values.events import Event, TextDelta, ToolStarted, TurnFinished

from .asking import Ask


class Speech:
    def __init__(self, ask: Ask) -> None:
        self._ask, self._spoke = ask, False
        self._gap = ""  # between the texts of two messages

    def add(self, event: Event) -> str:
        """The text that this event adds. Typed output is held until it fits, and a retried turn comes whole."""
        match event:
            case TextDelta(text) if not self._ask.output:
                text, self._spoke, self._gap = self._gap + text, True, ""
                return text
            case ToolStarted() if self._spoke:
                self._gap = "\n\n"
            case TurnFinished(reply) if not self._spoke:
                return self._ask.text(reply)
        return ""
