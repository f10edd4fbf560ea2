"""A project's context files, and the nested ones. These functions block, and never raise for a bad file."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..ports.files import is_absent
from ..values.events import Notice
from ..values.text import clean
from ..values.transcript import Injection
from .documents import HERMES_FILES, Document, cut, read_document
from .imports import MARK, Imports

NESTED_CHARS = 16_000

_AGENTS, _CLAUDE = ("AGENTS.md", "agents.md"), ("CLAUDE.md", "claude.md")
_PROJECT_KINDS = (HERMES_FILES, _AGENTS, _CLAUDE, (".cursorrules",))
_NESTED_NAMES = (*_AGENTS, *_CLAUDE, ".cursorrules")
_NOT_OURS = frozenset({"node_modules", "site-packages", "vendor", "third_party", ".git", ".venv", "venv"})


def read_project(key: tuple[str, str | None, int], previous: tuple[Document, ...] | None) -> tuple[Document, ...]:
    """Read the files of the first kind that has any, outermost first, after unusable ones that would have won.

    `key` holds the working folder, the agent's home and the most characters to take from one file.
    """
    cwd, home, limit = Path(key[0]), key[1], key[2]
    if not os.path.isdir(cwd):
        return (Document("cwd", None, (Notice("cwd", f"{cwd} is not a folder, so no project file is loaded"),)),)
    folders = _up_to_git_root(cwd)
    unusable: list[Document] = []
    known = {document.name: document for document in previous or ()}
    for names in _PROJECT_KINDS:
        for level, folder in enumerate(folders):
            for nearest in _candidates(folder, names, limit, folders[-1], known):
                if not nearest.text:
                    unusable.append(nearest)
                    continue
                files = [*_outer_files(folders, level, names, limit), (folder / nearest.name, nearest)]
                if names != _CLAUDE:
                    return (*unusable, *(file for _, file in files))
                imports = Imports(folders[-1], cwd, home, limit)
                return (*unusable, *(found for path, file in files for found in _with_imports(path, file, imports)))
    return tuple(unusable)


def is_nearest(document: Document) -> bool:
    """Whether this is neither a file further up nor an import. Snapshots of revision 0 hold no others."""
    return not document.name.startswith(("../", MARK))


def _outer_files(
    folders: list[Path], level: int, names: tuple[str, ...], limit: int
) -> Iterator[tuple[Path, Document]]:
    """Yield the files above `folders[level]`, which holds the nearest. They add to a file in the working folder."""
    for above in range(len(folders) - 1, level, -1) if names in (_AGENTS, _CLAUDE) else ():
        for name in names:
            path, source = folders[above] / name, "../" * above + name
            if document := read_document(path, source, limit, folders[-1]):
                passed_over = Notice(source, clean(f"{path} is not loaded, since {folders[level]} has a nearer file"))
                yield path, Document(source, "", (passed_over,)) if level else document
                break


def _with_imports(path: Path, document: Document, imports: Imports) -> list[Document]:
    return [document, *(imports.of(path, document.text) if document.text and path.name in _CLAUDE else ())]


def _up_to_git_root(cwd: Path) -> list[Path]:
    chain = [str(cwd)]
    while not os.path.exists(f"{chain[-1]}/.git"):
        if (parent := os.path.dirname(chain[-1])) == chain[-1]:
            return [cwd]
        chain.append(parent)
    return list(map(Path, chain))


def _candidates(
    folder: Path, names: tuple[str, ...], limit: int, project: Path, known: dict[str, Document]
) -> Iterator[Document]:
    if names == (".cursorrules",):
        paths = [folder / names[0], *sorted(folder.glob(".cursor/rules/*.mdc"))]
        parts = [part for path in paths if (part := read_document(path, names[0], limit, project))]
        notices = tuple(notice for part in parts for notice in part.notices)
        if parts:
            yield cut(names[0], "\n\n".join(part.text for part in parts if part.text) or None, limit, notices)
        return
    present = (name for name in names if not is_absent(f"{folder}/{name}"))
    yield from filter(None, (read_document(folder / name, name, limit, project, known.get(name)) for name in present))


def find_rules(cwd: str, paths: tuple[str, ...], home: str | None) -> list[Injection | Notice]:
    """Read the rules of the folders on the way to each path.

    Only folders strictly below `cwd` count, after symlinks, and none that holds other people's code.
    """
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
            if document := read_document(root / folder / name, clean(str(folder / name)), NESTED_CHARS, root):
                parts = _with_imports(root / folder / name, document, Imports(root, root, home, NESTED_CHARS))
                found += (notice for part in parts for notice in part.notices)
                if document.text:
                    texts = (f"[Rules for this folder, from {part.name}]\n{part.text}" for part in parts if part.text)
                    found.append(Injection("rules", document.name, "\n\n".join(texts)))
                    break
    return found
