"""Reading SOUL.md and other files that go into a prompt. These functions block, and never raise for a bad file."""

import re
from collections.abc import Hashable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ..ports.files import read_text, stamp
from ..values.errors import SourceError
from ..values.events import Notice
from ..values.snapshot import SOUL
from ..values.text import clean, shorten

HERMES_FILES = (".hermes.md", "HERMES.md")
FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)


class Document(Struct, frozen=True):
    name: str
    text: str | None  # None if the file cannot be used
    notices: tuple[Notice, ...] = ()
    stamp: Hashable = None  # of its file, from just before that was read well


def read_soul(key: tuple[str, int], previous: Document | None) -> Document | None:
    folder, limit = key
    return read_document(Path(folder, SOUL), SOUL, limit, known=previous)


def read_document(
    path: Path, name: str, limit: int, project: Path | None = None, known: Document | None = None
) -> Document | None:
    """Read a file and cut it to `limit` characters. The result is None if the file is absent or blank.

    `known` is an earlier result for the same name and limit, which is returned if the file has not changed.
    """
    before = stamp(str(path))
    if known and known.stamp == before and (not project or _stays_in(project, path)):
        return known
    try:
        text = read_text(path) or ""
        if text and project and not _stays_in(project, path):
            raise SourceError(f"{path} is a link that leaves the project")  # a cloned repository could name any secret
    except SourceError as error:
        return Document(name, None, (Notice(name, clean(str(error))),))
    if name in HERMES_FILES:
        text = FRONT_MATTER.sub("", text)
    # A stamp that is an int is an errno, which says nothing of the text that was read after all.
    kept = None if isinstance(before, int) else before
    return replace(cut(name, text.strip(), limit), stamp=kept) if text.strip() else None


def _stays_in(project: Path, path: Path) -> bool:
    """Resolving takes a look at each folder on the way, which a plain file at the project's top does not need."""
    return (path.parent == project and not path.is_symlink()) or path.resolve().is_relative_to(project.resolve())


def cut(name: str, text: str | None, limit: int, notices: tuple[Notice, ...] = ()) -> Document:
    if text and len(text) > limit:
        notices += (Notice(name, f"{name} has {len(text):,} characters and was cut to fit {limit:,}"),)
    return Document(name, text and shorten(text, limit, name), notices)
