"""The request fields that control reasoning, and the temperature, which a reasoning model refuses.

`model.reasoning_effort` has one scale, and each dialect has a field of its own for it. Where a model reasons and
would hide that, its summary is asked for, so that `ReasoningDelta` events stream.
"""

import re

import orjson

from ...values.events import Notice
from ...values.snapshot import ModelSpec

# Claude before 4.6 takes a number of tokens instead of an effort.
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 4096, "high": 8192, "xhigh": 12_288, "max": 15_360}
_O_SERIES = re.compile(r"(^|/)o\d\b")


def messages_fields(model: ModelSpec, max_tokens: int) -> dict[str, object]:
    effort, version = model.reasoning_effort, model.claude_version
    if not effort:
        return _adaptive(model) if version >= (5, 0) and _shows_summaries(model) else {}
    if effort == "none" and not _always_thinks(model):
        return {"thinking": {"type": "disabled"}}
    if version < (4, 6):
        budget = min(_BUDGETS[effort], max_tokens - 1)  # it must be less than the limit, and 1,024 at least
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= _BUDGETS["minimal"] else {}
    effort = {"none": "low", "minimal": "low", "xhigh": "xhigh" if version > (4, 6) else "high"}.get(effort, effort)
    return {**_adaptive(model), "output_config": {"effort": effort}}


def _adaptive(model: ModelSpec) -> dict[str, object]:
    return {"thinking": {"type": "adaptive", **({} if "summary" in model.without else {"display": "summarized"})}}


def _always_thinks(model: ModelSpec) -> bool:
    """Whether the model refuses to have its reasoning turned off."""
    if model.gpt:
        return model.gpt >= (6, 2) or "astra" in model.name
    if "fable" in model.claude or "mythos" in model.claude:
        return True
    return model.claude_version >= ((5, 6) if "haiku" in model.claude else (5, 5))


def _openai_effort(model: ModelSpec) -> str:
    return "low" if model.reasoning_effort == "none" and _always_thinks(model) else model.reasoning_effort


def responses_fields(model: ModelSpec) -> dict[str, object]:
    reasoning = {"effort": _openai_effort(model)} if model.reasoning_effort else {}
    if _openai_reasons(model) and _shows_summaries(model):
        reasoning["summary"] = "auto"
    return {"reasoning": reasoning} if reasoning else {}


def chat_fields(model: ModelSpec) -> dict[str, object]:
    if not (effort := _openai_effort(model)):
        return {}
    return {"reasoning": {"effort": effort}} if model.server == "openrouter" else {"reasoning_effort": effort}


def _shows_summaries(model: ModelSpec) -> bool:
    """Whether to ask for a summary of the reasoning. The simulator has none to show unless an effort is set."""
    wanted = model.server != "simulator" or bool(model.reasoning_effort)
    return model.revision > 0 and wanted and "summary" not in model.without


def _openai_reasons(model: ModelSpec) -> bool:
    """Whether an OpenAI model will reason. GPT-5.1 to 5.4 do so only when asked, and GPT-5 Chat never does."""
    extra = orjson.loads(model.extra_body)
    nested = extra["reasoning"].get("effort") if isinstance(extra.get("reasoning"), dict) else None
    if effort := nested or extra.get("reasoning_effort") or _openai_effort(model):
        return bool(effort != "none")
    first = model.gpt == (5, 0) and "-chat" not in model.name
    return first or model.gpt >= (5, 5) or bool(_O_SERIES.search(model.name))


def temperature(model: ModelSpec) -> float | None:
    """The temperature to send, which is none for a model that would refuse it."""
    if model.temperature is None or not model.revision:
        return model.temperature
    if model.claude:
        refuses = model.claude_version >= (4, 7) or model.reasoning_effort not in ("", "none")
    else:
        refuses = bool(model.gpt or _O_SERIES.search(model.name)) and _openai_reasons(model)
    return None if refuses or "temperature" in model.without else model.temperature


def notices(model: ModelSpec) -> tuple[Notice, ...]:
    """Report what the settings ask for and the request leaves out."""
    found = []
    if temperature(model) != model.temperature:
        found.append(f"the temperature was left out, since {model.name} refuses it")
    if model.reasoning_effort == "none" and _always_thinks(model):
        found.append(f"{model.name} cannot stop reasoning, so its lowest effort was asked for")
    return tuple(Notice("model", text) for text in found)
