"""The dialects, by their `model.api_mode`."""

from ..context import Prompt
from .chat import ChatCompletions
from .dialect import Dialect

DIALECTS: dict[str, Dialect] = {"chat_completions": ChatCompletions()}


def encode(prompt: Prompt) -> bytes:
    return DIALECTS[prompt.context.snapshot.model.dialect].encode(prompt)
