"""One request at a time: what it read from cache, what it could have read, why not, and what that cost."""

from functools import lru_cache
from typing import Any

from msgspec import Struct

from stillframe_actors.provider import prices
from stillframe_actors.values.receipts import Usage
from stillframe_actors.values.snapshot import ModelSpec

from ..simulator.options import SimulatorOptions
from ..simulator.wire import Bill, Dialect
from .causes import Cause, Reads, Verdict, judge_first, judge_next
from .conversations import Conversations, Sent
from .mends import Mend
from .prompts import Predictor, Prompt


class Audited(Struct, frozen=True, kw_only=True):
    """What the audit found for one request. Costs are of input only, in US dollars, and None without a price."""

    number: int  # its line in the log, or its place among the requests that were heard
    time: float
    model: str
    conversation: int
    cause: Cause | None  # None for a hit
    where: str | None
    compared_with: int | None  # the number of the earlier request
    before: str | None  # excerpts of the two, where they first differ
    after: str | None
    problem: str | None
    reported: bool  # the next two figures are the provider's, not predictions
    input_tokens: int
    read_tokens: int
    predicted_read_tokens: int
    lost_tokens: int
    cost: float | None
    lost_cost: float | None


class Outcome(Struct, frozen=True):
    request: Audited
    mend: Mend | None
    longer_ttl_cost: float  # what this request's writes would add under the longer lifetime


class Auditor:
    def __init__(self, options: SimulatorOptions | None = None) -> None:
        self.conversations = Conversations()
        self._predictor = Predictor(options or SimulatorOptions())
        self._price_list = lru_cache(256)(_price_list)

    def audit(self, number: int, at: float, dialect: Dialect, body: bytes, reported: Bill | None) -> Outcome:
        """Audit the next request. A body that cannot be read is a UsageError, and changes nothing."""
        prompt, predicted = self._predictor.play(dialect, body, at)
        bill = reported or predicted
        scale = bill.input / prompt.tokens  # the provider's tokens for each of ours
        conversation, earlier = self.conversations.continued_by(prompt) or (None, None)
        # The earlier count is exact for the part that could be read, unless server-side tools made it a sum of several.
        known = (earlier.reported_tokens or 0) if earlier and reported else 0
        if earlier and 0 < known <= bill.input and prompt.extends(earlier.prompt):
            scale = known / earlier.prompt.tokens
        reads = Reads(bill.read / scale, predicted.read, scale)
        if earlier:
            verdict = judge_next(earlier, prompt, at, reads)
        else:
            verdict = judge_first(self.conversations.neighbours(prompt), prompt, at, reads)
        sent = Sent(number, at, prompt, reported.input if reported else None)
        conversation = self.conversations.remember(sent, conversation)

        lost = max(min(round(verdict.reusable * scale), bill.input) - bill.read, 0)
        best = _with_more_read(bill, lost, prompt)
        longer = Bill(best.input, best.read, best.written, best.written)
        cost, least, dearer = (self._cost(prompt, each, at) for each in (bill, best, longer))
        request = Audited(
            number=number,
            time=at,
            model=prompt.model,
            conversation=conversation,
            **_explanation(verdict),
            reported=reported is not None,
            input_tokens=bill.input,
            read_tokens=bill.read,
            predicted_read_tokens=min(round(predicted.read * bill.input / prompt.tokens), bill.input),
            lost_tokens=lost,
            cost=cost,
            lost_cost=None if cost is None or least is None else max(cost - least, 0),
        )
        return Outcome(request, verdict.mend, (dearer or 0) - (least or 0))

    def _cost(self, prompt: Prompt, bill: Bill, at: float) -> float | None:
        model, listed = self._price_list(prompt.model)
        if listed is None or prompt.rules.keeps_replies:  # a server of your own has no price
            return None
        return prices.cost(listed, model, Usage(bill.input, 0, bill.read, bill.written), bill.written_long, at)


def load_prices() -> None:
    """Load the price list now. That takes about half a second, which would otherwise hold up a server's first reply."""
    _price_list("gpt-4")


def _price_list(name: str) -> tuple[ModelSpec, Any]:
    model = ModelSpec(name, "", "", "", None, None, cache_ttl="5m", extra_body="", server="")
    return model, prices.look_up(model)


def _with_more_read(bill: Bill, lost: int, prompt: Prompt) -> Bill:
    """The bill had the lost tokens been read. Where markers were missing, they would also have written the rest."""
    read = bill.read + lost
    unmarked = lost and prompt.marked is not None and prompt.marked * bill.input < read * prompt.tokens
    written = bill.input - read if unmarked else max(bill.written - lost, 0)
    return Bill(bill.input, read, written, written if bill.written_long == bill.written > 0 else 0)


def _explanation(verdict: Verdict) -> dict[str, Any]:
    difference = verdict.difference
    return {
        "cause": verdict.cause,
        "where": verdict.where,
        "compared_with": verdict.earlier.number if verdict.earlier else None,
        "before": difference.before if difference else None,
        "after": difference.after if difference else None,
        "problem": verdict.mend.problem if verdict.mend else None,
    }
