"""What a trace's input would cost under a policy that knows every pause beforehand.

That policy gives each session the TTL that is cheapest for it, and pings through exactly those pauses where the pings
cost less than the miss. No real policy knows as much, so this shows how much is left to gain.
"""

from collections import defaultdict
from collections.abc import Sequence

from stillframe_actors.values.keep_alive import pings_to_outlast

from .pricing import Tariff
from .traces import Request


class Foresight:
    def __init__(self, tariffs: Sequence[Tariff]) -> None:
        self._tariffs = tariffs
        self._latest: dict[str, Request] = {}
        self._costs: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * len(tariffs))

    def add(self, request: Request, reads: Sequence[int]) -> None:
        """Count a request. `reads` holds, for each tariff, the tokens that this request reads if there are no pings."""
        last = None if request.delegated else self._latest.get(request.session)
        for index, (tariff, read) in enumerate(zip(self._tariffs, reads, strict=True)):
            cost = tariff.cost(request.input_tokens, read) or 0
            if last and (pings := pings_to_outlast(request.seconds - last.seconds, tariff.lifetime)):
                ping = tariff.cost(last.input_tokens, last.input_tokens) or 0
                hit = tariff.cost(request.input_tokens, _shared_tokens(last, request)) or 0
                cost = min(cost, pings * ping + hit)
            self._costs[request.session][index] += cost
        if not request.delegated:
            self._latest[request.session] = request

    @property
    def input_cost(self) -> float:
        return sum(map(min, self._costs.values()))


def _shared_tokens(last: Request, request: Request) -> int:
    if not request.blocks:
        return last.input_tokens if last.input_tokens <= request.input_tokens else 0
    pairs = enumerate(zip(last.blocks, request.blocks, strict=False))
    blocks = next((index for index, (old, new) in pairs if old != new), len(last.blocks))
    return min(blocks * request.block_tokens, request.input_tokens)
