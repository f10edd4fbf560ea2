"""The events of `Session.stream()`. More kinds may be added, so ignore those that you do not know."""

from stillframe_actors.values.events import (
    Event,
    MemorySaved,
    Notice,
    ReasoningDelta,
    Rebuilt,
    RequestFinished,
    TextDelta,
    ToolFinished,
    ToolStarted,
    TurnFinished,
)

__all__ = [
    "Event",
    "MemorySaved",
    "Notice",
    "ReasoningDelta",
    "Rebuilt",
    "RequestFinished",
    "TextDelta",
    "ToolFinished",
    "ToolStarted",
    "TurnFinished",
]
