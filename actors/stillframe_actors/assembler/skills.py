"""Skills in the SKILL.md format: finding them and loading one."""

import os
import re
import sys
from collections.abc import Hashable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import orjson
from msgspec import Struct

from ..ports.files import parse_yaml, read_text, stamp
from ..values.errors import SourceError
from ..values.events import Notice
from ..values.snapshot import SKILLS
from ..values.text import clean, shorten
from ..values.transcript import Injection
from .documents import FRONT_MATTER

DESCRIPTION_CHARS = 1024  # the most that the format allows
SKILL_CHARS = 100_000
MAX_DEPTH = 6
LISTED_FILES = 100

_SKIPPED = frozenset({"node_modules", "venv", "__pycache__", "site-packages"})
_PLATFORM = {"darwin": "macos"}.get(sys.platform, sys.platform)
_PROSE_FIELD = re.compile(
    r"""^(?!platforms:|metadata:|name:(?!.*:\ ))([\w-]++):[ \t]++
    (?![#&] | (?:[>|][-+\d]*+ | "(?:[^"\\]|\\[\s\S])*+" | '(?:[^']|'')*+') [ \t]*+(?:\#.*)?$)  # meant as YAML
    (\S.*+(?:\n++[ \t].*+)*+)  # the value, with its indented lines""",
    re.MULTILINE | re.VERBOSE,
)


class Skill(Struct, frozen=True):
    name: str
    category: str
    description: str
    folder: str
    requires_tools: frozenset[str] = frozenset()
    fallback_for_tools: frozenset[str] = frozenset()


# By the path of each SKILL.md: its stamp, and the skill, the reason it is unusable, or None if it is for elsewhere.
# Each other folder that was searched is there too, with its stamp and None.
Scan = dict[str, tuple[Hashable, Skill | Notice | None]]


def slug(name: str) -> str:
    return re.sub(r"[\s_]+", "-", name.strip().lower())


def scan(root: str, previous: Scan | None) -> Scan:
    """Find the skills below a folder. This blocks.

    A usable file is parsed only if its stamp changed. If no stamp did, no folder is listed, and `previous` is returned.
    """
    previous = previous or {}
    unchanged = {  # A failure may pass with no change to a stamp, so it never holds. An int stamp is an errno.
        path: known
        for path, known in previous.items()
        if stamp(path) == known[0] and type(known[0]) is not int and type(known[1]) is not Notice
    }
    if previous and len(unchanged) == len(previous):
        return previous
    found: Scan = {}
    for path, category in _skill_files(root, (), found):
        found[path] = unchanged.get(path) or (stamp(path), _parse(Path(path), category))
    return previous if found == previous else found


def scan_external(root: str, previous: Scan | None) -> Scan:
    if os.path.isdir(root):
        return scan(root, previous)
    return {root: (None, Notice(SKILLS, clean(f"skills.external_dirs: {root} is not a folder")))}


def _skill_files(folder: str, trail: tuple[str, ...], found: Scan) -> Iterator[tuple[str, str]]:
    """Yield each SKILL.md with its category, and note in `found` each folder that has none."""
    before = stamp(folder)
    if trail and os.path.lexists(path := f"{folder}/SKILL.md"):
        yield path, "/".join(trail[:-1])
        return
    found[folder] = before, None
    if len(trail) < MAX_DEPTH:
        try:
            with os.scandir(folder) as entries:
                names = sorted(entry.name for entry in entries if _may_lead_to_skill(entry))
        except NotADirectoryError:
            return
        except FileNotFoundError:
            if os.path.islink(folder):
                yield f"{folder}/SKILL.md", ""
            return
        except OSError:  # parsing this path will name the cause
            yield f"{folder}/SKILL.md", ""
            return
        for name in names:
            if trail and name.lower() == "skill.md":
                yield f"{folder}/SKILL.md", ""
            elif _searched(name):
                yield from _skill_files(f"{folder}/{name}", (*trail, name), found)


def _may_lead_to_skill(entry: os.DirEntry[str]) -> bool:
    """Whether an entry is worth looking into.

    A link is not followed here, so that a broken one does not cost its neighbours.
    """
    return entry.is_symlink() or entry.is_dir() or entry.name.lower() == "skill.md"


