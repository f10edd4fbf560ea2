"""Asking for typed output. The schema rides in the user's message, so the cached prefix stays as it is."""

from typing import Any, Protocol

from .transcript import Injection, StoredMessage, UserMessage

CORRECTIONS = 2  # how often a reply that does not fit goes back to the model
CAUSE_CHARS = 1000


class Output(Protocol):
    """One kind of output: how it is asked for, and how it is read."""

    @property
    def asked(self) -> Injection: ...

    def read(self, text: str) -> Any:
        """Make the value that a reply holds. A `ValueError` says why it does not fit, in words for the model."""


def request(schema: str, type_name: str) -> Injection:
    """Word the request. `type_name` lets another process find the Python type, and is never sent."""
    text = "[Give your final answer as one JSON value that fits this JSON Schema, with no other text.]"
    return Injection("output", type_name, f"{text}\n<output_schema>{schema}</output_schema>", basis=schema)


def correction(asked: Injection, cause: str) -> UserMessage:
    """Tell the model why its reply does not fit. The schema is repeated, since a summary may have replaced it."""
    text = f"[That answer cannot be used: {cause[:CAUSE_CHARS]}]\n{asked.text}"
    return UserMessage("", injected=(Injection("output", asked.key, text, asked.basis),), kind="nudge")


def asked_in(message: StoredMessage) -> Injection | None:
    injected = message.injected if isinstance(message, UserMessage) else ()
    return next((item for item in injected if item.kind == "output"), None)


def is_correction(message: StoredMessage) -> bool:
    return isinstance(message, UserMessage) and message.kind == "nudge"
