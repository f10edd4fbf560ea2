"""The session that a chat is in: starting, resuming and leaving it, and taking a turn."""

import anyio

from stillframe_actors.feed import Events
from stillframe_actors.messages import Compare, LoadSkill, Sources
from stillframe_actors.ports.store import Dump
from stillframe_actors.values.branching import split_turns
from stillframe_actors.values.errors import SessionNotFoundError, UsageError
from stillframe_actors.values.snapshot import Snapshot
from stillframe_actors.values.transcript import File, Image, Message, UserMessage

from ... import arguments
from ...runtime import Runtime, system_of
from ...session import Session, start_turn
from ..common import Place, current_folder
from ..models import Flags, choose
from .attachments import read_attachment
from .screen import Screen


class Conversation:
    session: Session

    def __init__(self, runtime: Runtime, place: Place, flags: Flags, screen: Screen, agent: str | None) -> None:
        self._agent = agent  # of new sessions
        self.runtime, self.place, self.profile, self.screen = runtime, place, place.profile, screen
        self.flags = flags  # as the command line gave them, or as /model has changed them since
        self.attached: list[File | Image] = []  # for the next message
        self._system = system_of(runtime)
        self._owner = self._system.profiles[place.profile]
        self._started_here = False
        self._showing = anyio.Lock()  # held while a turn's events are shown
        self._last_sent: tuple[str, int, Message] | None = None  # after its session and the length of its history
        self.message_chars = self._system.peers.limits.message_chars

    async def start(self, cwd: str) -> None:
        self.session = await self.runtime.session(profile=self.profile, cwd=cwd, agent=self._agent)
        self._started_here = True

    async def resume(
        self, session_id: str | None, cwd: str | None, model: str | None, agent: str | None = None
    ) -> None:
        if session_id is None:
            stored = await self.runtime.sessions(profile=self.profile, limit=1)
            if not stored:
                raise SessionNotFoundError("there is no stored session to resume in this profile")
            session_id = stored[0].id
        self.session = await self.runtime.session(session_id, profile=self.profile, cwd=cwd, agent=agent, create=False)
        self._started_here = False
        if model and model != (await self.snapshot()).model.name:  # the snapshot froze the old one
            self.screen.show(await self.session.refresh())

    async def start_anew(self) -> None:
        cwd, old, unused = (await self.dump()).setup.cwd, self.session, await self._unused()
        await self.start(cwd if cwd and await anyio.Path(cwd).is_dir() else current_folder())
        if unused:
            await old.delete()

    async def switch_to(self, session_id: str) -> None:
        old, unused = self.session, await self._unused()
        if session_id != old.id:
            await self.resume(session_id, None, self.flags.model)
            if unused:
                await old.delete()

    async def use_model(self, provider: str | None, name: str) -> None:
        """Go on with another model. Naming a provider drops the address and key that the command line gave."""
        flags = Flags(provider, name) if provider else self.flags._replace(model=name)
        choice = (await anyio.to_thread.run_sync(choose, self.place.folders, flags)).usable()
        self.runtime.configure(self.profile, choice.config)
        self.flags = flags
        self.screen.show(await self.session.refresh())

    async def attach(self, path: str) -> None:
        cwd = (await self.dump()).setup.cwd or current_folder()
        attached = [*self.attached, await anyio.to_thread.run_sync(read_attachment, path, cwd)]
        arguments.user_message("", _images(attached), self.message_chars, _files(attached))  # refuse it now, if at all
        self.attached = attached

    async def leave(self) -> bool:
        """Delete the session if nothing was said in it, and return whether there is something to resume."""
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
        attached, self.attached = self.attached, []
        await self._take_turn(Message("user", text, tuple(_images(attached)), files=tuple(_files(attached))))

    async def _take_turn(self, message: Message) -> None:
        self._last_sent = self.session.id, await self._entries(), message
        async with (
            self._showing,
            self.session.stream(message.text, images=message.images, files=message.files) as events,
        ):
            await self._show(events)

    async def _show(self, events: Events) -> None:
        async for event in events:
            async with self.screen.floor:
                self.screen.show(event)

    @property
    def in_turn(self) -> bool:
        return self._showing.locked()

    async def steer(self, text: str) -> None:
        """Join the running turn, whose events are being shown already. If that ends first, show this one's own."""
        message = arguments.user_message(text, (), self.message_chars)
        answer, events = await start_turn(self.session, message, None, None, streamed=True, method="steer")
        try:
            async with self._showing:
                await self._show(events)
        finally:
            await answer.abandon()

    async def take_back(self) -> Message:
        """Rewind the last turn, and return all that the user said in it, as one message."""
        if not (dump := await self.dump()).head.turns:
            raise UsageError("this session has no turn to take back")
        _, turn = split_turns(dump.kept(), 1, "turns")
        said = [message for _, message in turn if isinstance(message, UserMessage) and message.said]
        await self.session.rewind()
        self._last_sent = None
        images, files = (image for m in said for image in m.images), (file for m in said for file in m.files)
        return Message("user", "\n\n".join(message.text for message in said), tuple(images), files=tuple(files))

    async def retry(self) -> None:
        """Send the last message again.

        A message that failed before any reply is not in history, so the turn before it stays.
        """
        failed = self._last_sent and self._last_sent[:2] == (self.session.id, await self._entries())
        await self._take_turn(self._last_sent[2] if self._last_sent and failed else await self.take_back())

    async def _entries(self) -> int:
        page = await self._system.read(self._owner, self.session.id, lambda store, key: store.history(key, 0, 0))
        return page.total

    async def dump(self) -> Dump:
        return await self._system.dump(self._owner, self.session.id)

    async def snapshot(self) -> Snapshot:
        return current_snapshot(await self.dump())

    async def sources(self) -> Sources:
        dump = await self.dump()
        return await self._system.assemblers(self._owner).ask(Compare(dump.setup, current_snapshot(dump), exact=True))

    async def has_skill(self, name: str) -> bool:
        return await self._system.assemblers(self._owner).ask(LoadSkill(name, self.session.id)) is not None


def _images(attached: list[File | Image]) -> list[Image]:
    return [item for item in attached if isinstance(item, Image)]


def _files(attached: list[File | Image]) -> list[File]:
    return [item for item in attached if isinstance(item, File)]


def current_snapshot(dump: Dump) -> Snapshot:
    return dump.snapshots[dump.frames[-1].digest]
