"""The skills of one profile, and their index in the prompt. No I/O."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import groupby

from ..values.events import Notice
from ..values.snapshot import SKILLS
from ..values.text import clean
from .skills import DESCRIPTION_CHARS, Scan, Skill, slug

SHORT_CHARS = 200  # a description gets this much room however many skills there are
CHARS_PER_WINDOW_TOKEN = 0.24  # so the index takes about 6% of the window

Index = tuple[str, tuple[Notice, ...]]


class Catalogue:
    """The skills of one profile. Of two with one name, the one from the later folder wins."""

    def __init__(self, scans: Iterable[Scan], disabled: Iterable[str]) -> None:
        self.skills: dict[str, Skill] = {}
        notices = []
        for found in scans:
            here: dict[str, Skill] = {}
            for _, item in found.values():
                if isinstance(item, Notice):
                    notices.append(item)
                elif item and (first := here.setdefault(slug(item.name), item)) is not item:
                    notices.append(Notice(SKILLS, clean(f"skipped {item.folder}: {first.folder} has the same name")))
            self.skills |= here
        for name in disabled:
            self.skills.pop(slug(name), None)
        self.notices = tuple(notices)
        self._indexes: dict[tuple[frozenset[str], int, int], Index] = {}

    def index(self, tools: frozenset[str], window: int, revision: int) -> Index:
        """Make a line for each skill that suits these tools, as a snapshot of this revision has it."""
        key = tools, window, revision
        if key not in self._indexes:
            suited = [s for s in self.skills.values() if s.requires_tools <= tools and not s.fallback_for_tools & tools]
            suited.sort(key=lambda skill: (skill.category, skill.name))
            if revision:
                self._indexes[key] = _within(suited, int(window * CHARS_PER_WINDOW_TOKEN))
            else:
                self._indexes[key] = _listing(suited, lambda text: text[:SHORT_CHARS]), ()
        return self._indexes[key]


def _within(skills: list[Skill], budget: int) -> Index:
    """List the skills, with the longest descriptions cut to one length if they do not all fit whole."""
    room = budget - len(_listing(skills, lambda _: ""))
    lengths = [len(skill.description) for skill in skills]
    limits = range(SHORT_CHARS + 1, DESCRIPTION_CHARS + 1)
    limit = SHORT_CHARS + bisect_right(limits, room, key=lambda limit: sum(min(length, limit) for length in lengths))
    listing = _listing(skills, lambda text: _cut(text, limit))
    if not (names := [skill.name for skill in skills if len(skill.description) > limit]):
        return listing, ()
    why = "which is the format's limit" if limit == DESCRIPTION_CHARS else f"to keep the index near {budget:,}"
    which = ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)
    return listing, (Notice(SKILLS, f"descriptions were cut to {limit:,} characters, {why}: {which}"),)


def _listing(skills: list[Skill], fit: Callable[[str], str]) -> str:
    lines = []
    for category, group in groupby(skills, lambda skill: skill.category):
        lines += [f"{category}:"] if category else []
        lines += [f"- {skill.name}: {fit(skill.description)}" for skill in group]
    return "\n".join(lines)


def _cut(text: str, limit: int) -> str:
    """Cut between words, where the script has spaces."""
    if len(text) <= limit:
        return text
    space = text.rfind(" ", limit // 2, limit)
    return text[: space if space > 0 else limit - 1] + "…"
