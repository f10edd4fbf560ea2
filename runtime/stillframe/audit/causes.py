"""Why a request missed the cache, and how much of it could have been read.

Sizes here are the simulator's estimates. The provider's figures, where there are any, are scaled to them first.
"""

from itertools import accumulate
from typing import Literal

from msgspec import Struct

from . import mends
from .conversations import Sent
from .differences import Difference, common_length, common_tokens, first_difference, leading_tokens
from .mends import Mend
from .prompts import Prompt, digests, tokens_of

Cause = Literal[
    "first_request",
    "below_minimum",
    "ttl_expired",
    "evicted",
    "no_markers",
    "tools_changed",
    "system_changed",
    "history_changed",
    "settings_changed",
]

NEGLIGIBLE_TOKENS = 64  # a hit may stop this far short, besides the part that does not fill a block

_FIRST_TOKEN_SECONDS = 1  # a prefix cannot be read until the request that writes it begins to answer
_CHANGED: dict[str, Cause] = {
    "settings": "settings_changed",
    "tools": "tools_changed",
    "system": "system_changed",
    "history": "history_changed",
}


class Reads(Struct, frozen=True):
    """Tokens read from cache: by the provider, and by the cache rules. With no usage they are the same."""

    actual: float
    predicted: int
    scale: float  # the provider's tokens for each of ours


class Verdict(Struct, frozen=True):
    cause: Cause | None = None  # None for a hit
    reusable: float = 0  # what the request could have read
    mend: Mend | None = None
    difference: Difference | None = None
    where: str | None = None
    earlier: Sent | None = None  # the request that it was compared with


def judge_next(earlier: Sent, prompt: Prompt, at: float, reads: Reads) -> Verdict:
    """Judge a request that goes on with a conversation."""
    old, difference = earlier.prompt, first_difference(earlier.prompt, prompt)
    repeated, beyond = _repeated(old, prompt) if difference else (old.tokens, False)
    reusable = _cacheable(repeated, prompt, reads)
    enough = repeated if beyond else _cacheable(repeated - NEGLIGIBLE_TOKENS, prompt, reads)
    if reads.actual and reads.actual >= enough:
        return Verdict()
    if not reads.actual and not _cacheable(prompt.tokens if difference else repeated, prompt, reads):
        return Verdict("below_minimum", mend=mends.below_minimum(prompt, _least(prompt)))
    if difference:
        mend = mends.for_change(old, prompt, difference)
        return Verdict(_CHANGED[difference.section], reusable, mend, difference, difference.where, earlier)
    if (marked := _marked(old, prompt)) is not None and marked < reusable - NEGLIGIBLE_TOKENS * bool(marked):
        return Verdict("no_markers", reusable, mends.no_markers(prompt), None, _path_at(prompt, marked), earlier)
    if old.lifetime is not None and at - earlier.at > old.lifetime:
        return Verdict("ttl_expired", reusable, mends.expired(old, at - earlier.at), earlier=earlier)
    if old.invalidated != prompt.invalidated:
        return Verdict("evicted", reusable, mends.FIRST_IMAGE, earlier=earlier)
    if prompt.rules.cache != "blocks" and reads.predicted < reusable - NEGLIGIBLE_TOKENS:
        return Verdict("no_markers", reusable, mends.OUT_OF_REACH, None, _path_at(prompt, old.tokens), earlier)
    at_once = old.extends(prompt) and at - earlier.at < _FIRST_TOKEN_SECONDS
    return Verdict("evicted", reusable, mends.AT_ONCE if at_once else mends.evicted(prompt), earlier=earlier)


