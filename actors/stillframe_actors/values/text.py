"""Small operations on text that every actor needs."""

import hashlib


def clean(text: str) -> str:
    """Replace lone surrogates, which no UTF-8 encoder accepts, with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def digest(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:32]


def shorten(text: str, limit: int, name: str) -> str:
    """Keep the head and tail of an oversized text, with a marker where the middle was."""
    if len(text) <= limit:
        return text
    head, tail = limit * 7 // 10, limit * 2 // 10
    marker = f"\n\n[... {len(text) - head - tail:,} characters of {name} were cut here ...]\n\n"
    return text[:head] + marker + text[len(text) - tail :]


def estimate_tokens(text: str) -> int:
    """About four ASCII characters to a token, and one CJK character. Reported usage corrects it."""
    wide = 0 if text.isascii() else len(text.encode()) - len(text)
    return len(text) // 4 + wide * 2 // 5
