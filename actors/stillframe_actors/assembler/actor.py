"""The prompt assembler actor: gathers a profile's sources, as cheaply as each message allows."""

import logging
import os
from collections.abc import Hashable
from datetime import date
from typing import Any, assert_never

from msgspec import Struct
from msgspec.structs import replace

from ..kernel import Actor, Promise
from ..messages import Assemble, AssemblerMessage, Compare, FindRules, LoadSkill, Read, RecordMemory, Seen, Sources
from ..peers import Peers
from ..ports.files import is_absent, stamp
from ..ports.hooks import Inject, MemoryQuery
from ..ports.profile import DELIMITER, MEMORY_FILES, Profile, char_limit
from ..ports.store import Setup
from ..ports.tools import Toolbox, Toolset
from ..values.errors import SourceError, StoreError
from ..values.events import Notice
from ..values.sampling import with_sampling
from ..values.settings import Settings
from ..values.snapshot import (
    EXTERNAL,
    INSTRUCTIONS,
    MODEL,
    POLICY,
    REVISION,
    SKILLS,
    SOUL,
    TOOLS,
    ModelSpec,
    Snapshot,
    tools_digest,
)
from ..values.text import clean
from ..values.transcript import Injection
from . import documents, project, prompt, skills
from .catalogue import Catalogue
from .documents import Document
from .source_cache import LAG_SECONDS, Reading, SourceCache

log = logging.getLogger("stillframe")

_TOOLS_REFUSED = Notice(
    TOOLS, "the model refuses tools, so it has none and cannot save memories; `refresh()` offers them again"
)


_Stamps = tuple[Hashable, tuple[Hashable, ...]]  # of the settings that are not in files, and of each path


class _Watched(Struct, frozen=True):
    """The configuration and memory, with the stamps that their files had just before they were read."""

    paths: tuple[str, ...]
    stamps: _Stamps | None
    settings: Settings
    memory: tuple[Document, ...]


class _Check(Struct, frozen=True):
    """Stamps that have been asked for: those of `paths`, and then that of the profile's own folder."""

    paths: tuple[str, ...]
    revision: Hashable
    stamps: Promise[tuple[Hashable, ...]]