def judge_first(neighbours: list[Sent], prompt: Prompt, at: float, reads: Reads) -> Verdict:
    """Judge a request that starts a conversation. It has a loss only if it could have shared another's prefix."""
    if not reads.actual and not _cacheable(prompt.tokens, prompt, reads):
        return Verdict("below_minimum", mend=mends.below_minimum(prompt, _least(prompt)))
    held = [sent for sent in neighbours if sent.prompt.lifetime is None or at - sent.at <= sent.prompt.lifetime]
    if not held:
        return Verdict("first_request")
    (shareable, leading), earlier = max(((_shareable(s.prompt, prompt), s) for s in held), key=lambda pair: pair[0])
    reusable = _cacheable(shareable, prompt, reads)
    if reusable - max(reads.actual, reads.predicted) <= NEGLIGIBLE_TOKENS:
        branches = len(prompt.messages) > 1 and earlier.prompt.histories[1:2] == prompt.histories[1:2]
        return Verdict(None if branches and reads.actual >= max(reusable - NEGLIGIBLE_TOKENS, 1) else "first_request")
    difference = first_difference(earlier.prompt, prompt)
    if difference and shareable - leading > NEGLIGIBLE_TOKENS:
        mend = mends.for_unshared(earlier.prompt, prompt, difference)
        return Verdict("first_request", reusable, mend, difference, difference.where, earlier)
    if prompt.rules.cache == "blocks":  # it was the same, and the cache had no room for it
        return Verdict("first_request")
    where = _path_at(prompt, leading - NEGLIGIBLE_TOKENS)  # the next piece may begin alike by chance
    mend = mends.no_markers(prompt) if prompt.marked == 0 else mends.unmarked_prefix(prompt, where)
    return Verdict("first_request", reusable, mend, difference, where, earlier)


def _repeated(old: Prompt, new: Prompt) -> tuple[int, bool]:
    """The tokens of a changed prompt that were sent before, and whether a whole message of them follows the change."""
    head = common_tokens([*old.tools, *old.system], [*new.tools, *new.system])
    was, now = digests(old.messages), digests(new.messages)
    at = common_length(was, now)
    later = set(was[at:])
    end = now.index(was[-1], at) + 1 if was[at:] and was[-1] in now[at:] else min(len(was), len(now))
    kept = [piece for piece in new.messages[at:end] if piece.digest in later]
    edited = leading_tokens(old.messages[at], new.messages[at]) if at < end and now[at] not in later else 0
    return head + tokens_of(new.messages[:at]) + edited + tokens_of(kept), bool(kept) or old.head != new.head


def _shareable(old: Prompt, new: Prompt) -> tuple[int, int]:
    """The tokens that two conversations could share, and those of them that come before their first difference."""
    head = [*new.tools, *new.system]
    shareable = common_tokens([*old.tools, *old.system], head)
    at = common_length(digests(old.messages), digests(new.messages))
    while at and new.messages[at - 1].role == "assistant":  # no request ended there, so none could have cached it
        at -= 1
    if at == 0 and old.messages and new.messages:  # such as one document, and a different question
        shareable += common_tokens(old.messages[:1], new.messages[:1])
    shareable += tokens_of(new.messages[:at])
    same = common_length(digests(old.pieces), digests(new.pieces))
    leading = tokens_of(new.pieces[:same])
    if same < min(len(old.pieces), len(new.pieces)):
        leading += leading_tokens(old.pieces[same], new.pieces[same])
    return shareable, min(leading, shareable) if old.scope == new.scope else 0


def _least(prompt: Prompt) -> int:
    """The shortest prefix that can be cached."""
    return max(prompt.rules.minimum, prompt.rules.block_tokens if prompt.rules.cache == "blocks" else 1)


def _cacheable(tokens: float, prompt: Prompt, reads: Reads) -> float:
    """How much of a prefix the cache can give back. Its blocks and its minimum are in the provider's tokens."""
    theirs = round(min(tokens, prompt.tokens) * reads.scale)
    if prompt.rules.cache == "blocks":  # the last token is always computed
        theirs = min(theirs, round(prompt.tokens * reads.scale) - 1)
        theirs -= theirs % prompt.rules.block_tokens
    return theirs / reads.scale if theirs >= _least(prompt) else 0


def _marked(old: Prompt, new: Prompt) -> int | None:
    """How far both requests' markers reach. The first has to write an entry, and the second to look for it."""
    return min((prompt.marked for prompt in (old, new) if prompt.marked is not None), default=None)


def _path_at(prompt: Prompt, tokens: int) -> str:
    """The path of the piece that holds the token after this many."""
    ends = accumulate(piece.tokens for piece in prompt.pieces)
    return next((path for path, end in zip(prompt.paths, ends, strict=True) if end > tokens), prompt.paths[-1])
