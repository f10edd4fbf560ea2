"""The usage of a request that the provider bills but did not report in full, as when its stream is cancelled."""

from .caching import LastRequest, cache_seconds, minimum_tokens
from .context import Prompt
from .receipts import Usage
from .transcript import weigh


def estimate_usage(reported: Usage, output_tokens: int, at: float, prompt: Prompt, last: LastRequest | None) -> Usage:
    """Fill in what was not reported. `output_tokens` is our own estimate of the output that arrived."""
    output = max(reported.output_tokens or 0, output_tokens)
    if reported.input_tokens is not None:
        return Usage(reported.input_tokens, output, reported.cache_read_tokens, reported.cache_write_tokens)
    context, model = prompt.context, prompt.context.snapshot.model
    size, read = context.weight + sum(map(weigh, prompt.extra)), None
    if last and last.input_tokens and last.generation >= context.frame.prefix_since:
        size = last.input_tokens + (last.output_tokens or 0) + max(size - last.weight, 0)
        if 0 < minimum_tokens(model) <= last.input_tokens and at - last.at <= cache_seconds(model):
            read = last.input_tokens
    return Usage(size, output, read)
