"""Which cache and which checks a model's name stands for."""

import re
from typing import Literal

from msgspec import Struct

from .options import SimulatorOptions

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d{1,3})(?:[-.](\d)(?!\d))?(?:-([a-z]+))?")
_GPT = re.compile(r"(?:^|/)(?:gpt-(\d{1,3})(?:\.(\d{1,3}))?|o\d)")

_CLAUDE_MINIMUM = {("opus", 4, 7): 2048, ("opus", 4, 6): 4096, ("opus", 4, 5): 4096, ("haiku", 4, 5): 4096}


class Rules(Struct, frozen=True):
    # anthropic and openai keep whole prefixes, at breakpoints; blocks keeps every full block of the prompt
    cache: Literal["anthropic", "openai", "blocks", "off"]
    minimum: int = 0
    block_tokens: int = 16
    ttl: float | None = None  # of blocks; a breakpoint states its own
    keeps_replies: bool = False  # a server that you run yourself still holds what it generated
    hosted_by_openai: bool = False
    binds_thinking: bool = True
    short_retention: bool = False  # `prompt_cache_retention: in_memory` is on offer


def rules_for(model: str, dialect: str, options: SimulatorOptions) -> Rules:
    family, version = claude(model) or ("", (0, 0))
    binds = not family or version >= ((5, 1) if family in ("fable", "mythos") else (5, 5))
    if options.cache != "auto":
        return Rules(options.cache, block_tokens=options.block_tokens, keeps_replies=True, binds_thinking=binds)
    if family:
        small = version >= (5, 1) or (version == (5, 0) and family != "sonnet")
        return Rules("anthropic", _CLAUDE_MINIMUM.get((family, *version), 512 if small else 1024), binds_thinking=binds)
    if release := gpt(model):
        if release >= (5, 6):
            return Rules("openai", 1024, hosted_by_openai=True)
        interval, ttl = 2048 if release == (5, 5) else 128, 86_400 if release >= (4, 1) else 300
        return Rules("blocks", 1024, interval, ttl, hosted_by_openai=True, short_retention=release != (5, 5))
    if dialect == "anthropic_messages":
        return Rules("anthropic")
    return Rules("blocks", block_tokens=options.block_tokens, ttl=300)


def takes_system_messages(model: str) -> bool:
    family, version = claude(model) or ("", (0, 0))
    return version >= {"opus": (4, 8), "sonnet": (5, 5), "haiku": (5, 5)}.get(family, (0, 0))


def claude(model: str) -> tuple[str, tuple[int, int]] | None:
    """The family and version in `claude-opus-5-5`, `anthropic/claude-opus-5.5` or `claude-3-5-haiku-20241022`."""
    found = _CLAUDE.search(model)
    return (found[1] or found[4] or "claude", (int(found[2]), int(found[3] or 0))) if found else None


def gpt(model: str) -> tuple[int, int] | None:
    """The version in `gpt-5.6-sol` or `openai/gpt-4o`. The o-series has (0, 0)."""
    found = _GPT.search(model)
    return (int(found[1] or 0), int(found[2] or 0)) if found else None
