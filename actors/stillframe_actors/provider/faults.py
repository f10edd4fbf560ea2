"""Turning a provider's error into ours, keeping keys out of it, and deciding when to try again."""

import base64
import random
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import orjson

from ..values.errors import ContextOverflowError, ProviderError
from ..values.refusals import QUOTA
from ..values.settings import ModelSettings
from ..values.transcript import ToolCall

MAX_WAIT_SECONDS = 60
MAX_MESSAGE_CHARS = 600

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceeds the context window"  # OpenAI
    r"|prompt is too long|exceed context limit|request_too_large"  # Anthropic
    r"|input is too long"  # Bedrock
    r"|exceed_context_size|exceeds the available context size|context size has been exceeded"  # llama.cpp
    r"|maximum (context|prompt) length|context length is only|maximum model length"  # vLLM, OpenRouter, DeepSeek
    r"|input token count.{0,40}exceeds the maximum"  # Gemini
    r"|reduce the length of the messages"  # Groq
    r"|(exceed\w*|(greater|longer|larger) than) "  # Ollama, LM Studio, SGLang, Moonshot
    r"(the |this |max\w* |model'?s? )*(context (length|window|size)|token limit)",
    re.IGNORECASE,
)
# Gemini gives the wait in the error's details, and others only in its message.
_WAIT = re.compile(
    r"(?:retryDelay\W+|(?:retry|try again) (?:in|after) )(?:(\d+)m(?=\d))?([\d.]+) ?(ms|s|seconds?)\b", re.IGNORECASE
)
# An error inside a stream has no status of its own, so its type or code stands for one. The first match counts.
_IMPLIED_STATUSES = (
    (re.compile(r"authentication|api_key", re.I), 401),
    (re.compile(r"permission|residency", re.I), 403),
    (re.compile(r"not_found", re.I), 404),
    (re.compile(r"invalid|bad_?request|unsupported|image|policy|content_filter", re.I), 400),
)


class InvalidCallError(ProviderError):
    """The provider checked the model's tool call against the schema itself, and failed the reply. Groq does."""

    def __init__(self, message: str, status: int | None, generation: object) -> None:
        super().__init__(message, status=status, retryable=True)
        self.call: ToolCall | None = None  # if the error shows it
        with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError, LookupError, TypeError):
            made = orjson.loads(str(generation))
            given = made["arguments"]
            self.call = ToolCall(
                "", str(made["name"]), given if isinstance(given, str) else orjson.dumps(given).decode()
            )
        if not self.call and (found := re.match(r"\s*<function=([\w-]+)", str(generation))):  # as Llama writes a call
            self.call = ToolCall("", found[1], "{}")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    message, fields = _parse(body)
    if 300 <= status < 400 and "location" in headers:  # following it would hand the key to whoever is there
        message = f"a redirect to {headers['location']}, which is not followed; check model.base_url"
    message = message or "no reason given"
    error = _classify(f"the provider answered {status}: {message}", fields, status)
    if (advice := headers.get("x-should-retry")) in ("true", "false") and not isinstance(error, ContextOverflowError):
        error.retryable = advice == "true" and not QUOTA.search(f"{message} {fields}")
    if (wait := _retry_after(headers)) is not None:
        error.retry_after = wait
    if error.retryable and (error.retry_after or 0) > MAX_WAIT_SECONDS:
        error.args = (f"{error} (it asks to wait {error.retry_after:,.0f} s)",)
    return error


def from_stream(data: bytes) -> ProviderError:
    """Read an error that came after a 200."""
    message, fields = _parse(data)
    codes = (fields.get("status_code"), fields.get("code"))
    status = next((int(code) for code in map(str, codes) if re.fullmatch("[45][0-9][0-9]", code)), None)
    kind = f"{fields.get('type')} {fields.get('code')}"
    status = status or next((implied for words, implied in _IMPLIED_STATUSES if words.search(kind)), None)
    return _classify(f"the provider failed during its reply: {message}", fields, status)


