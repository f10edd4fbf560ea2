"""What the actors need to know of a profile. The runtime finds it in a home."""

from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal, Protocol

from ..values.memory_history import Author, StoredVersion, Tip
from ..values.settings import Settings
from ..values.snapshot import MEMORY, USER

Target = Literal["memory", "user"]

MEMORY_FILES: dict[Target, str] = {"memory": MEMORY, "user": USER}
DELIMITER = "\n§\n"  # between entries


def char_limit(settings: Settings, target: Target) -> int:
    return settings.memory.user_char_limit if target == "user" else settings.memory.memory_char_limit


class MemoryHistory(Protocol):
    """The versions of a profile's two memory texts. Failures are StoreError."""

    async def check(self, author: Author) -> None:
        """Raise MemoryWriteError if the profile's epoch is no longer the author's."""

    async def record(self, target: Target, before: str, after: str, author: Author) -> None:
        """Add a write that was just made. The caller still holds the lock."""

    async def tip(self, target: Target) -> Tip: ...

    async def notice(self, target: Target, text: str, at: float, after: Tip) -> Tip | None:
        """Add a text that was found when the history ended at `after`. None if it has moved on since."""

    async def versions(self, target: Target) -> list[tuple[StoredVersion, str | None]]:
        """Oldest first, each with the ID of the session that made it."""


class MemoryBackend(Protocol):
    """Where a profile's two memory texts live. Only the memory writer and erasures call these methods."""

    @property
    def history(self) -> MemoryHistory: ...

    async def read(self, target: Target) -> str:
        """Empty if nothing was ever written; SourceError if unreadable. Never waits for a writer."""

    async def update(self, target: Target, edit: Callable[[str], str | None], author: Author) -> None:
        """Under a lock that other processes respect: read, call `edit`, and durably store what it returns, if any.

        The author is checked, and the version recorded, under the same lock.
        """


class Profile(Hashable, Protocol):
    @property
    def key(self) -> str:
        """The profile's folder name, which also keys it in the store. The root's is empty."""

    @property
    def name(self) -> str | None: ...

    @property
    def folders(self) -> tuple[Path, ...]:
        """Where SOUL.md and skills are found: the root, then the profile's own. Empty without a home."""

    @property
    def revision(self) -> Hashable:
        """Changes when the host overrides the configuration in code, and when a look finds other saved settings."""

    @property
    def epoch(self) -> int:
        """How often words were forgotten or the profile was deleted, as of the last look."""

    @property
    def behind(self) -> bool:
        """Whether a look is known to be due. `Store.holds` finds that out on its way."""

    async def look(self) -> int:
        """Take in the saved settings and the epoch, which any process can change, and return the epoch.

        If another process has raised it, the profile's sessions in RAM are emptied or erased first.
        """

    def available(self) -> AbstractAsyncContextManager[object] | None:
        """While words are being forgotten, return a context whose entry waits for that to end."""

    def watched(self, settings: Settings) -> tuple[str, ...]:
        """The files whose change a turn must notice: the configuration, and memory if that is in files."""

    def memory_in_files(self, settings: Settings) -> bool: ...

    def memory(self, settings: Settings) -> MemoryBackend: ...

    async def settings(self, look: bool = True) -> Settings:
        """The configuration as it stands now; the last good one, with a notice, if a file has been broken."""

    async def create(self) -> None:
        """Make the profile's folder if there is a home and it is missing."""
