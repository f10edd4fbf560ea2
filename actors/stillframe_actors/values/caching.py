"""What is known of providers' caches, and the diagnosis of a miss."""

import re

from msgspec import Struct

from .context import Frame, Prompt
from .receipts import CacheOutcome, MissCause, Usage
from .snapshot import ModelSpec
from .transcript import images_of

# Providers cache in blocks, so a hit may stop this far short of the previous prompt's end.
_BLOCK_TOKENS = 128
_GPT_5_5_INTERVAL = 2048

EXPLICIT_GPT = (5, 6)  # from this version on, OpenAI caches only at breakpoints

# DeepSeek promises no lifetime, and speaks of hours or days.
_SERVER_SECONDS = {"groq": 2 * 3600, "deepseek": 12 * 3600}

# The first match counts. Later models cache from 512 tokens.
_CLAUDE_MINIMUMS = (
    (re.compile(r"opus-4-[56]\b|haiku-4-5"), 4096),
    (re.compile(r"opus-4-7|claude-3.*haiku"), 2048),
    (re.compile(r"claude-3|(opus|sonnet)-4|sonnet-5(?!-\d\b)"), 1024),
)


class LastRequest(Struct, frozen=True, array_like=True, gc=False):
    """The session's latest answered turn request, which the next one extends."""

    at: float
    generation: int
    input_tokens: int | None
    output_tokens: int | None
    weight: int  # our own estimate of the same prompt and reply


class Diagnosis(Struct, frozen=True):
    cache: CacheOutcome
    reusable_tokens: int | None
    cause: MissCause | None = None
    detail: str | None = None


def cache_seconds(model: ModelSpec) -> float:
    """How long the provider keeps a prefix after the request that last used it. If it does not say, `cache_ttl`."""
    if model.gpt >= EXPLICIT_GPT:
        return 12 * 3600 if '"ttl":"12h"' in model.extra_body else 1800
    if model.gpt:
        return 24 * 3600 if _kept_for_a_day(model) else 300
    return _SERVER_SECONDS.get(model.server) or (3600 if model.cache_ttl == "1h" else 300)


def _kept_for_a_day(model: ModelSpec) -> bool:
    """Whether a GPT model before 5.6 has the longer retention. From 4.1, that is the default, except at Azure."""
    if model.gpt == (5, 5) or '"prompt_cache_retention":"24h"' in model.extra_body:
        return True
    return model.gpt >= (4, 1) and model.server != "azure" and '"prompt_cache_retention"' not in model.extra_body


def minimum_tokens(model: ModelSpec) -> int:
    """The shortest prefix that the provider caches, or 0 if that is not known."""
    if model.claude:
        return next((tokens for pattern, tokens in _CLAUDE_MINIMUMS if pattern.search(model.claude)), 512)
    if model.gpt:
        return _GPT_5_5_INTERVAL if model.gpt == (5, 5) else 1024
    return 4096 if "gemini-3" in model.name else 0


def diagnose(usage: Usage, at: float, prompt: Prompt, last: LastRequest | None) -> Diagnosis:
    """A hit read the previous prompt from cache. Anything less is a miss, even if it read a shared prefix."""
    model, frame = prompt.context.snapshot.model, prompt.context.frame
    extends = last is not None and last.generation >= frame.prefix_since
    reusable = last.input_tokens if last and extends else None
    read = usage.cache_read_tokens
    if read is None:
        return Diagnosis("not_reported", reusable)
    block = _GPT_5_5_INTERVAL if model.gpt == (5, 5) else _BLOCK_TOKENS
    if extends and read and read >= (reusable or 0) - block:
        return Diagnosis("hit", reusable)
    if not read and (size := reusable or usage.input_tokens) and size < (minimum := minimum_tokens(model)):
        return Diagnosis("miss", reusable, "below_minimum", f"{size:,} tokens; this model caches from {minimum:,}")
    if last is None:
        return Diagnosis("miss", None, "first_request")
    if not extends:
        return Diagnosis("miss", None, "rebuild", _since_last_request(frame))
    if (idle := at - last.at) > (lifetime := cache_seconds(model)):
        return Diagnosis("miss", reusable, "ttl_expired", f"idle for {idle:,.0f} s; the cache lasts {lifetime:,.0f} s")
    if model.claude and _brings_first_image(prompt):
        return Diagnosis("miss", reusable, "evicted", "Claude drops its cached messages at the first image")
    return Diagnosis("miss", reusable, "evicted")


def _since_last_request(frame: Frame) -> str:
    backlog = frame.backlog  # a frame of format 1 has none
    triggers, changed = (
        (backlog.triggers, tuple(dict(backlog.versions))) if backlog else ((frame.trigger,), frame.changed)
    )
    return f"trigger: {', '.join(triggers)}; changed: {', '.join(changed) or 'no source'}"


def _brings_first_image(prompt: Prompt) -> bool:
    messages = (*prompt.context.messages[: prompt.length], *prompt.extra)
    *earlier, latest = (bool(images_of(message)) for message in messages)
    return latest and not any(earlier)
