"""The search for a subject's capacity: the most streams with which it keeps up."""

import math

STEP = 1.2


def search(trial, first, precision):
    """Give the figures of the largest trial that kept up, with its size as `capacity` and the next as `too_many`.

    `trial(streams)` returns figures, among them `kept_up`. A trial takes long, so the search starts at a guess, moves
    away from it in growing steps, and then bisects until the two sizes are within the factor `precision`.
    """
    best, low, high, streams, step = {}, 0, math.inf, first, STEP
    while high > max(low + 1, math.ceil(low * precision)):
        if (figures := trial(streams)).pop("kept_up"):
            best, low = figures, streams
        else:
            high = streams
        if high == math.inf:
            streams = math.ceil(low * step)
        else:
            streams = max(low + 1, round(math.sqrt(low * high))) if low else max(1, math.floor(high / step))
        step *= STEP
    return {"capacity": low, "too_many": high, **best}
