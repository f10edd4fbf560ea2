"""The dialects, by their `model.api_mode`."""

from ...values.context import Prompt
from . import anthropic, anthropic_stream, chat, chat_stream, responses, responses_stream
from .base import Dialect, bearer

DIALECTS = {
    "chat_completions": Dialect("/chat/completions", bearer, chat.encode, chat_stream.ChatDecoder),
    "anthropic_messages": Dialect("/messages", anthropic.headers, anthropic.encode, anthropic_stream.MessagesDecoder),
    "responses": Dialect("/responses", bearer, responses.encode, responses_stream.ResponsesDecoder),
}


def encode(prompt: Prompt) -> bytes:
    return DIALECTS[prompt.context.snapshot.model.dialect].encode(prompt, [])
