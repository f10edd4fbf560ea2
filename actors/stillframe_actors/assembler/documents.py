"""SOUL.md, a project's context file, and the nested ones. These functions block, and never raise for a bad file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ..ports.files import read_text
from ..values.errors import SourceError
from ..values.events import Notice
from ..values.snapshot import SOUL
from ..values.text import clean, shorten
from ..values.transcript import Injection

NESTED_CHARS = 16_000

FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)

_PROJECT_KINDS = (
    (".hermes.md", "HERMES.md"),
    ("AGENTS.md", "agents.md"),
    ("CLAUDE.md", "claude.md"),
    (".cursorrules",),
)
_NESTED_NAMES = ("AGENTS.md", "agents.md", "CLAUDE.md", "claude.md", ".cursorrules")
_NOT_OURS = frozenset({"node_modules", "site-packages", "vendor", "third_party", ".git", ".venv", "venv"})


class Document(Struct, frozen=True):
    name: str
    text: str | None  # None if the file cannot be used
    notices: tuple[Notice, ...] = ()


def read_soul(key: tuple[str, int], previous: object) -> Document | None:
    folder, limit = key
    return _read(Path(folder, SOUL), SOUL, limit)


def read_project(key: tuple[str, int], previous: object) -> tuple[Document, ...]:
    """The nearest file of the first kind that has one, after any unusable files that would have come first."""
    cwd, limit = Path(key[0]), key[1]
    if not os.path.isdir(cwd):
        return (Document("cwd", None, (Notice("cwd", f"{cwd} is not a folder, so no project file is loaded"),)),)
    folders = _up_to_git_root(cwd)
    found = []
    for names in _PROJECT_KINDS:
        for folder in folders:
            for document in _candidates(folder, names, limit, folders[-1]):
                found.append(document)
                if document.text:
                    return tuple(found)
    return tuple(found)


def _up_to_git_root(cwd: Path) -> list[Path]:
    chain = [cwd, *cwd.parents]
    root = next((index for index, folder in enumerate(chain) if os.path.exists(folder / ".git")), 0)
    return chain[: root + 1]


def _candidates(folder: Path, names: tuple[str, ...], limit: int, project: Path) -> Iterator[Document]:
    if names == (".cursorrules",):
        paths = [folder / names[0], *sorted(folder.glob(".cursor/rules/*.mdc"))]
        parts = [part for path in paths if (part := _read(path, names[0], limit, project))]
        notices = tuple(notice for part in parts for notice in part.notices)
        if parts:
            yield cut(names[0], "\n\n".join(part.text for part in parts if part.text) or None, limit, notices)
        return
    yield from filter(None, (_read(folder / name, name, limit, project) for name in names))


def find_rules(cwd: str, paths: tuple[str, ...]) -> list[Injection | Notice]:
    """Only folders strictly below `cwd` count, after symlinks, and none that holds other people's code."""
    root = Path(os.path.realpath(cwd))
    folders: dict[Path, None] = {}
    for path in paths:
        if "\0" not in path and (target := Path(os.path.realpath(root / path))).is_relative_to(root):
            folder = Path()
            for part in target.relative_to(root).parts:
                folder /= part
                if part in _NOT_OURS or not os.path.isdir(root / folder):
                    break
                folders[folder] = None
    found: list[Injection | Notice] = []
    for folder in folders:
        for name in _NESTED_NAMES:
            if document := _read(root / folder / name, clean(str(folder / name)), NESTED_CHARS, root):
                found += document.notices
                if document.text:
                    text = f"[Rules for this folder, from {document.name}]\n{document.text}"
                    found.append(Injection("rules", document.name, text))
                    break
    return found


def _read(path: Path, name: str, limit: int, project: Path | None = None) -> Document | None:
    """None if the file is absent or blank."""
    try:
        text = read_text(path) or ""
        if text and project and not path.resolve().is_relative_to(project.resolve()):
            raise SourceError(f"{path} is a link that leaves the project")  # a cloned repository could name any secret
    except SourceError as error:
        return Document(name, None, (Notice(name, clean(str(error))),))
    if name in _PROJECT_KINDS[0]:
        text = FRONT_MATTER.sub("", text)
    return cut(name, text.strip(), limit) if text.strip() else None


def cut(name: str, text: str | None, limit: int, notices: tuple[Notice, ...] = ()) -> Document:
    if text and len(text) > limit:
        notices += (Notice(name, f"{name} has {len(text):,} characters and was cut to fit {limit:,}"),)
    return Document(name, text and shorten(text, limit, name), notices)
