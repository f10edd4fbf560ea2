"""`Memory`: the owner's access to a profile's USER.md and MEMORY.md."""

from typing import Literal

from stillframe_actors.kernel import Ref
from stillframe_actors.messages import History, Read, Revert, Write
from stillframe_actors.ports.profile import MEMORY_FILES, Target
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.memory_history import MemoryVersion


class Memory:
    """A write is durable when it returns, and touches no session's snapshot.

    These edits are the owner's, not the agent's, so they are allowed on a read-only profile. One that is
    refused raises MemoryWriteError and changes nothing.
    """

    def __init__(self, writer: Ref) -> None:
        self._writer = writer

    async def entries(self, target: Target) -> list[str]:
        """`target` is "user" for USER.md or "memory" for MEMORY.md. An unreadable file is a SourceError."""
        return list(await self._writer.ask(Read(_checked(target))))

    async def add(self, target: Target, content: str) -> None:
        await self._write(target, "add", content, "")

    async def replace(self, target: Target, old_text: str, content: str) -> None:
        """Put `content` in place of the line or sentence that contains `old_text`, which must occur once."""
        await self._write(target, "replace", content, old_text)

    async def remove(self, target: Target, old_text: str) -> None:
        """Remove the line or sentence that contains `old_text`. To remove a longer entry, give all of it."""
        await self._write(target, "remove", "", old_text)

    async def history(self, target: Target) -> list[MemoryVersion]:
        """The versions that are kept, oldest first. The last is the file as it is."""
        return await self._writer.ask(History(_checked(target)))

    async def revert(self, target: Target, version: str) -> None:
        """Bring back the text of an earlier version. That is a new version, so it can be undone too."""
        if not isinstance(version, str):
            raise UsageError(f"version must be the `version` of an entry of history(), not {type(version).__name__}")
        await self._writer.ask(Revert(_checked(target), version))

    async def _write(
        self, target: Target, action: Literal["add", "replace", "remove"], content: str, old_text: str
    ) -> None:
        if not isinstance(content, str) or not isinstance(old_text, str):
            raise UsageError("content and old_text must be strings")
        await self._writer.ask(Write(_checked(target), action, content, old_text))


def _checked(target: Target) -> Target:
    if target not in MEMORY_FILES:
        raise UsageError(f'target must be "user" or "memory", not {target!r}')
    return target
