"""The paths that a tool call names, by which nested context files are found."""

import os
import re
from collections.abc import Iterator
from itertools import chain, islice

import orjson

PATHS_PER_CALL = 1000

_SHELL_WORD = re.compile(r""""([^"]*)"|'([^']*)'|((?:\\.|[^\s;|&<>()=`"'\\])++)""")
_PATH_CHARS = 4096


def touched_paths(arguments: str) -> tuple[str, ...]:
    """The paths that a call names. Any word of a shell command may be one; those that are not find no rules."""
    try:
        given = orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return ()
    if not isinstance(given, dict):
        return ()
    texts = {key: value for key, value in given.items() if isinstance(value, str)}
    paths = [texts[key] for key in ("path", "file_path", "workdir") if key in texts]
    named = islice(chain(paths, _shell_paths(texts.get("command", ""), texts.get("workdir", ""))), PATHS_PER_CALL)
    return tuple(dict.fromkeys(path for path in named if len(path) <= _PATH_CHARS))


def _shell_paths(command: str, folder: str) -> Iterator[str]:
    """Each word, from where the last `cd` led. Quotes may hold one name, or a command of their own."""
    previous = ""
    for match in _SHELL_WORD.finditer(command):
        quoted = match[1] or match[2] or ""
        word = quoted or re.sub(r"\\(.)", r"\1", match[3] or "")
        yield (path := os.path.join(folder, word))
        yield from _shell_paths(quoted, folder)
        folder, previous = path[:_PATH_CHARS] if previous in ("cd", "pushd") else folder, word
