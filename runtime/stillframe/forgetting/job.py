"""One call of `forget`. Nothing is noted of it, since a note would hold the words: each run does all that is left.

Raising the profile's epoch takes every session from its owner, in any process, and stops their writes to memory. It is
raised before memory is rewritten, so that no old turn writes the words back, and after, so that no snapshot of the old
memory is stored. Work that began in between may have copied the words, so the search repeats until it finds none.
"""

import anyio
from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from stillframe_actors.kernel import Workers
from stillframe_actors.kernel.promise import WIND_DOWN_SECONDS
from stillframe_actors.messages import Cancel
from stillframe_actors.ports.files import read_text
from stillframe_actors.ports.profile import MEMORY_FILES, MemoryBackend, Target
from stillframe_actors.ports.store import Dump, SessionKey
from stillframe_actors.values.errors import OverloadedError, SourceError
from stillframe_actors.values.memory_history import Author

from ..profiles import HomeProfile
from ..store import rewriting
from ..store.engine import DamagedRecordError
from ..store.sql import SqlStore
from ..system import System
from .records import without
from .words import Words

SEARCHES = 4
ATTEMPTS = 10  # for a session that another process keeps claiming

_BUSY = "the words keep coming back from work that is under way on this profile; stop that, and forget them again"


class Forgotten(Struct):
    """What `Runtime.forget()` changed, or with `dry_run` would change."""

    dry_run: bool
    occurrences: int = 0  # in all records, so one remark counts again for each copy of it
    memory: list[str] = []  # the files
    versions: int = 0  # of those files
    sessions: list[str] = []  # a delegate's work counts for the session that it served
    cancelled_calls: list[str] = []  # the IDs of calls that were waiting
    elsewhere: list[str] = []  # places that hold the words, or may, and that only their owner can change


async def forget(system: System, profile: HomeProfile, words: Words, dry_run: bool) -> Forgotten:
    workers = Workers("forget", 1)  # a long search must not hold a thread that turns need
    try:
        job = _Job(system, profile, words, dry_run, workers)
        await (job.search() if dry_run else job.run())
        await job.look_elsewhere()
        return job.report
    finally:
        await workers.close(5)


