"""How many pings an idle prefix gets. No I/O.

A ping reads the whole prompt just before the cache would expire, which renews it for one more lifetime. It pays if the
session returns within that lifetime, and is wasted if not. The longer a session has been idle, the less likely it is to
return soon, so `auto` stops at the first ping that is expected to cost more than it saves.
"""

import math
from typing import Annotated, Literal

from msgspec import Meta

MARGIN_SECONDS = 30  # between a ping and the expiry that it prevents
MAX_MINUTES = 24 * 60

KeepAlive = Literal["off", "auto"] | Annotated[float, Meta(ge=0, le=MAX_MINUTES)]


def ping_interval(lifetime: float) -> float:
    """The seconds from the start of a request or a ping to the next ping."""
    return lifetime - MARGIN_SECONDS


def pings_to_outlast(pause: float, lifetime: float) -> int:
    """The fewest pings that keep a prefix cached through a pause of that many seconds."""
    return max(math.ceil((pause - lifetime) / ping_interval(lifetime)), 0)


def planned_pings(setting: KeepAlive, lifetime: float, hit_cost: float | None, miss_cost: float | None) -> int:
    """The most pings to send in one pause. The costs are those of reading the prompt from cache and of writing it."""
    if not isinstance(setting, str):
        return pings_to_outlast(setting * 60, lifetime)
    if setting == "off" or hit_cost is None or miss_cost is None:
        return 0
    most = pings_to_outlast(MAX_MINUTES * 60, lifetime)
    for sent in range(most):
        expiry = lifetime + sent * ping_interval(lifetime)
        returning = 1 - _still_idle(expiry + ping_interval(lifetime)) / _still_idle(expiry)
        if returning * (miss_cost - hit_cost) <= hit_cost:
            return sent
    return most


def _still_idle(seconds: float) -> float:
    """Of the pauses that last five minutes, the share that last this long.

    The curve is fitted to WEKA's public traces of coding sessions, in which about a quarter of such pauses never end.
    """
    return 0.25 + 0.75 * math.pow(300 / seconds, 0.8)
