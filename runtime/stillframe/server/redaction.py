"""What a profile's key is not shown.

Notices and provider errors can hold paths and keys. What hooks, skills and project rules inject is the host's own text.
"""

from typing import TypeVar

from msgspec.structs import replace

from stillframe_actors.values.events import Notice, Rebuilt, Reply, RequestFinished, TurnFinished
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.transcript import Injection, ToolResult, ToolResults, UserMessage

T = TypeVar("T")

WITHHELD = "only the owner's key is shown the details"


def withhold(value: T) -> T:
    match value:
        case Notice():
            return replace(value, message=WITHHELD)
        case Receipt() if value.error:
            return replace(value, error=WITHHELD)
        case RequestFinished():
            return replace(value, receipt=withhold(value.receipt))
        case Rebuilt():
            return replace(value, notices=tuple(map(withhold, value.notices)))
        case Reply():
            receipts, notices = list(map(withhold, value.receipts)), list(map(withhold, value.notices))
            return replace(value, receipts=receipts, notices=notices)
        case TurnFinished():
            return replace(value, reply=withhold(value.reply))
        case Injection() if value.kind in ("hook", "rules", "skill"):
            return replace(value, key="", text=f"[{WITHHELD}]")
        case UserMessage() | ToolResult():
            return replace(value, injected=tuple(map(withhold, value.injected)))
        case ToolResults():
            return replace(value, results=tuple(map(withhold, value.results)))
    return value
