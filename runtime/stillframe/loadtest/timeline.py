"""Hit rate over time, in constant space however long the run is."""

from msgspec import Struct

SLICES = 40


class Slice(Struct, frozen=True):
    seconds: float  # from the start of the run to the middle of the slice
    token_hit_rate: float


class Timeline:
    """Slices double in width whenever the run outgrows them."""

    def __init__(self) -> None:
        self._width = 0.25
        self._slices: dict[int, tuple[int, int]] = {}

    def add(self, seconds: float, read: int, tokens: int) -> None:
        while seconds >= self._width * SLICES:
            narrow, self._slices, self._width = self._slices, {}, self._width * 2
            for index, totals in narrow.items():
                self._count(index // 2, *totals)
        self._count(int(max(seconds, 0) / self._width), read, tokens)

    def _count(self, index: int, read: int, tokens: int) -> None:
        before = self._slices.get(index, (0, 0))
        self._slices[index] = before[0] + read, before[1] + tokens

    def slices(self) -> list[Slice]:
        return [
            Slice((index + 0.5) * self._width, read / tokens)
            for index, (read, tokens) in sorted(self._slices.items())
            if tokens
        ]
