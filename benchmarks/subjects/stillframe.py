"""Stillframe as shipped: a home on disk, every turn committed, receipts on."""

from contextlib import asynccontextmanager
from functools import partial

from stillframe import Runtime
from stillframe.events import TextDelta
from stillframe.runtime import system_of

from .. import homes
from ..workload import SYSTEM_PROMPT, TOOLS, require

IMPORT = "from stillframe import Runtime"  # the package alone loads nothing


async def talk(session, text, note=str):
    async with session.stream(text) as events:
        return "".join([note(event.text) async for event in events if isinstance(event, TextDelta)])


@asynccontextmanager
async def connect(url, folder, *, reviews=False, skills=0, profiles=0, dialect=None):
    """With `profiles`, sessions go round that many, each of which has a USER.md of its own."""
    model = homes.streaming_model_config(url, dialect) if dialect else homes.model_config(url)
    home = homes.write_home(folder / "home", url, reviews=reviews, skills=skills, model=model)
    facts = [homes.edit_user(home / f"profiles/user{number}", number) for number in range(profiles)]
    marks = [SYSTEM_PROMPT, *facts[:1], *(f"skill-{number}" for number in range(skills))]
    opened = []

    async def open_session(name):
        profile = f"user{name % profiles}" if profiles else None
        opened.append(session := await runtime.session(str(name), profile=profile))
        return partial(talk, session)

    async with Runtime(home, tools=TOOLS) as runtime:
        yield open_session
        await check_stored(runtime, opened[0], marks)


def rebuild_runtime(url, folder):
    """Its sessions should have `folder / "project"` as their `cwd`."""
    home = homes.write_home(folder / "home", url, skills=homes.REBUILD_SKILLS)
    homes.write_rebuild_sources(home, folder / "project")
    return Runtime(home, tools=TOOLS)


def check_rebuilt(rebuilt):
    require("USER.md" in rebuilt.changed, "the rebuild missed the edit to USER.md")
    return rebuilt


async def dump(runtime, session):
    system = system_of(runtime)
    return await system.dump(system.profiles[session.profile], session.id)


async def check_stored(runtime, session, marks):
    """The store has the session's receipts and a prompt with all these marks, so no work was left out."""
    stored = await dump(runtime, session)
    require(stored.requests, "no receipt was stored")
    prompt = "".join(stored.snapshots[stored.frames[-1].digest].tiers)
    for mark in marks:
        require(mark in prompt, f"the stored prompt lacks {mark[:40]!r}")


@asynccontextmanager
async def rebuilding(url, folder):
    async def rebuild(fact):
        check_rebuilt(await session.refresh())

    async with rebuild_runtime(url, folder) as runtime:
        session = await runtime.session(cwd=folder / "project")
        await session.send("Hello")
        yield rebuild
        await check_stored(runtime, session, [*homes.REBUILD_MARKS, (folder / "home/memories/USER.md").read_text()])
