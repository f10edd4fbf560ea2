"""The memory writer actor, and the write policy."""

from typing import Any, assert_never

import anyio

from ..kernel import Actor, Promise
from ..messages import MemoryMessage, Read, Write, Written
from ..ports.profile import DELIMITER, MEMORY_FILES, Profile, Target, char_limit
from ..values.errors import MemoryWriteError, SourceError
from ..values.settings import MemorySettings
from ..values.text import clean
from . import entries
from .entries import Entries


class MemoryActor(Actor[MemoryMessage]):
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._writing = {target: anyio.Lock(fast_acquire=True) for target in MEMORY_FILES}
        self._last_written: dict[Target, Entries] = {}

    def receive(self, message: MemoryMessage, reply: Promise[Any]) -> None:
        match message:
            case Read():
                self.spawn(reply, self._read, message)
            case Write():
                self.spawn(reply, self._write, message)
            case _:
                assert_never(message)

    async def _read(self, read: Read) -> Entries:
        settings = read.settings or await self._profile.settings()
        return entries.parse(await self._profile.memory(settings).read(read.target))

    async def _write(self, write: Write) -> Written:
        async with self._writing[write.target]:
            settings = await self._profile.settings()  # the policy as it stands, whatever the snapshot says
            if write.by == "agent":
                _check_policy(write, settings.memory)
            known = {*self._last_written.get(write.target, ()), *entries.parse(write.seen)}
            outcomes: list[tuple[Entries, Written]] = []

            def edit(text: str) -> str | None:
                new, written = _apply(write, entries.parse(text), known, char_limit(settings, write.target))
                outcomes.append((new, written))
                return DELIMITER.join(new) if written.changed else None

            memory = self._profile.memory(settings)
            try:
                edit(await memory.read(write.target))  # so that a refused write does not create a misspelt profile
                await self._profile.create()
                await memory.update(write.target, edit)
            except SourceError as error:
                raise MemoryWriteError(f"{error}. Nothing was written") from error
            self._last_written[write.target], written = outcomes[-1]
            return written


def _check_policy(write: Write, policy: MemorySettings) -> None:
    if not policy.memory_enabled:
        raise MemoryWriteError("memory is switched off")
    if write.target == "user" and not policy.user_profile_enabled:
        raise MemoryWriteError("USER.md is read-only: its owner keeps it by hand. Do not save the fact elsewhere")
    if policy.write_approval and not write.approved:
        raise MemoryWriteError("memory writes need approval (memory.write_approval), and nobody gave it")


def _apply(write: Write, old: Entries, known: set[str], limit: int) -> tuple[Entries, Written]:
    content = "" if write.action == "remove" else entries.check_content(clean(write.content))
    if write.action == "add":
        new, dropped = entries.add(old, content), ""
    else:
        new, dropped = entries.replace(old, write.old_text.strip(), content, known)
    used = entries.size(new)
    if used > limit and used > entries.size(old):  # a file that is already too long may still shrink
        raise MemoryWriteError(
            f"{MEMORY_FILES[write.target]} would hold {used:,} of {limit:,} characters; merge or remove entries first",
            old,
        )
    return new, Written(new != old, dropped, used, limit)
