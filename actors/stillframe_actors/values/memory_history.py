"""The versions of USER.md and MEMORY.md: who made each, and what it changed."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from . import diff
from .errors import MemoryWriteError
from .text import digest

By = Literal["owner", "agent", "review", "file"]  # "file" is an edit that was made elsewhere, and noticed


class MemoryVersion(Struct, frozen=True):
    """One entry of `Memory.history()`."""

    version: str  # the same as in `Receipt.sources`. It names the text, so a revert brings an earlier one back
    at: float  # when it was written or noticed, in seconds since the Unix epoch
    by: By
    session_id: str | None  # of the agent or the review, for as long as that session is stored
    diff: str  # unified, from the version before
    text: str


class StoredVersion(Struct, frozen=True):
    version: str  # it stays when words are erased from the text, so that old receipts still lead here
    at: float
    by: By
    text: str


class Tip(Struct, frozen=True):
    """Where a file's history ends. A write, a noticed edit and an erasure each move it."""

    number: int = 0
    version: str | None = None
    epoch: int = 0

    def lacks(self, text: str) -> bool:
        """Whether this text would be a new version."""
        return self.version != version_of(text) if self.version else bool(text)


class Author(Struct, frozen=True):
    """The circumstances of a write to memory."""

    by: By
    at: float
    session_id: str | None = None
    epoch: int | None = None  # the write is refused if the profile's epoch is no longer this
    recorded: bool = True  # False leaves no version


def erased_meanwhile() -> MemoryWriteError:
    return MemoryWriteError("this conversation, or words in it, were erased meanwhile. Nothing was written")


def version_of(text: str) -> str:
    return digest(text)[:12]


def with_diffs(name: str, stored: Iterable[tuple[StoredVersion, str | None]]) -> list[MemoryVersion]:
    """Give each version, which comes with its session's ID, the diff from the one before. Long texts need a thread."""
    versions, before, label = [], "", "empty"
    for each, session_id in stored:
        hunks = diff.hunks(before, each.text)
        change = "\n".join((f"--- {name} ({label})", f"+++ {name} ({each.version})", *hunks)) if hunks else ""
        versions.append(MemoryVersion(each.version, each.at, each.by, session_id, change, each.text))
        before, label = each.text, each.version
    return versions
