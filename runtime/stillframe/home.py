"""The layout of a home, which is Hermes Agent's: where profiles live, and how their folders are named.

The functions that touch the disk block.
"""

import hashlib
import os
import re
import shutil
from pathlib import Path

from stillframe_actors.values.errors import StoreError, UsageError

DATABASE = "stillframe.db"

_NAME_FILE = ".profile-name"
_HERMES_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_RESERVED = frozenset({"hermes", "default", "test", "tmp", "root", "sudo"})


def profile_key(name: str | None) -> str:
    """The profile's folder name. Any other name than Hermes allows is hashed, so none can act as a path."""
    if name is None:
        return ""
    if not isinstance(name, str) or not name:
        raise UsageError(f"profile must be a non-empty string, or None for the root, not {name!r}")
    if _HERMES_NAME.fullmatch(name) and name not in _RESERVED:
        return name
    hint = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:24]
    return f"_{hint}-{hashlib.sha256(_name_bytes(name)).hexdigest()[:32]}"


def profile_folder(root: Path, name: str | None) -> Path:
    return folder_of(root, profile_key(name))


def folder_of(root: Path, key: str) -> Path:
    return root / "profiles" / key if key else root


def create_profile(root: Path, name: str | None) -> None:
    folder = profile_folder(root, name)
    try:
        for level in (root,) if name is None else (root, folder.parent, folder):  # parents would not get the mode
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        if name is not None and folder.name != name and not (folder / _NAME_FILE).exists():
            (folder / _NAME_FILE).touch(mode=0o600)
            (folder / _NAME_FILE).write_bytes(_name_bytes(name))
    except OSError as error:
        raise StoreError(f"{folder} cannot be created: {error.strerror}") from error


def list_profiles(root: Path) -> list[str]:
    names = []
    for folder in root.glob("profiles/*/"):
        named = folder / _NAME_FILE
        name = named.read_text(encoding="utf-8", errors="surrogatepass") if named.is_file() else folder.name
        if name and profile_key(name) == folder.name:
            names.append(name)
    return sorted(names)


def erase_profile(root: Path, name: str) -> None:
    """Remove a profile's folder. Hermes's own history is not ours to delete, so a state.db stays in it."""
    folder = profile_folder(root, name)
    try:
        for path in folder.iterdir() if folder.is_dir() else ():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif not path.name.startswith("state.db"):
                path.unlink()
        if folder.is_symlink():
            folder.unlink()
        elif folder.is_dir() and not os.listdir(folder):
            folder.rmdir()
    except OSError as error:
        raise StoreError(f"{error.filename} cannot be deleted: {error.strerror}") from error


def _name_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")
