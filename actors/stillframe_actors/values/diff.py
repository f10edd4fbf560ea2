"""Comparing two texts in time that grows only with their length, whatever they hold."""

from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import accumulate

MATCHER_STEPS = 500_000

_CHUNK = 1024


def hunks(old_text: str, new_text: str, context: int = 3) -> list[str]:
    """Return the lines of a unified diff. If placing the edits would take too long, they are only listed."""
    old, new = _lines(old_text), _lines(new_text)
    head = _shared_lines(old, new)
    tail = _shared_lines(old[head:][::-1], new[head:][::-1])
    skipped, dropped = max(head - context, 0), max(tail - context, 0)
    old, new = old[skipped : len(old) - dropped], new[skipped : len(new) - dropped]
    try:
        return list(_unified(old, new, skipped, context))
    except _TooManyStepsError:
        before, after = Counter(old), Counter(new)
        return [
            "@@ too many edits to place; lines that only moved are left out @@",
            *(f"-{line}" for line in (before - after).elements()),
            *(f"+{line}" for line in (after - before).elements()),
        ]


def differing_parts(old: str, new: str) -> tuple[str, str]:
    """Cut off most of the whole lines that both texts start and end with, without splitting them into lines."""
    shortest, head, tail = min(len(old), len(new)), 0, 0
    while head + _CHUNK <= shortest and old[head : head + _CHUNK] == new[head : head + _CHUNK]:
        head += _CHUNK
    while head + tail + _CHUNK <= shortest and old.endswith(new[-tail - _CHUNK : len(new) - tail], 0, len(old) - tail):
        tail += _CHUNK
    start, end = old.rfind("\n", 0, head) + 1, old.find("\n", len(old) - tail)
    dropped = len(old) - end if end >= 0 else 0
    return old[start : len(old) - dropped], new[start : len(new) - dropped]


class _TooManyStepsError(Exception):
    pass


class _BoundedMatcher(SequenceMatcher[str]):
    """Counts the steps of each search before it starts. Unbounded, they can grow as the cube of the lines."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        places = self.b2j  # type: ignore[attr-defined]  # difflib documents it, and its stubs leave it out
        self._steps_before = [0, *accumulate(1 + len(places.get(line, ())) for line in old)]
        self._steps_left = MATCHER_STEPS

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        self._steps_left -= self._steps_before[-1 if ahi is None else ahi] - self._steps_before[alo]
        if self._steps_left < 0:
            raise _TooManyStepsError
        return super().find_longest_match(alo, ahi, blo, bhi)


def _unified(old: list[str], new: list[str], skipped: int, context: int) -> Iterator[str]:
    def span(start: int, end: int) -> str:
        return f"{skipped + start + (end > start)}" + ("" if end - start == 1 else f",{end - start}")

    for group in _BoundedMatcher(old, new).get_grouped_opcodes(context):
        yield f"@@ -{span(group[0][1], group[-1][2])} +{span(group[0][3], group[-1][4])} @@"
        for operation, old_start, old_end, new_start, new_end in group:
            if operation == "equal":
                yield from (f" {line}" for line in old[old_start:old_end])
            else:
                yield from (f"-{line}" for line in old[old_start:old_end])
                yield from (f"+{line}" for line in new[new_start:new_end])


def _shared_lines(old: list[str], new: list[str]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line != "§"] if text else []