class AssemblerActor(Actor[AssemblerMessage]):
    def __init__(self, peers: Peers, profile: Profile, source_cache: SourceCache, toolbox: Toolbox) -> None:
        self._peers, self._profile, self._source_cache, self._toolbox = peers, profile, source_cache, toolbox
        self._folders = tuple(map(str, profile.folders))  # paths cost too much to join and hash at every turn
        self._home = self._folders[0] if self._folders else None
        self._watched: _Watched | None = None
        self._check: _Check | None = None  # the latest
        self._own = self._folders[1:]  # the profile's folder, unless it is the root
        self._own_stamp: Hashable = None  # as of the latest look
        self._bare_at: Hashable = None  # a stamp under which that folder had no SOUL.md and no skills
        self._catalogue: tuple[object, Catalogue] | None = None
        self._external: tuple[float, list[Document]] | None = None
        self._seen: dict[str, str] = {}  # the memory texts that are known to have a version
        self._logged: tuple[Notice, ...] = ()

    def receive(self, message: AssemblerMessage, reply: Promise[Any]) -> None:
        match message:
            case Compare(look=False) if self._watched and self._check and self._check.stamps.done:
                # No other comparison is under way, so there is no task to share.
                self.hand_back(reply, self._compare, message, self._begin_check(self._watched.paths))
            case Compare():
                question = message.setup, message.snapshot.digest, message.exact, message.look
                self.spawn_once(question, reply, self._compare, message)
            case Assemble():
                self.hand_back(reply, self._assemble, message)
            case RecordMemory():
                self.spawn(reply, self._show_versions, message.sources)
            case LoadSkill():
                self.spawn(reply, self._load_skill, message)
            case FindRules():
                run = self._source_cache.workers.run
                self.spawn(reply, run, project.find_rules, message.cwd, message.paths, self._home)
            case _:
                assert_never(message)

    async def _compare(self, message: Compare, check: _Check | None = None) -> Sources:
        if message.look or self._profile.behind:
            await self._profile.look()
        sources = await self._gather(await self._watch(check), message.setup, message.snapshot, message.exact)
        await self._show_versions(sources)
        return sources

    async def _show_versions(self, sources: Sources) -> None:
        """Make sure that the memory which a model is given has a version, to which its receipts can lead."""
        for target, name in MEMORY_FILES.items():
            if (text := sources.texts.get(name)) and text != self._seen.get(name) and name not in sources.unreadable:
                try:
                    await self._peers.memory(self._profile).ask(Seen(target, text, sources.settings))
                except (SourceError, StoreError) as error:
                    log.warning("a version of %s was not recorded: %s", name, error)
                self._seen[name] = text

    async def _assemble(self, message: Assemble) -> tuple[Snapshot, Sources]:
        check = self._begin_check(self._watched.paths) if self._watched else None  # first, to share the look's hop
        if message.look or self._profile.behind:
            await self._profile.look()
        watched = await self._watch(check)
        sources = await self._gather(watched, message.setup, message.previous, exact=True, without=message.without)
        if message.sent:
            await self._show_versions(sources)
        today = date.fromtimestamp(self._peers.clock.now())
        model = _model(sources.settings.model_spec, message.setup, message.without)
        snapshot = prompt.freeze(sources.texts, model, sources.tools.specs, today)
        snapshot = replace(snapshot, agent=message.setup.agent, client_tools=tools_digest(message.setup.tools))
        return self._source_cache.share(snapshot), sources

    async def _gather(
        self,
        watched: _Watched,
        setup: Setup,
        frozen: Snapshot | None,
        exact: bool,
        without: tuple[str, ...] | None = None,
    ) -> Sources:
        """Read the sources, to compare them with `frozen`. For a new snapshot, `without` says what it leaves out."""
        settings, bare = watched.settings.for_agent(setup.agent), bool(setup.transient and setup.transient.bare)
        role = settings.loaded.role
        if frozen and without is None:
            model = _model(settings.model_spec_for(frozen.model), setup, frozen.model.without)
        else:
            model = _model(settings.model_spec, setup, without or ())
        catalogue, found = await self._files(settings, setup.cwd, exact)
        if bare or not model.takes_tools or (role and not role.skills):
            catalogue = Catalogue((), ())
        tools = await self._toolbox.select(self._profile, settings, setup, bool(catalogue.skills), exact, frozen)
        if not model.takes_tools:
            tools = Toolset((), (_TOOLS_REFUSED,) if "tools" in model.without else ())
        # A snapshot is compared with the sources as its revision read them, so an upgrade does not make it stale.
        revision = frozen.model.revision if frozen and without is None else REVISION
        found = found if revision else list(filter(project.is_nearest, found))
        index, cuts = (
            catalogue.index(tools.names, settings.window, revision) if "skill_view" in tools.names else ("", ())
        )
        standing = settings.loaded.hermes.system_prompt if revision and not bare else ""
        texts = {
            SKILLS: index,
            INSTRUCTIONS: "\n\n".join(filter(None, (standing, role.instructions if role else "", setup.instructions))),
            TOOLS: tools.listing_for(frozen) if frozen and without is None else tools.listing,
            MODEL: model.listing,
        }
        if settings.memory.memory_enabled and not bare:
            texts[POLICY] = prompt.policy(settings.memory, writable="memory" in tools.names)
            found += [*watched.memory, *await self._recall(settings, exact)]
        notices = [*settings.loaded.notices, *catalogue.notices, *cuts, *tools.notices]
        for document in found:
            notices += document.notices
            if document.text is not None:
                texts[document.name] = document.text
            elif frozen and document.name in frozen.sources:  # unreadable is not empty
                texts[document.name] = frozen.sources[document.name]
        self._log(tuple(notices))
        unreadable = tuple(document.name for document in found if document.text is None)
        return Sources(
            settings, {name: text for name, text in texts.items() if text}, tools, tuple(notices), unreadable
        )

    def _begin_check(self, paths: tuple[str, ...]) -> _Check:
        self._check = _Check(paths, self._profile.revision, self._source_cache.stamps(paths + self._own))
        return self._check

    async def _watch(self, check: _Check | None = None) -> _Watched:
        """Return the settings and memory.

        Their files are opened only if one batched look finds that a stamp has moved.
        """
        profile, known = self._profile, self._watched
        if check is None or check.revision != profile.revision:
            check = self._begin_check(known.paths if known else profile.watched(await profile.settings(look=False)))
        paths, found = check.paths, await check.stamps.wait()
        stamps, self._own_stamp = (check.revision, found[: len(paths)]), found[-1] if self._own else None
        known = self._watched  # another turn may have read them meanwhile
        if known and (known.paths, known.stamps) == (paths, stamps) and profile.memory_in_files(known.settings):
            return known
        kept = _unchanged_part(known, paths, stamps)
        settings = known.settings if known and kept is not None else await profile.settings(look=False)
        memory = await self._read_memory(settings, kept or {}) if settings.memory.memory_enabled else ()
        watch = profile.watched(settings)
        # A failed read is not kept: its cause, such as too many open files, can pass with no change to a stamp.
        whole = not settings.loaded.fell_back and all(document.text is not None for document in memory)
        self._watched = _Watched(watch, stamps if whole and watch == paths else None, settings, memory)
        return self._watched

    async def _read_memory(self, settings: Settings, kept: dict[str, Document]) -> tuple[Document, ...]:
        """Read the memory files that are not in `kept`."""
        writer, found = self._peers.memory(self._profile), dict(kept)
        due = [target for target, name in MEMORY_FILES.items() if name not in kept]
        for target in due:
            name, limit = MEMORY_FILES[target], char_limit(settings, target)
            try:
                text = DELIMITER.join(await writer.ask(Read(target, settings)))
            except SourceError as error:
                found[name] = Document(name, None, (Notice(name, str(error)),))
                continue
            over = Notice(name, f"{name} holds {len(text):,} characters, over its limit of {limit:,}; adds will fail")
            found[name] = Document(name, text, (over,) if len(text) > limit else ())
        return tuple(found[name] for name in MEMORY_FILES.values())

    async def _files(self, settings: Settings, cwd: str | None, exact: bool) -> tuple[Catalogue, list[Document]]:
        """Read the skills, the nearest SOUL.md and the project's files.

        Most profiles have no SOUL.md or skills of their own, and cannot gain any while their folder's stamp stays.
        """
        bare = not exact and self._bare_at is not None and self._bare_at == self._own_stamp
        folders, limit = self._folders[:1] if bare else self._folders, settings.file_chars
        external = [os.path.join(*folders[:1], folder) for folder in settings.skills.external_dirs]
        roots: list[Reading] = [(skills.scan_external, root) for root in external]
        roots += [(skills.scan, f"{own}/skills") for own in folders]
        souls: list[Reading] = [(documents.read_soul, (folder, limit)) for folder in folders]
        projects: list[Reading] = [(project.read_project, (cwd, self._home, limit))] if cwd else []
        checks: list[Reading] = [(_stamp_if_bare, folder) for folder in folders[1:]]
        found = await self._source_cache.read(roots + souls + projects + checks, exact)
        if checks:
            self._bare_at = found.pop()
        rules = found.pop() if projects else ()
        scans, soul = found[: len(roots)], list(filter(None, found[len(roots) :]))[-1:]
        made_from = scans, settings.skills.disabled  # an unchanged scan is the same object, so this is cheap
        if self._catalogue is None or self._catalogue[0] != made_from:
            self._catalogue = made_from, Catalogue(*made_from)
        return self._catalogue[1], [*soul, *rules]

    async def _recall(self, settings: Settings, exact: bool) -> list[Document]:
        """Ask each external memory provider for its block of the prompt."""
        hooks, now = self._peers.hooks["memory_provider"], self._peers.clock.now()
        if not hooks or (self._external and not exact and now - self._external[0] < LAG_SECONDS):
            return self._external[1] if self._external else []
        found = []
        for hook in hooks:
            name = EXTERNAL + hook.name
            answer = await hook.call(MemoryQuery(profile=self._profile.name), Inject, settings.agent.hook_timeout)
            if isinstance(answer, Notice):
                found.append(Document(name, None, (answer,)))
            elif answer:
                found.append(documents.cut(name, clean(answer.text).strip(), settings.file_chars))
        self._external = now, found
        return found

    async def _load_skill(self, message: LoadSkill) -> Injection | None:
        settings = (await self._watch()).settings
        catalogue, _ = await self._files(settings, None, exact=True)
        skill = catalogue.skills.get(skills.slug(message.name))
        if skill is None:
            return None
        variables = {"HERMES_SKILL_DIR": skill.folder, "HERMES_SESSION_ID": message.session_id}
        variables["CLAUDE_SKILL_DIR"] = skill.folder
        return await self._source_cache.workers.run(
            skills.load, skill, message.file_path, variables if settings.skills.template_vars else {}, None
        )

    def _log(self, notices: tuple[Notice, ...]) -> None:
        if notices and notices != self._logged:
            for notice in set(notices) - set(self._logged):
                log.warning("%s", notice.message)
            self._logged = notices


def _stamp_if_bare(folder: str, previous: object) -> Hashable:
    """The folder's stamp if it surely holds no SOUL.md and no skills, or else None. This blocks."""
    before = stamp(folder)
    paths = [folder] if isinstance(before, int) else [f"{folder}/{SOUL}", f"{folder}/skills"]  # an int is an errno
    return before if all(map(is_absent, paths)) else None


def _unchanged_part(known: _Watched | None, paths: tuple[str, ...], stamps: _Stamps) -> dict[str, Document] | None:
    """Return the memory files that have not changed, by name, or None if the configuration may have."""
    if not known or not known.stamps or (known.paths, known.stamps[0]) != (paths, stamps[0]):
        return None
    watched = {os.path.basename(path) for path in paths}
    moved = {os.path.basename(p) for p, old, new in zip(paths, known.stamps[1], stamps[1], strict=True) if old != new}
    if not moved <= set(MEMORY_FILES.values()):
        return None
    return {document.name: document for document in known.memory if document.name in watched - moved}


def _model(model: ModelSpec, setup: Setup, without: tuple[str, ...]) -> ModelSpec:
    """The configured model, with what this session asked for and without what its endpoint has refused."""
    model = with_sampling(model, setup.sampling)
    return replace(model, without=without) if without else model
