"""Errors as HTTP answers, in OpenAI's shape on every route."""

import logging
import math

import msgspec
from msgspec import Struct
from starlette.responses import Response

from stillframe_actors.values import errors

log = logging.getLogger("stillframe.server")

# The first match counts. An error without a stand-in speaks only of the caller's own input, so any key may read it.
_KINDS: tuple[tuple[type[Exception], int, str, str | None], ...] = (
    (errors.TurnConflictError, 409, "turn_conflict", None),
    (errors.NotTheClientsError, 403, "forbidden", None),
    (errors.UsageError, 400, "invalid_request", None),
    (errors.SessionNotFoundError, 404, "session_not_found", None),
    (errors.MemoryWriteError, 422, "memory_refused", None),
    (errors.OverloadedError, 429, "overloaded", None),
    (errors.SupersededError, 503, "superseded", None),
    (errors.ClosedError, 503, "closed", None),
    (errors.ContextOverflowError, 400, "context_length_exceeded", "the request does not fit the model's window"),
    (errors.ProviderError, 502, "provider_error", "the model's provider failed"),
    (errors.OutputError, 502, "output_invalid", None),
    (errors.CompressionError, 502, "compression_failed", "no summary could be made, and the session is unchanged"),
    (errors.StoreError, 503, "store_error", "the store failed"),
    (errors.SourceError, 500, "source_error", "a file of this profile cannot be read"),
    (errors.ConfigError, 500, "config_error", "the server's configuration is invalid or incomplete"),
)


class ErrorDetail(Struct):
    message: str
    type: str
    code: str
    param: str | None


class ErrorBody(Struct):
    error: ErrorDetail


class Problem(Exception):
    def __init__(
        self, status: int, code: str, message: str, *, param: str | None = None, wait: float = 1, final: bool = False
    ) -> None:
        """`final` tells the SDKs of OpenAI and Anthropic not to try again by themselves."""
        super().__init__(message)
        self.status, self.wait, self.final = status, wait, final
        self.detail = ErrorDetail(message, "invalid_request_error" if status < 500 else "server_error", code, param)

    def response(self) -> Response:
        headers = {"x-should-retry": "false"} if self.final else {}
        if self.status in (429, 503):
            headers["retry-after"] = str(math.ceil(self.wait))
        elif self.status == 401:
            headers["www-authenticate"] = "Bearer"
        return Response(msgspec.json.encode(ErrorBody(self.detail)), self.status, headers, "application/json")


def invalid(message: str, param: str | None = None) -> Problem:
    return Problem(400, "invalid_request", message, param=param)


def explain(error: Exception, owner: bool) -> Problem:
    """Turn an error into an HTTP answer.

    The text of a failure on our side can hold paths, URLs or part of a key, so only the owner gets it.
    """
    if isinstance(error, Problem):
        return error
    if isinstance(error, errors.BudgetError):
        return Problem(429, "budget_exceeded", str(error), wait=error.retry_after or 1, final=True)
    if isinstance(error, errors.MemoryWriteError) and error.__cause__:  # it failed, as opposed to being refused
        error = errors.StoreError(str(error))
    for kind, status, code, stand_in in _KINDS:
        if isinstance(error, kind):
            if stand_in:
                log.warning("%s: %r", code, str(error))
            message = str(error) if owner or not stand_in else f"{stand_in}; the server's log has the cause"
            if isinstance(error, errors.ProviderError) and error.status in (429, 503, 529):
                return Problem(503, "provider_overloaded", message, wait=error.retry_after or 1)
            return Problem(status, code, message)
    log.error("a request crashed", exc_info=error)
    return Problem(500, "internal_error", "the server failed; its log has the cause")
