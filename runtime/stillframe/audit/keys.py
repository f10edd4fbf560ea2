"""Keeping keys out of reports and saved logs. Headers are never kept, but a key can also be in a prompt."""

import hashlib
import re
from collections.abc import Mapping

from ..config.saved import VENDOR_KEY

_KEY = re.compile(VENDOR_KEY.encode())
_FIELD = re.compile(rb'("(?:authorization(?:_token)?|(?:x-)?api[-_]key)"\s*:\s*")((?:[^"\\]|\\.)+)', re.IGNORECASE)
_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_SHORTEST = 12  # a shorter key is a placeholder such as "any", which prompts also hold as an ordinary word


def without_keys(body: bytes, headers: Mapping[str, str] | None = None) -> bytes:
    """Replace the request's own key, and whatever looks like one. Different keys stay different."""
    for name in _HEADERS:
        key = (headers or {}).get(name, "").rpartition(" ")[2].encode("latin-1")
        if len(key) >= _SHORTEST:
            body = body.replace(key, _stand_in(key))
    body = _KEY.sub(lambda found: found[0] if _within_word(found) else _stand_in(found[0]), body)
    return _FIELD.sub(lambda found: found[1] + _stand_in(found[2]), body)


def _within_word(found: re.Match[bytes]) -> bool:
    """Whether a match is only a part of a word.

    As in "task-with-a-very-long-name". The letter of an escape, such as JSON's newline, starts no word.
    """
    before = found.string[max(found.start() - 2, 0) : found.start()]
    return before[-1:].isalpha() and before[:1] != b"\\"


def _stand_in(key: bytes) -> bytes:
    return b"KEY_%b" % hashlib.sha256(key).hexdigest()[:6].encode()
