"""Which reasoning and sampling parameters each model refuses."""

from .rules import claude, gpt
from .wire import RefusalError


def check_claude(model: str, thinking: str, budget: int | None, limit: int | None, temperature: float | None) -> None:
    """Refuse what this Claude model would. `thinking` is that parameter's type, and empty if it was not given."""
    family, version = claude(model) or ("", (0, 0))
    if not family:
        return
    always_thinks = family in ("fable", "mythos") or version >= ((5, 6) if family == "haiku" else (5, 5))
    if (
        (thinking == "enabled" and version >= (4, 7))
        or (thinking == "adaptive" and version < (4, 6))
        or (thinking == "disabled" and always_thinks)
    ):
        raise RefusalError(f'"thinking.type.{thinking}" is not supported for {model}')
    if thinking == "enabled" and not 1024 <= (budget or 0) < (limit or 2**31):
        raise RefusalError("thinking.budget_tokens must be at least 1024, and less than max_tokens")
    fixed = thinking in ("enabled", "adaptive") or (family == "sonnet" and version >= (5, 5))
    if fixed and temperature not in (None, 1):
        raise RefusalError(f"`temperature` may only be 1 for {model} when it thinks")


def check_openai(model: str, effort: str | None, temperature: float | None) -> None:
    """Refuse what this GPT or o-series model would."""
    if (version := gpt(model)) is None:
        return
    if effort == "none" and ("astra" in model or version >= (6, 2)):
        raise RefusalError(f"Unsupported value: 'none' is not supported with {model}.", code="unsupported_value")
    reasons = effort != "none" if effort else version in ((0, 0), (5, 0)) or version >= (5, 5)
    if reasons and temperature not in (None, 1):
        message = "Unsupported parameter: 'temperature' is not supported with this model."
        raise RefusalError(message, code="unsupported_parameter")
