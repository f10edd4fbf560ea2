"""What a provider's error suggests: that the model is unavailable, or that something in the request is refused.

The second is only a guess, which a probe tests before anything is changed.
"""

import re

from .errors import ContextOverflowError, ProviderError

QUOTA = re.compile(
    r"insufficient.(quota|balance|credits|funds)|credit.balance|(spend|spending|usage).limit|billing_(error|hard_limit)"
    r"|PerDayPer",  # as in the name of each of Gemini's daily quotas
    re.IGNORECASE,
)

_INVALID = (400, 413, 415, 422, 451)
_ABOUT_CONTENT = re.compile(
    r"content|risk|safety|policy|moderat|flagged|sensitive|inspection|image|\bvision|multimodal|\bpdf|document"
    r"|signature|encrypted|thinking|reasoning",
    re.IGNORECASE,
)

# The optional parts of a request, as `ModelSpec.without` names them, and how an error that objects to each reads.
_PARTS = {
    "tools": (
        r"^(?!.*(schema|parameters|/responses)).*("  # one tool's schema, or another dialect, is a different matter
        r"(not|n't) support.{0,20}(tool|function.call)|(tools?|function.call\w*)\b.{0,30}not (supported|enabled)"
        r"|\btools\W+(msg\W+)?extra inputs"
        r"|(unsupported|unknown|unrecognized).{0,40}\btools\b|support tool use|enable-auto-tool-choice|--jinja)"
    ),
    "temperature": "temperature",
    "summary": r"reasoning.summar|thinking\.\S*display|adaptive",
    "eager": "eager_input_streaming",
    "breakpoints": "prompt_cache_breakpoint",
    "stream_options": "stream_options",
}


def is_invalid(error: ProviderError) -> bool:
    """Whether the provider objected to the request itself, rather than to its key, its timing or its address."""
    if QUOTA.search(str(error)):  # Anthropic reports it as a 400
        return False
    named = names_content(error) or bool(parts_named(error))
    return named or error.status in _INVALID or isinstance(error, ContextOverflowError)


def is_recoverable(error: ProviderError) -> bool:
    """Whether a change to the session's context might get past it. A frozen model's name may be unknown or barred."""
    return is_invalid(error) or (error.status in (403, 404) and not QUOTA.search(str(error)))


def is_outage(error: ProviderError) -> bool:
    """Whether a request that got no output found the server down or overloaded, rather than limiting its rate."""
    return error.status in (502, 503, 504, 529) or (error.status is None and error.retryable)


def names_content(error: ProviderError) -> bool:
    """Whether the error speaks of what the messages hold. Some servers report that as a 403, a 404 or a 500."""
    return error.status in (*_INVALID, 403, 404, 500) and bool(_ABOUT_CONTENT.search(str(error)))


def parts_named(error: ProviderError) -> set[str]:
    """The optional parts of a request that the error objects to."""
    if error.status not in (*_INVALID, 404, 500, 501):
        return set()
    return {part for part, wording in _PARTS.items() if re.search(wording, str(error), re.IGNORECASE)}
