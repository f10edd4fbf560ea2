"""Matching a shell command against the patterns of `approvals.deny`.

This stops a model from running a command by mistake. It is no sandbox: a script can hide any command.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_QUOTING = re.compile(r"""\\\n|["'\\]""")
_BETWEEN_COMMANDS = re.compile(r"[;&|\n()`]")


def denied_by(command: str, patterns: Iterable[str]) -> str | None:
    """Return the first pattern that matches the command, or any command inside it, ignoring case and quoting.

    A match may begin at any word, so that `sudo`, `bash -c` or a full path in front makes no difference.
    """
    plain = _QUOTING.sub("", command)
    forms = {" ".join(("", *text.lower().split())) for text in (command, plain, *_BETWEEN_COMMANDS.split(plain))}
    for pattern in patterns:
        glob = "*[ /;&|(`]" + " ".join(pattern.lower().split())
        if any(fnmatchcase(form, glob) for form in forms):
            return pattern
    return None
