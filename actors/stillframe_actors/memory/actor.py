"""The memory writer actor, and the write policy."""

from typing import Any, assert_never

import anyio

from ..kernel import Actor, Promise, Workers
from ..messages import History, MemoryMessage, Read, Revert, Seen, Write, Written
from ..peers import Peers
from ..ports.profile import DELIMITER, MEMORY_FILES, Profile, Target, char_limit
from ..values.errors import MemoryWriteError, SourceError
from ..values.memory_history import Author, MemoryVersion, StoredVersion, Tip, erased_meanwhile, version_of, with_diffs
from ..values.settings import MemorySettings, Settings
from ..values.text import clean
from . import entries
from .entries import Entries


class MemoryActor(Actor[MemoryMessage]):
    def __init__(self, peers: Peers, profile: Profile, workers: Workers) -> None:
        self._peers, self._profile, self._workers = peers, profile, workers
        self._writing = {target: anyio.Lock(fast_acquire=True) for target in MEMORY_FILES}
        self._last_written: dict[Target, Entries] = {}
        self._tips: dict[Target, Tip | None] = {}  # as last seen; None after a write
        self._last_read: dict[Target, tuple[str, Tip]] = {}  # its version, and the tip from before it was read

    def receive(self, message: MemoryMessage, reply: Promise[Any]) -> None:
        match message:
            case Read():
                self.hand_back(reply, self._read, message)
            case Write():
                self.spawn(reply, self._write, message)
            case Seen():
                self.hand_back(reply, self._notice, message.target, message.text, message.settings)
            case History():
                self.spawn(reply, self._history, message.target)
            case Revert():
                self.spawn(reply, self._revert, message)
            case _:
                assert_never(message)

    async def _read(self, read: Read) -> Entries:
        settings = read.settings or await self._profile.settings()
        tip = self._tips.get(read.target)
        found = entries.parse(await self._profile.memory(settings).read(read.target))
        if tip:
            self._last_read[read.target] = version_of(DELIMITER.join(found)), tip
        return found

    async def _notice(self, target: Target, text: str, settings: Settings) -> None:
        """Record a text that was found, unless it is the latest version or is older than that.

        It is not older if it was read while the history's tip stayed where it is. When the last read shows as much,
        one write does it all, and can share a rebuild's commit.
        """
        memory, now = self._profile.memory(settings), self._peers.clock.now()
        version, tip = self._last_read.pop(target, (None, None))
        if tip and version == version_of(text) and tip.lacks(text):
            self._tips[target] = moved = await memory.history.notice(target, text, now, tip)
            if moved:
                return
        self._tips[target] = tip = await memory.history.tip(target)
        if tip.lacks(text) and entries.tidy_text(await memory.read(target)) == text:
            self._tips[target] = await memory.history.notice(target, text, now, tip)

    async def _history(self, target: Target) -> list[MemoryVersion]:
        stored = await self._versions(target, await self._profile.settings())
        return await self._workers.run(with_diffs, MEMORY_FILES[target], stored)

    async def _versions(self, target: Target, settings: Settings) -> list[tuple[StoredVersion, str | None]]:
        """List a file's versions. The last is the text as it is, even with memory off, when that is not recorded."""
        memory = self._profile.memory(settings)
        async with self._writing[target]:
            text = entries.tidy_text(await memory.read(target))
            if settings.memory.memory_enabled:
                await self._notice(target, text, settings)
            stored = await memory.history.versions(target)
        if text != (stored[-1][0].text if stored else ""):
            stored.append((StoredVersion(version_of(text), self._peers.clock.now(), "file", text), None))
        return stored

    async def _revert(self, revert: Revert) -> None:
        """Bring back a version. The size limit does not apply, since the file has held this text before."""
        settings, epoch = await self._profile.settings(), self._profile.epoch
        texts = {stored.version: stored.text for stored, _ in await self._versions(revert.target, settings)}
        if (text := texts.get(revert.version)) is None:
            name = MEMORY_FILES[revert.target]
            raise MemoryWriteError(f"{name} has no version {revert.version[:40]!r} in its history")
        author = Author("owner", self._peers.clock.now(), None, epoch, settings.memory.memory_enabled)
        async with self._writing[revert.target]:
            memory = self._profile.memory(settings)
            await memory.update(revert.target, lambda now: None if entries.tidy_text(now) == text else text, author)
            self._last_written[revert.target], self._tips[revert.target] = entries.parse(text), None

    async def _write(self, write: Write) -> Written:
        async with self._writing[write.target]:
            settings = await self._profile.settings()  # the policy as it stands, whatever the snapshot says
            if write.by != "owner":
                _check_policy(write, settings.memory)
            author = await self._author(write, settings)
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
                await memory.update(write.target, edit, author)
            except SourceError as error:
                raise MemoryWriteError(f"{error}. Nothing was written") from error
            self._last_written[write.target], written = outcomes[-1]
            self._tips[write.target] = None
            return written

    async def _author(self, write: Write, settings: Settings) -> Author:
        """Say who makes a write.

        Refuse a session that was erased, or lost words, after it was loaded: it may still know them.
        """
        now, recorded = self._peers.clock.now(), settings.memory.memory_enabled
        if write.lease is None:
            return Author(write.by, now, recorded=recorded)
        epoch = self._profile.epoch
        if not await self._peers.stores.choose(write.lease.durable).intact(write.lease):
            raise erased_meanwhile()
        return Author(write.by, now, write.session_id, epoch, recorded)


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
