"""The files that a CLAUDE.md imports with `@path`. These functions block, and never raise for a bad file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..values.events import Notice
from ..values.text import clean
from .documents import Document, read_document

MARK = "@"  # begins the name of an imported source, so that it cannot take another source's name
DEPTH = 5
FILES = 50

# Code is matched only to be passed over.
_MENTION = re.compile(
    r"^[ \t]*+(?P<fence>```|~~~).*?(?:^[ \t]*+(?P=fence)|\Z)|`[^`\n]*+`|(?<![^\s(])@(?P<path>(?:\\ |[^\s`\0]){1,1000})",
    re.MULTILINE | re.DOTALL,
)
_PLAINLY_A_FILE = re.compile(r"\.{1,2}/|~/|.*\.(?:md|mdc|txt)$")  # unlike "@ada" or "@types/node"


class Imports:
    """Follows imports inside one project. Together they get `limit` characters, and each file is read once."""

    def __init__(self, project: Path, cwd: Path, home: str | None, limit: int) -> None:
        self._project, self._cwd = Path(os.path.realpath(project)), Path(os.path.realpath(cwd))
        self._home = Path(os.path.realpath(home)) if home else None
        self._room = limit
        self._seen: set[Path] = set()

    def of(self, path: Path, text: str, depth: int = 1) -> Iterator[Document]:
        """Yield what the file at `path` imports, depth first. One that is refused has no text, and a notice."""
        self._seen.add(Path(os.path.realpath(path)))
        for written in dict.fromkeys(_mentions(text)):
            target = Path(os.path.realpath(path.parent / os.path.expanduser(written)))
            exists = os.path.isfile(target)
            if target in self._seen or len(self._seen) > FILES + 1 or not (exists or _PLAINLY_A_FILE.match(written)):
                continue
            self._seen.add(target)
            if refusal := self._refusal(target, exists, depth):
                name = clean(MARK + written)
                yield Document(name, "", (Notice(name, clean(f"{path} imports {written}, but {refusal}")),))
            elif document := read_document(target, clean(MARK + os.path.relpath(target, self._cwd)), self._room):
                self._room -= len(document.text or "")
                yield document
                yield from self.of(target, document.text or "", depth + 1)

    def _refusal(self, target: Path, exists: bool, depth: int) -> str | None:
        """Say why a file may not be imported, if so.

        A cloned repository, or a model that can write files, could name any secret.
        """
        if not target.is_relative_to(self._project):
            return "that is outside the project"
        if not exists:
            return "there is no such file"
        if target.name.startswith(".env") or ".git" in target.relative_to(self._project).parts or self._private(target):
            return "that file is private"
        if depth > DEPTH:
            return f"imports nest at most {DEPTH} deep"
        if len(self._seen) > FILES + 1 or self._room <= 0:
            return "the imports before it have used up the room"
        return None

    def _private(self, target: Path) -> bool:
        """Whether it is in the agent's home, other than in a work folder there that the session was given."""
        if not self._home or not target.is_relative_to(self._home):
            return False
        if not (target.is_relative_to(self._cwd) and self._cwd.is_relative_to(self._home)):
            return True
        parts = self._cwd.relative_to(self._home).parts
        below_profile = parts[2:] if parts[:1] == ("profiles",) else parts
        return below_profile[:1] in ((), ("memories",))


def _mentions(text: str) -> Iterator[str]:
    for match in _MENTION.finditer(text):
        if path := (match["path"] or "").replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)"):
            yield path