def not_a_stream(body: bytes) -> ProviderError:
    """Explain a 200 that held no event."""
    if re.match(rb'[\s\[]*\{\s*("\w+"\s*:\s*"error"|"error")', body):
        return from_stream(body)
    if not body.strip() or body.lstrip().startswith((b":", b"event:", b"data")):
        return cut_short()
    return ProviderError(f"the answer is not an event stream; check model.base_url: {body.decode(errors='replace')}")


def cut_short() -> ProviderError:
    return ProviderError("the provider's stream ended before the reply did", retryable=True)


def _parse(body: bytes) -> tuple[str, dict[str, Any]]:
    """Find an error's message and its fields, however it is wrapped."""
    try:
        value = orjson.loads(body)
    except orjson.JSONDecodeError:
        return body.decode(errors="replace").strip(), {}
    if isinstance(value, list) and value:
        value = value[0]
    for key in ("x_groq", "error"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    if not isinstance(value, dict):
        return str(value), {}
    message = str(value.get("message") or value.get("detail") or value)
    with suppress(LookupError, TypeError):  # OpenRouter's own message is only "Provider returned error"
        message += f": {value['metadata']['raw']}"
    return message, value


def _classify(message: str, fields: dict[str, Any], status: int | None) -> ProviderError:
    evidence = " ".join([message, *(str(fields.get(key)) for key in ("type", "code", "details"))])
    # OpenAI's 429 for one request that is over the limit for a whole minute would come again after any wait.
    if status == 413 or ("Request too large" in message if status == 429 else _OVERFLOW.search(evidence)):
        return ContextOverflowError(message, status=status)
    if fields.get("code") == "tool_use_failed":
        return InvalidCallError(message, status, fields.get("failed_generation"))
    retryable = (not status or status in (408, 409, 429) or status >= 500) and not QUOTA.search(evidence)
    return ProviderError(message, status=status, retryable=retryable, retry_after=_stated_wait(evidence))


def _stated_wait(evidence: str) -> float | None:
    """The longest wait that an error's body asks for, in seconds."""
    with suppress(ValueError):
        waits = [
            float(minutes or 0) * 60 + float(number) * (0.001 if unit == "ms" else 1)
            for minutes, number, unit in _WAIT.findall(evidence)
        ]
        return max(waits, default=None)
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) * unit) < float("inf"):
                return seconds
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after")):
            return max(mktime_tz(date) - time.time(), 0)
    return None


def delay(error: ProviderError, retries: int) -> float | None:
    """Seconds until the next attempt, spread so that those who failed together do not return together."""
    if not error.retryable or (error.retry_after or 0) > MAX_WAIT_SECONDS:
        return None
    if error.retry_after is not None:
        return error.retry_after * random.uniform(1, 1.25)
    return 0.5 * 2.0 ** min(retries, 4) * random.uniform(0.5, 1)


def make_safe(error: ProviderError, settings: ModelSettings) -> None:
    """Leave one short printable line, without any credential that the provider echoed."""
    text = str(error)
    for secret in sorted(set(filter(None, _secrets(settings))), key=len, reverse=True):
        for form in (secret, quote(secret, safe="")):
            # A placeholder key such as "x" is no reason to blank that letter in every word.
            text = re.sub(re.escape(form) if len(form) >= 8 else rf"\b{re.escape(form)}\b", "[redacted]", text)
    line = " ".join(text.split())[:MAX_MESSAGE_CHARS]
    error.args = ("".join(char if char.isprintable() else "\ufffd" for char in line),)


def _secrets(settings: ModelSettings) -> Iterator[str]:
    yield settings.api_key
    url = urlsplit(settings.base_url)
    if url.username or url.password:
        user, password = unquote(url.username or ""), unquote(url.password or "")
        yield from (password or user, base64.b64encode(f"{user}:{password}".encode()).decode())
    for name, value in (*settings.extra_headers.items(), *parse_qsl(url.query)):
        if len(value) >= 8 or re.search("key|token|auth|secret", name, re.IGNORECASE):
            yield from (value, value.removeprefix("Bearer ").removeprefix("Basic "))
