"""What a fork and a rewind have in common: where turns begin, and how the context stood at the last one kept."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from .caching import LastRequest
from .context import Frame
from .errors import UsageError
from .receipts import Receipt
from .transcript import StoredMessage, starts_turn

Numbered = list[tuple[int, StoredMessage]]


def split_turns(messages: Numbered, turns: int, name: str) -> tuple[Numbered, Numbered]:
    """The messages before the last `turns` turns, and those of them. `name` is the argument that gave the count."""
    starts = [index for index, (_, message) in enumerate(messages) if starts_turn(message)]
    if turns > len(starts):
        raise UsageError(f"{name} is {turns:,}, but the session has only {len(starts):,}")
    first = starts[-turns] if turns else len(messages)
    return messages[:first], messages[first:]


def frame_at(frame: Frame, kept: Sequence[int]) -> bool:
    """Whether this frame's prefix dates from before the last kept message. The latest such frame was in force then."""
    return frame.inherited <= kept[-1] if kept else not frame.cut and not frame.lead


def still_withholding(frame: Frame, current: Frame, past: int) -> Frame:
    """An earlier frame for the messages before `past`. What a provider has refused of them since then stays out."""
    own, wanted = (
        tuple(replace(item, past=min(item.past, past)) for item in each.withheld if item.first < past)
        for each in (frame, current)
    )
    return replace(frame, withheld=wanted, inherited=frame.inherited if own == wanted else past)


def last_request(
    requests: Iterable[tuple[Receipt, int | None]],
    kept: Sequence[int],
    frame: Frame,
    latest: LastRequest | None,
    weight: int,
) -> LastRequest | None:
    """The request that the next one will extend, if it had this frame's prefix.

    `requests` come latest first, each with the number of the first message that it did not carry. The requests
    that were dropped kept this prefix in the cache too, so the time is the latest of theirs.
    """
    if not kept:
        return None
    used = None
    for receipt, end in requests:
        if receipt.purpose != "turn" or receipt.error or end is None or receipt.generation > frame.generation:
            continue
        if receipt.fallback:  # which has a cache of its own
            continue
        used = used or receipt.at
        if end <= kept[-1]:
            usage = receipt.usage
            return LastRequest(used, frame.generation, usage.input_tokens, usage.output_tokens, weight)
    return latest and LastRequest(used or latest.at, frame.generation, None, None, weight)
