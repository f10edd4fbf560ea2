"""Seeded faults.

A draw depends on the seed, the prompt and how often that prompt was sent before. No random stream is shared
between requests, so the order in which concurrent ones arrive does not matter, and a retry draws afresh.
"""

import hashlib
from typing import Literal

from .lru import Recent
from .options import SimulatorOptions

Fault = Literal["rate_limit", "overload", "stall", "cut"]


class Faults:
    def __init__(self, options: SimulatorOptions) -> None:
        self._seed, self._any = options.seed, options.fault_rate > 0
        self._seen: Recent[int] = Recent(100_000)
        self._rates: dict[Fault, float] = {
            "rate_limit": options.rate_limit_rate,
            "overload": options.overload_rate,
            "stall": options.stall_rate,
            "cut": options.cut_rate,
        }

    def draw(self, prompt: bytes) -> Fault | None:
        if not self._any:
            return None
        self._seen.put(prompt, attempt := (self._seen.get(prompt) or 0) + 1)
        draw = int.from_bytes(hashlib.sha256(b"%d %d %b" % (self._seed, attempt, prompt)).digest()[:6]) / 2**48
        for fault, rate in self._rates.items():
            if (draw := draw - rate) < 0:
                return fault
        return None
