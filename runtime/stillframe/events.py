"""The events of `Session.stream()` and `watch()`. More kinds may be added, so ignore those that you do not know."""

from stillframe_actors.values.events import (
    Event,
    MemorySaved,
    Notice,
    ReasoningDelta,
    Rebuilt,
    RequestFinished,
    Reset,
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
    "Reset",
    "TextDelta",
    "ToolFinished",
    "ToolStarted",
    "TurnFinished",
]
