"""What is wrong and what to change, in words. Misses with the same words are one finding."""

import re

from msgspec import Struct

from .differences import Difference, common_length
from .prompts import Prompt, digests

_HOLDS = {"timestamp": "holds a timestamp", "id": "holds an ID"}
_MARKER = '"cache_control": {"type": "ephemeral"}'
_BREAKPOINT = '"prompt_cache_breakpoint": {"mode": "explicit"}'
_MOVE = "move it to the last message, and keep that message in the history as it was sent"


class Mend(Struct, frozen=True):
    problem: str
    action: str
    setting: str | None = None  # what to put in the request, where that is the mend
    longer_ttl: bool = False  # it makes every write dearer


FIRST_IMAGE = Mend(
    "an image or a cited document entered or left the prompt, at which Claude drops its cached messages",
    "send it early in the conversation, and keep it in the history",
)
AT_ONCE = Mend(
    "the same prompt is sent several times at once, before any of them has been cached",
    "send one, and the others when it begins to answer",
)
OUT_OF_REACH = Mend(
    "no marker is within 20 blocks of where the previous request ended",
    "also put a marker on the block that was last in the previous request",
)


def for_change(old: Prompt, new: Prompt, difference: Difference) -> Mend:
    """The mend for a change within one conversation."""
    if difference.section == "history":
        return _with_markers(_history(old, new, difference), new)
    return _with_markers(_head(old, new, difference, "changes within a conversation"), new)


def for_unshared(old: Prompt, new: Prompt, difference: Difference) -> Mend:
    """The mend for a difference between conversations that comes before text which they have in common."""
    return _with_markers(_head(old, new, difference, "differs between conversations that could share a prefix"), new)


def no_markers(prompt: Prompt) -> Mend:
    if prompt.rules.cache == "openai":
        problem = "the cache is in explicit mode, and no breakpoint covers the history"
        return Mend(problem, "use implicit mode", '"prompt_cache_options": {"mode": "implicit"}')
    if prompt.marked:
        return Mend("no cache marker covers the history", "add one at the top level of the request", _MARKER)
    action = "add one at the top level of the request, and one on the last block of the system prompt"
    return Mend("the requests have no cache marker, so nothing is cached", action, _MARKER)


def unmarked_prefix(prompt: Prompt, where: str) -> Mend:
    problem = f"different conversations share a prefix that ends in {where}, but no marker is there"
    action = "end a block where the shared text ends, and put a marker on it"
    if where == "instructions":  # a string, which has no room for one
        action = "send it as a text block of a developer message, and put a marker on that block"
    return Mend(problem, action, _BREAKPOINT if prompt.rules.cache == "openai" else _MARKER)


def below_minimum(prompt: Prompt, least: int) -> Mend:
    return Mend(f"{prompt.model} caches only prefixes of {least:,} tokens or more", "there is nothing to change")


def expired(old: Prompt, idle: float) -> Mend:
    lifetime = old.lifetime or 0
    longest, setting = _longest_lifetime(old)
    if idle <= longest:
        problem = f"conversations pause for longer than the {_duration(lifetime)} that the cache lasts"
        return Mend(problem, f"ask for {_duration(longest)}", setting, longer_ttl=old.rules.cache != "blocks")
    problem = f"conversations pause for longer than the cache can last, which is {_duration(max(longest, lifetime))}"
    return Mend(problem, "keep the prefix alive with a request before it expires, or shorten a history that resumes")


def evicted(prompt: Prompt) -> Mend:
    problem = "the prefix was unchanged and recent, but the provider did not read it"
    if prompt.rules.hosted_by_openai and not prompt.settings.get("prompt_cache_key"):
        return Mend(problem, "give related requests one key, so that they reach one machine", '"prompt_cache_key": "…"')
    return Mend(problem, "send each conversation to one account and server, and give your own server a larger cache")


def _head(old: Prompt, new: Prompt, difference: Difference, changes: str) -> Mend:
    place = re.sub(r"(\.content(\[\d+\])?)?(\.text)?$", "", difference.where)
    if difference.section == "settings":
        return Mend(f"{place} {changes}, and is part of the cache's key", "keep it the same")
    if difference.kind == "key_order":
        return Mend(f"the keys of {place} change order", "build that object in a fixed order")
    if difference.section == "tools":
        was, now = ([tool.name for tool in prompt.tools] for prompt in (old, new))
        if was != now and sorted(was) == sorted(now):
            return Mend("the tools change order", "sort them by name")
        if was != now:
            return Mend(f"the set of tools {changes}", "send every tool each time, and refuse calls that do not apply")
    if difference.kind in _HOLDS:
        return Mend(f"{place} {_HOLDS[difference.kind]}", _MOVE)
    return Mend(f"{place} {changes}", "put the part that varies after all that does not, such as in a user message")


def _history(old: Prompt, new: Prompt, difference: Difference) -> Mend:
    was, now = digests(old.messages), digests(new.messages)
    at = common_length(was, now)
    if now[at] in was[at + 1 :] or (was[-1] in now[at:] and now.index(was[-1], at) < len(was) - 1):
        return Mend("the history is trimmed from its start", "keep it whole, or trim rarely and by half or more")
    if difference.kind == "key_order":
        return Mend("the keys of an earlier tool call change order", "store and send them in their first order")
    what = "the last message" if at == len(was) - 1 else "an earlier message"
    holding = f", which {_HOLDS[difference.kind]}," if difference.kind in _HOLDS else ""
    return Mend(f"{what}{holding} is rewritten in the next request", "keep each message as it was first sent")


def _with_markers(mend: Mend, prompt: Prompt) -> Mend:
    """Add advice on markers where there are none. Mending a change saves nothing while the request has no marker."""
    if prompt.marked != 0:
        return mend
    return Mend(mend.problem, f"{mend.action}; then add a cache marker, as there is none", no_markers(prompt).setting)


def _longest_lifetime(prompt: Prompt) -> tuple[float, str | None]:
    """The longest lifetime that a request can ask for, and how."""
    if prompt.rules.cache == "anthropic":
        return 3600, '"cache_control": {"type": "ephemeral", "ttl": "1h"}'
    if prompt.rules.cache == "openai" and prompt.dialect == "responses":
        return 12 * 3600, '"prompt_cache_options": {"ttl": "12h"}'
    if prompt.rules.cache == "blocks" and prompt.rules.hosted_by_openai:
        return 24 * 3600, '"prompt_cache_retention": "24h"'
    return 0, None


def _duration(seconds: float) -> str:
    return f"{seconds / 60:g} minutes" if seconds <= 3600 else f"{seconds / 3600:g} hours"
