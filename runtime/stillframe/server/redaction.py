"""What a profile's key is not shown: the text of notices and provider errors, which can hold paths and keys."""

from typing import TypeVar

from msgspec.structs import replace

from stillframe_actors.values.events import Notice, Rebuilt, Reply, RequestFinished, TurnFinished
from stillframe_actors.values.receipts import Receipt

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
    return value
