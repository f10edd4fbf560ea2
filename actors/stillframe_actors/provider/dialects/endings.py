"""What the reason at the end of a reply means.

Servers spell the same few endings in many ways, and also use this field to report failures. So the good endings are
listed, and any other is a failure: its text is no answer, and its calls do not run.
"""

from typing import Literal

from ...values.errors import ProviderError

# `length` is the output limit, and `window` the model's context window. After `pause`, the model has more to say.
Ending = Literal["finished", "length", "window", "refusal", "pause"]

_SPELLINGS: dict[Ending, str] = {
    "finished": "stop stopped end end_turn endturn end_of_turn eos eos_token stop_sequence stop_word complete "
    "completed finished normal tool_call tool_calls tool_use function_call function_calls",
    "length": "length max_length max_tokens max_output_tokens max_completion_tokens token_limit server_timeout",
    "window": "model_context_window_exceeded model_length context_length context_length_exceeded",
    "refusal": "refusal content_filter content_filtered safety sensitive recitation blocklist prohibited_content spii "
    "image_safety guardrail_intervened",
    "pause": "pause_turn compaction",
}
_ENDINGS = {word: ending for ending, words in _SPELLINGS.items() for word in words.split()}


def ending_of(reason: str) -> Ending:
    """Classify a finish or stop reason. One that is not known raises a ProviderError that may be retried."""
    word = reason.partition(":")[0].strip().lower().replace("-", "_").removeprefix("finish_reason_")
    if word not in _ENDINGS:
        raise ProviderError(f"the provider failed during its reply, which it ended with {reason!r}", retryable=True)
    return _ENDINGS[word]
