"""Making tool calls out of what a server streamed, which may repeat a call or a part of one."""

from collections.abc import Sequence

import orjson

from ...values.transcript import ToolCall

UNFINISHED = "{"  # stands for arguments that never came, so that the call cannot run as one without any


def joined(pieces: Sequence[str]) -> str:
    """Join a call's arguments. Most servers send each piece once, but some send all so far, or end with the whole."""
    if len(pieces) > 1 and pieces[0] == "{}" and any(map(str.strip, pieces[1:])):  # it only announced the call
        pieces = pieces[1:]
    whole, pieces = "".join(pieces), [piece for piece in pieces if piece.strip()]
    if len(pieces) < 2 or _parsed(whole) is not None or (last := _parsed(pieces[-1])) is None:
        return whole
    earlier = pieces[:-1]
    cumulative = all(pieces[-1].startswith(piece) for piece in earlier)
    return pieces[-1] if cumulative or _parsed("".join(earlier)) in (last, {}) else whole


def is_whole(pieces: Sequence[str]) -> bool:
    return _parsed(joined(pieces)) is not None


def repeats(calls: Sequence[ToolCall]) -> set[int]:
    """Find the calls that only repeat another: the same ID and name, with the same arguments or their beginning.

    Two IDs are two calls, whatever their arguments. So are two different calls that a server gave one ID.
    """
    if len({call.id for call in calls}) == len(calls):
        return set()
    longest = {(call.id, call.name): call.arguments for call in sorted(calls, key=lambda call: len(call.arguments))}
    seen, found = set(), set()
    for position, call in enumerate(calls):
        value = _parsed(call.arguments)
        key = call.id, call.name, call.arguments if value is None else orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
        if call.id and (key in seen or _begins(call.arguments, longest[key[:2]])):
            found.add(position)
        seen.add(key)
    return found


def _begins(early: str, late: str) -> bool:
    """Whether `early` is `late` before all of it had come. Servers announce a call with no arguments, or with `{}`."""
    return early != late and (early.strip() in ("", "{}") or late.startswith(early))


def _parsed(arguments: str) -> dict[str, object] | None:
    try:
        value = orjson.loads(arguments)
        orjson.dumps(value)  # which takes less nesting than the parser does
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    return value if isinstance(value, dict) else None
