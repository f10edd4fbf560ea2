"""What the actors need to know of a profile. The runtime finds it in a home."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Literal, Protocol

from ..values.settings import Settings
from ..values.snapshot import MEMORY, USER

Target = Literal["memory", "user"]

MEMORY_FILES: dict[Target, str] = {"memory": MEMORY, "user": USER}
DELIMITER = "\n§\n"  # between entries


def char_limit(settings: Settings, target: Target) -> int:
    return settings.memory.user_char_limit if target == "user" else settings.memory.memory_char_limit


class MemoryBackend(Protocol):
    """Where a profile's two memory texts live. Only the memory writer calls these methods."""

    async def read(self, target: Target) -> str:
        """Empty if nothing was ever written; SourceError if unreadable. Never waits for a writer."""

    async def update(self, target: Target, edit: Callable[[str], str | None]) -> None:
        """Under a lock that other processes respect: read, call `edit`, and durably store what it returns, if any."""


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
        """Changes when the host overrides the configuration in code."""

    def watched(self, settings: Settings) -> tuple[str, ...]:
        """The files whose change a turn must notice: the configuration, and memory if that is in files."""

    def memory_in_files(self, settings: Settings) -> bool: ...

    def memory(self, settings: Settings) -> MemoryBackend: ...

    async def settings(self) -> Settings:
        """The configuration as it stands now; the last good one, with a notice, if a file has been broken."""

    async def create(self) -> None:
        """Make the profile's folder if there is a home and it is missing."""
