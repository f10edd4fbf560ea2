"""Where to cut a conversation, and what to carry over the cut. No I/O."""

from msgspec import Struct

from ..messages import Compress, View
from ..values.events import Notice
from ..values.settings import COMPRESS_AT_BYTES, Settings
from ..values.text import estimate_tokens
from ..values.transcript import (
    Injection,
    StoredMessage,
    ToolResults,
    UserMessage,
    attached_bytes,
    ends_turn,
    injections,
    weigh,
)

TAIL_SHARE = 0.4  # of the room between the system prompt and the threshold
CARRY_SHARE = 0.25  # likewise, for loaded skills and nested rules


class Plan(Struct, frozen=True):
    cut: int
    leaving: list[StoredMessage]
    carried: tuple[Injection, ...]
    notices: tuple[Notice, ...]
    worthwhile: bool  # enough would leave to pay for a summary
    room: int  # in tokens


def plan(view: View, settings: Settings, request: Compress) -> Plan:
    context = view.prompt.context
    messages = list(context.messages[context.start : view.prompt.length])
    scale = max(view.tokens / max(context.weight, 1), 1)  # reported tokens for each estimated one
    fixed = context.snapshot.tokens
    ceiling = settings.compress_at / scale
    crowded = fixed > ceiling * 0.9  # the prompt alone is at the threshold, and must not cost a summary every turn
    if request.pressure:  # the configured window may be wrong, so go by what did not fit
        ceiling = min(ceiling, context.weight)
    elif crowded:
        ceiling = (fixed + settings.window / scale) / 2
    room = max(int(ceiling - fixed), 0)
    squeeze = (1.0, 0.5, 0.2, 0.0)[request.pressure]
    room_bytes = min(COMPRESS_AT_BYTES, context.attached) if request.pressure else COMPRESS_AT_BYTES
    share = TAIL_SHARE * squeeze
    kept = _first_kept(messages, settings.compression.protect_last_n, room * share, room_bytes * share)
    leaving = messages[:kept]
    carried, notices = _carry(context.frame.lead, leaving, messages[kept:], room * CARRY_SHARE * squeeze)
    worthwhile = bool(leaving)
    if request.trigger == "threshold":
        frees_tokens = sum(map(weigh, leaving)) >= room * (0.5 if crowded else 0.2)
        worthwhile &= frees_tokens or sum(map(attached_bytes, leaving)) >= room_bytes * 0.2
    return Plan(context.frame.number(kept), leaving, carried, notices, worthwhile, room)


def _first_kept(messages: list[StoredMessage], most: int, tokens: float, size: float) -> int:
    """Find the cut: before a user's message if it can be, and never between a tool call and its results."""
    first = len(messages)
    while first > 0 and len(messages) - first < most:
        tokens, size = tokens - weigh(messages[first - 1]), size - attached_bytes(messages[first - 1])
        if tokens < 0 or size < 0:
            break
        first -= 1
    for index in range(first, len(messages)):
        if isinstance(messages[index], UserMessage):
            return index
    if not messages or ends_turn(messages[-1]):
        return len(messages)
    # A turn is running, and the model needs at least its latest step in order to go on.
    first = min(first, len(messages) - 1)
    if isinstance(messages[first], ToolResults):
        return first - 1 if first == len(messages) - 1 else first + 1
    return first


def _carry(
    lead: tuple[Injection, ...], leaving: list[StoredMessage], kept: list[StoredMessage], budget: float
) -> tuple[tuple[Injection, ...], tuple[Notice, ...]]:
    """Choose the loaded skills and nested rules that survive word for word, the latest first if not all fit."""
    candidates = [*lead, *(item for message in leaving for item in injections(message))]
    seen = {(item.kind, item.key) for message in kept for item in injections(message)}
    carried, notices = [], []
    for item in reversed(candidates):
        if item.kind not in ("rules", "skill") or (item.kind, item.key) in seen:
            continue
        seen.add((item.kind, item.key))
        if (size := estimate_tokens(item.text)) <= budget:
            budget -= size
            carried.append(item)
        else:
            notices.append(Notice(item.key, f"{item.key} did not fit after compression; it returns on its next use"))
    return tuple(reversed(carried)), tuple(notices)