class _Job:
    def __init__(self, system: System, profile: HomeProfile, words: Words, dry_run: bool, workers: Workers) -> None:
        self._system, self._profile, self._words, self._workers = system, profile, words, workers
        self._stores = tuple(dict.fromkeys((system.profiles.states.ram, system.profiles.states.store)))
        self.report = Forgotten(dry_run)

    async def run(self) -> None:
        profile, forgetting = self._profile, self._system.profiles.forgetting
        while ended := forgetting.get(profile.key):
            await ended.wait()
        forgetting[profile.key] = anyio.Event()
        try:
            await self._stop_sessions()
            await profile.state.raise_epoch(erasing=False)
            for _ in range(SEARCHES):
                if not await self.search():
                    return
            raise OverloadedError(_BUSY)
        finally:
            forgetting.pop(profile.key).set()
            with anyio.CancelScope(shield=True):
                for store in self._stores:
                    await store.scrub(profile.key)

    async def _stop_sessions(self) -> None:
        """Let turns here end as interrupted, and then drop what their sessions keep in RAM."""
        sessions = self._system.sessions
        resident = [address for address in sessions.resident() if address[0] is self._profile]
        with anyio.move_on_after(WIND_DOWN_SECONDS):
            for halting in [await sessions(address).post(Cancel(everything=True)) for address in resident]:
                await halting.wait()
        await sessions.stop(resident)

    async def search(self) -> bool:
        """Go through everything once, and say whether the words were found."""
        profile, before = self._profile, self.report.occurrences
        settings = await profile.settings()
        active = profile.memory(settings)
        for memory in (active, *await profile.unused_memory(settings)):
            for target in MEMORY_FILES:
                await self._memory(memory, target, recorded=memory is active and settings.memory.memory_enabled)
        for store in self._stores:
            await self._versions(store)
        if not self.report.dry_run:
            await profile.state.raise_epoch(erasing=False)
        for store in self._stores:
            for key in await store.keys(profile.key):
                try:
                    await self._session(store, key)
                except DamagedRecordError:
                    _add(self.report.elsewhere, f"session {key.id!r}, which is damaged and can only be deleted")
        return self.report.occurrences > before

    async def _memory(self, memory: MemoryBackend, target: Target, recorded: bool) -> None:
        words, before = self._words, self._words.found

        def edit(text: str) -> str | None:
            words.found = before
            return erased if (erased := words.erase(text)) != text else None

        try:
            if self.report.dry_run:
                await self._workers.run(edit, await memory.read(target))
            elif await memory.read(target) or await self._profile.memory_files():  # the lock is worth waiting for
                await memory.update(target, edit, Author("owner", self._system.peers.clock.now(), recorded=recorded))
        except SourceError as error:
            _add(self.report.elsewhere, str(error))
        if words.found > before:
            self.report.occurrences += words.found - before
            _add(self.report.memory, MEMORY_FILES[target])

    async def _versions(self, store: SqlStore) -> None:
        key, words, before = self._profile.key, self._words, self._words.found
        stored = await store.query(rewriting.read_versions, key) or []
        texts = await self._workers.run(lambda: [words.erase(version.text) for _, _, version in stored])
        changed = [
            (target, number, replace(version, text=text))
            for (target, number, version), text in zip(stored, texts, strict=True)
            if text != version.text
        ]
        if changed and not self.report.dry_run:
            await store.change(key, rewriting.rewrite_versions, key, changed)
        self.report.versions += len(changed)
        self.report.occurrences += words.found - before

    async def _session(self, store: SqlStore, key: SessionKey) -> None:
        for _ in range(ATTEMPTS):
            if not (found := await store.query(rewriting.read, key)):
                return
            (epoch, old), before = found, self._words.found
            self._check_names(key, old)
            if not (new := await self._workers.run(without, self._words, old)):
                return
            if self.report.dry_run or await store.change(key.profile, rewriting.rewrite, key, epoch, old, new):
                self.report.occurrences += self._words.found - before
                _add(self.report.sessions, old.setup.root or key.id)
                waiting = {call.call_id for call in new.position.pending}
                cancelled = [call.call_id for call in old.position.pending if call.call_id not in waiting]
                self.report.cancelled_calls += [] if old.setup.root else cancelled
                return
        raise OverloadedError(_BUSY)

    def _check_names(self, key: SessionKey, dump: Dump) -> None:
        names = key.id, dump.setup.cwd or "", *(turn.turn_id for turn in dump.turns if turn.turn_id[0] != "\0")
        if any(map(self._words.occur_in, names)):
            _add(self.report.elsewhere, f"the ID, folder or a turn_id of session {key.id!r}, which you can delete")

    async def look_elsewhere(self) -> None:
        profile, elsewhere = self._profile, self.report.elsewhere
        if self._words.occur_in(profile.name or ""):
            elsewhere.append("the profile's name")
        if self._words.occur_in(encode(profile.state.config).decode()):
            elsewhere.append("the profile's saved configuration")
        elsewhere += await self._workers.run(self._owners_files)

    def _owners_files(self) -> list[str]:
        folders, found = self._profile.folders, []
        paths = [folder / name for folder in folders for name in ("SOUL.md", "config.yaml")]
        paths += [path for folder in folders for path in folder.glob("skills/**/*.md")]
        beside_memory = (path for own in folders[-1:] for path in own.glob("memories/*"))
        paths += [path for path in beside_memory if path.name not in MEMORY_FILES.values() and path.is_file()]
        for path in paths:
            try:
                found += [str(path)] * self._words.occur_in(read_text(path) or "")
            except SourceError:
                found.append(f"{path}, which cannot be searched")
        theirs = [own / "state.db" for own in folders[-1:]]
        return found + [f"{path}, Hermes's own history, which is not searched" for path in theirs if path.exists()]


def _add(items: list[str], item: str) -> None:
    if item not in items:
        items.append(item)
