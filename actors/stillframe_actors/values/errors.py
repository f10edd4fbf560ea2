"""Every error that Stillframe raises on purpose.

StillframeError
├── UsageError                the caller passed something that cannot work
│   ├── TurnConflictError
│   └── NotTheClientsError
├── ConfigError
├── SourceError               a file that feeds the prompt cannot be used
├── MemoryWriteError
├── SessionNotFoundError
├── SupersededError           another runtime took the session during a turn
├── ProviderError
│   └── ContextOverflowError
├── OutputError               the reply never fitted the type that was asked for
├── CompressionError
│   └── NothingToSummariseError
├── StoreError
├── OverloadedError
├── BudgetError
├── ToolError                 raised by tools; its text goes to the model
├── ClosedError
└── ActorCrashedError
"""


class StillframeError(Exception):
    """The base of all Stillframe errors. Its text is one line, fit to show to a user."""


class UsageError(StillframeError, ValueError):
    """An argument is wrong, or the call is not allowed from where it was made."""


class TurnConflictError(UsageError):
    """The call conflicts with a turn: a reused `turn_id`, another decision, or a rewind or handoff at a wrong time."""


class NotTheClientsError(UsageError):
    """A client of the server tried to answer a call that is the host's to answer."""


class ConfigError(StillframeError):
    """The configuration is invalid or incomplete."""


class SourceError(StillframeError):
    """A file exists but cannot be read as text. A file that is merely absent is not an error."""


class MemoryWriteError(StillframeError):
    """A memory write was refused or failed, and the file is as it was.

    `entries` holds the current entries when seeing them helps to retry.
    """

    def __init__(self, message: str, entries: tuple[str, ...] | None = None) -> None:
        super().__init__(message)
        self.entries = entries


class SessionNotFoundError(StillframeError):
    """The profile has no session with this ID."""

    @classmethod
    def of(cls, profile: str | None, session_id: str) -> "SessionNotFoundError":
        return cls(
            f"no session {session_id!r} in " + ("the root profile" if profile is None else f"profile {profile!r}")
        )


class SupersededError(StillframeError):
    """Another runtime claimed the session mid-turn. Sending again reloads it."""


class ProviderError(StillframeError):
    """The provider could not be reached, refused the request, or broke off its reply."""

    def __init__(
        self, message: str, *, status: int | None = None, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after


class ContextOverflowError(ProviderError):
    """The request does not fit the model's window, and compression could not make it fit."""


class OutputError(StillframeError):
    """The model's reply does not fit `output`, even after corrections. `text` is that reply, which is in history."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class CompressionError(StillframeError):
    """No summary could be made. History and snapshot are unchanged."""


class NothingToSummariseError(CompressionError):
    """An automatic compression found too little that could leave the context. No request was made."""


class StoreError(StillframeError):
    """The session store cannot be opened, read or written."""


class OverloadedError(StillframeError):
    """A documented limit is reached. Nothing was changed; try again later."""


class BudgetError(StillframeError):
    """A budget is used up, so the model was not asked. History stays valid.

    `budget` is its key, such as "daily_usd". `limit` and `spent` are in US dollars. `retry_after` is the number of
    seconds until it starts again, or None for a turn's.
    """

    def __init__(
        self, message: str, *, budget: str = "", limit: float = 0, spent: float = 0, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.budget, self.limit, self.spent, self.retry_after = budget, limit, spent, retry_after


class ToolError(StillframeError):
    """Raise this in a tool to tell the model what went wrong."""


class ClosedError(StillframeError):
    """The runtime is not running, or stopped before it could answer."""


class ActorCrashedError(StillframeError):
    """A bug in Stillframe failed this request. The actor starts again from the store."""
