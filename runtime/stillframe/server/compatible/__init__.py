"""The OpenAI-compatible routes. Each reads its own dialect into an `Ask`, and words the turn in that dialect."""

from . import chat, models, responses

OPERATIONS = (*chat.OPERATIONS, *responses.OPERATIONS, *models.OPERATIONS)
