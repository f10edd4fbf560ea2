"""The sampling settings that a client of the server asks for, and which of them a model is known to take."""

import re

import orjson
from msgspec.structs import replace

from .snapshot import SELF_HOSTED, ModelSpec

Sampling = tuple[tuple[str, int | float], ...]  # by their names in Chat Completions


def takes(model: ModelSpec) -> tuple[str, ...]:
    """Providers refuse a field that they do not know, so a doubtful one is left out."""
    names: tuple[str, ...] = ("temperature", "max_tokens")
    if model.claude or model.gpt >= (5,) or re.search(r"(^|/)o\d\b", model.name):
        return names
    names += ("top_p",)
    if model.dialect != "chat_completions" or model.server in ("gemini", "mistral"):
        return names
    names += ("seed", "frequency_penalty", "presence_penalty")
    return (*names, "top_k", "min_p") if model.provider in SELF_HOSTED else names


def with_sampling(model: ModelSpec, sampling: Sampling) -> ModelSpec:
    """The model, with those of the settings that it takes."""
    if not sampling:
        return model
    asked = {name: value for name, value in sampling if name in takes(model)}
    temperature, limit = asked.pop("temperature", model.temperature), asked.pop("max_tokens", None)
    extra = orjson.dumps(orjson.loads(model.extra_body) | asked, option=orjson.OPT_SORT_KEYS).decode()
    return replace(model, temperature=temperature, max_tokens=int(limit or 0) or model.max_tokens, extra_body=extra)
