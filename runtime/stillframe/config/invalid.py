"""Saying which setting a validation error is about. No I/O."""

import re

_LOCATED = re.compile(r"(?P<problem>.*) - at (?P<key>`key` in )?`\$\.?(?P<path>.*)`", re.DOTALL)


def locate(error: Exception) -> tuple[str, str]:
    """Split msgspec's message into the dotted path of the value, which may be empty, and what is wrong with it."""
    found = _LOCATED.fullmatch(str(error))
    if not found:
        return "", str(error).replace("`", "")
    problem = "a key is not text; put it in quotes" if found["key"] else found["problem"].replace("`", "")
    return found["path"].replace("[...]", ""), problem