def _searched(name: str) -> bool:
    return not name.startswith(".") and name not in _SKIPPED


def _parse(path: Path, category: str) -> Skill | Notice | None:
    try:
        text = read_text(path)
        if text is None:
            raise SourceError(f"{path} is missing; the name must be spelt exactly so")
        if not text.strip():
            raise SourceError(f"{path} is empty")
        header = FRONT_MATTER.match(text)
        fields = _fields(header[1], path) if header else {}
        name = clean(str(fields.get("name") or path.parent.name).strip())
        if len(name) > 64 or "\n" in name:
            raise SourceError(f"{path}: the name must be one line of at most 64 characters")
    except SourceError as error:
        return Notice(SKILLS, clean(f"skipped a skill: {error}"))
    if (platforms := _names(fields.get("platforms"))) and _PLATFORM not in map(str.lower, platforms):
        return None
    body = text[header.end() if header else 0 :].strip()
    description = " ".join(str(fields.get("description") or body.partition("\n")[0].lstrip("# ")).split())
    hermes = _section(_section(fields, "metadata"), "hermes")
    return Skill(
        name,
        clean(category),
        clean(description[: DESCRIPTION_CHARS + 1]),
        str(path.parent),
        _names(hermes.get("requires_tools")),
        _names(hermes.get("fallback_for_tools")),
    )


def _fields(header: str, path: Path) -> dict[str, Any]:
    """Parse a skill's front matter.

    People write `Use for: reviews`, `[file] [format]` or `Fix #12` and mean text, so such values are quoted.
    """
    quoted = _PROSE_FIELD.sub(_quote, header)
    fields = parse_yaml("\n" + quoted, path)
    if not isinstance(fields, dict | None):
        raise SourceError(f"{path}: the front matter must be `key: value` lines")
    return fields or {}


def _quote(field: re.Match[str]) -> str:
    padding = "\n" * field[2].count("\n")  # an error further down keeps its line number
    return f"{field[1]}: {orjson.dumps(' '.join(field[2].split())).decode()}{padding}"


def _section(fields: dict[str, Any], key: str) -> dict[str, Any]:
    return section if isinstance(section := fields.get(key), dict) else {}


def _names(value: object) -> frozenset[str]:
    return frozenset(map(str, value if isinstance(value, list) else [value] if value else []))


def load(skill: Skill, file_path: str | None, variables: dict[str, str], cwd: str | None) -> Injection:
    """Read a skill's instructions, or one of its files. This blocks. A file outside the skill's folder is refused."""
    folder = Path(os.path.realpath(skill.folder))
    path = folder / (file_path or "SKILL.md")
    if file_path and ("\0" in file_path or not Path(os.path.realpath(path)).is_relative_to(folder)):
        raise SourceError(f"{file_path!r} is outside the skill's folder")
    text = read_text(path)
    if text is None:
        raise SourceError(f"the skill {skill.name!r} has no file {file_path or 'SKILL.md'!r}")
    key = f"{skill.name}/{file_path}" if file_path else skill.name
    if not file_path:
        text = FRONT_MATTER.sub("", text).strip()
        for name, value in variables.items():
            text = text.replace(f"${{{name}}}", value)
        files = list(islice(_other_files(folder), LISTED_FILES + 1))
        if listed := ", ".join(files[:LISTED_FILES]) + ", and more" * (len(files) > LISTED_FILES):
            text += f"\n\n[{_whereabouts(folder, cwd)}]"
            text += f"\n\n[Its files, which skill_view reads by file_path: {listed}]"
    return Injection("skill", key, clean(f"[Skill: {key}]\n{shorten(text, SKILL_CHARS, key)}"))


def _whereabouts(folder: Path, cwd: str | None) -> str:
    """Tell the model what it needs to know to run a script that the skill names by a relative path."""
    start = f"Commands start in the working folder, {cwd}" if cwd else "Commands do not start there"
    return (
        f"This skill's folder is {folder}, and the paths to its scripts and files are relative to that. "
        f"{start}, so give those paths in full."
    )


def _other_files(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(filter(_searched, folders))
        paths = (os.path.relpath(f"{parent}/{name}", folder) for name in sorted(filter(_searched, files)))
        yield from (path for path in paths if path != "SKILL.md")
