"""What an attempt that has ended is billed for, and what that costs."""

from ..messages import Complete
from ..values.estimates import estimate_usage
from ..values.exchange import CANCELLED, Attempt
from ..values.rates import Price
from ..values.text import estimate_tokens
from . import prices
from .dialects.base import Decoder


def bill(attempt: Attempt, request: Complete, decoder: Decoder, tariff: "prices.Tariff | None") -> None:
    """Fill in the attempt's cost, having estimated whatever usage the provider bills but has not reported."""
    if attempt.error:
        cut_short = decoder.started or (attempt.accepted and attempt.error == CANCELLED)
        attempt.estimated = cut_short and not decoder.ended
    else:  # some servers report no usage at all, which would let their requests pass every budget
        counted = request.settings.budget.is_set or isinstance(tariff, Price)
        attempt.estimated = counted and attempt.usage.input_tokens is None
    if attempt.estimated:
        output = max(estimate_tokens(attempt.text), decoder.outputs)  # each piece is at least a token
        attempt.usage = estimate_usage(attempt.usage, output, attempt.at, request.prompt, request.last)
    if tariff:
        model = request.prompt.context.snapshot.model
        attempt.rates = prices.rates(tariff, model, attempt.usage, decoder.long_write_tokens, attempt.at)
    attempt.cost = None if isinstance(tariff, Price) else decoder.cost
    if attempt.cost is None and attempt.rates:
        attempt.cost = attempt.rates.cost(attempt.usage)
