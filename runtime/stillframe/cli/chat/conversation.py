"""The session that a chat is in: starting, resuming and leaving it, and taking a turn."""

import anyio

from stillframe_actors.messages import Compare, LoadSkill, Sources
from stillframe_actors.ports.store import Dump
from stillframe_actors.values.errors import SessionNotFoundError
from stillframe_actors.values.snapshot import Snapshot

from ...runtime import Runtime, system_of
from ...session import Session
from ..common import current_folder
from .screen import Screen


class Conversation:
    session: Session

    def __init__(self, runtime: Runtime, profile: str | None, screen: Screen) -> None:
        self.runtime, self.profile, self.screen = runtime, profile, screen
        self._system = system_of(runtime)
        self._owner = self._system.profiles[profile]
        self._started_here = False
        self.message_chars = self._system.peers.limits.message_chars

    async def start(self, cwd: str) -> None:
        self.session = await self.runtime.session(profile=self.profile, cwd=cwd)
        self._started_here = True

    async def resume(self, session_id: str | None, cwd: str | None, model: str | None) -> None:
        if session_id is None:
            stored = await self.runtime.sessions(profile=self.profile)
            if not stored:
                raise SessionNotFoundError("there is no stored session to resume in this profile")
            session_id = stored[0].id
        self.session = await self.runtime.session(session_id, profile=self.profile, cwd=cwd, create=False)
        if model and model != (await self.snapshot()).model.name:  # the snapshot froze the old one
            self.screen.show(await self.session.refresh())

    async def start_anew(self) -> None:
        cwd, old, unused = (await self.dump()).setup.cwd, self.session, await self._unused()
        await self.start(cwd if cwd and await anyio.Path(cwd).is_dir() else current_folder())
        if unused:
            await old.delete()

    async def leave(self) -> bool:
        """Whether there is something to resume. A session in which nothing was said is not kept."""
        if await self._unused():
            await self.session.delete()
        stored = await self.runtime.sessions(profile=self.profile)
        return any(info.id == self.session.id and info.stored for info in stored)

    async def _unused(self) -> bool:
        try:
            return self._started_here and not (await self.dump()).messages
        except SessionNotFoundError:  # it was deleted from elsewhere
            return False

    async def send(self, text: str) -> None:
        async with self.session.stream(text) as events:
            async for event in events:
                async with self.screen.floor:
                    self.screen.show(event)

    async def dump(self) -> Dump:
        return await self._system.dump(self._owner, self.session.id)

    async def snapshot(self) -> Snapshot:
        return current_snapshot(await self.dump())

    async def sources(self) -> Sources:
        dump = await self.dump()
        return await self._system.assemblers(self._owner).ask(Compare(dump.setup, current_snapshot(dump), exact=True))

    async def has_skill(self, name: str) -> bool:
        return await self._system.assemblers(self._owner).ask(LoadSkill(name, self.session.id)) is not None


def current_snapshot(dump: Dump) -> Snapshot:
    return dump.snapshots[dump.frames[-1].digest]
