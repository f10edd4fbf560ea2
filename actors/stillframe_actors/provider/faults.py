"""Turning a provider's error into ours, and deciding when to try again."""

import random
import re
from collections.abc import Mapping
from contextlib import suppress

import orjson

from ..errors import ContextOverflowError, ProviderError

MAX_WAIT_SECONDS = 60

_OVERFLOW = re.compile(r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length")
_QUOTA = re.compile(r"insufficient_quota|credit_balance|spend_limit")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    text = body.decode(errors="replace")
    message = text
    with suppress(orjson.JSONDecodeError, LookupError, TypeError):
        message = str(orjson.loads(body)["error"]["message"])
    summary = f"the provider answered {status}: {' '.join(message.split())[:500]}"
    if _OVERFLOW.search(text):
        return ContextOverflowError(summary, status=status)
    retry_after = None
    with suppress(KeyError, ValueError):
        retry_after = float(headers["retry-after"])
    retryable = (status in (408, 409, 429) or status >= 500) and not _QUOTA.search(text)
    return ProviderError(summary, status=status, retryable=retryable, retry_after=retry_after)


def delay(error: ProviderError, attempt: int) -> float:
    if error.retry_after is not None:
        return min(error.retry_after, MAX_WAIT_SECONDS)
    return min(0.5 * 2.0**attempt, 8) * random.uniform(0.75, 1)
