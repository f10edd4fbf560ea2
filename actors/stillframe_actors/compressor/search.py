"""Finding the least that must leave a context for a provider to take it. No I/O: the caller sends each probe.

Providers seldom say which message they object to, and their wording cannot be relied on. So each guess is tried, and
nothing is left out unless a request without it was accepted.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from ..values.transcript import StoredMessage
from ..values.withheld import Kind, without

MAX_CULPRITS = 4  # after so many separate messages, the rest of the conversation is left out with the last

Guess = tuple[tuple[Kind, range], ...]  # what to leave out of the messages in each range of indexes
Probe = Callable[[Guess], Awaitable[bool]]  # whether the provider accepts the conversation without that


async def search(messages: Sequence[StoredMessage], accepts: Probe) -> Guess | Literal["too large"]:
    """What to leave out of `messages`, given that the provider refuses them, and accepts a request without any."""
    end = len(messages)
    attached = [index for index, message in enumerate(messages) if without(message, "attachments") != message]
    every: Guess = (("attachments", range(end)),)
    if attached and await accepts(every):
        # Where it is their number that is refused, the later ones can stay.
        earlier: Guess = (("attachments", range(attached[len(attached) // 2])),)
        return earlier if len(attached) > 1 and await accepts(earlier) else every
    reasoned = any(without(message, "reasoning") != message for message in messages)
    every = (("reasoning", range(end)),)
    if reasoned and await accepts(every):
        return every
    return await _search_content(end, accepts)


async def _search_content(end: int, accepts: Probe) -> Guess | Literal["too large"]:
    """Find the first message that makes the conversation unacceptable, and then the next."""
    if not await accepts(_content(0, end)):  # even their placeholders are too many
        return "too large"
    found: Guess = ()
    start = 0
    for _ in range(MAX_CULPRITS):
        culprit = await _first_refused(found, start, end, accepts)
        if await accepts(_content(0, culprit) + _content(culprit + 1, end)):  # it is acceptable by itself
            return found or "too large"
        found, start = found + _content(culprit, culprit + 1), culprit + 1
        if start == end or await accepts(found):
            return found
    return found + _content(start, end)


async def _first_refused(found: Guess, accepted: int, end: int, accepts: Probe) -> int:
    """Bisect, given that the first `accepted` messages are accepted. The latest is the likeliest, so try it first."""
    refused, middle = end, end - 1
    while refused - accepted > 1:
        if await accepts(found + _content(middle, end)):
            accepted = middle
        else:
            refused = middle
        middle = (accepted + refused) // 2
    return accepted


def _content(first: int, past: int) -> Guess:
    return (("content", range(first, past)),)
