"""Stillframe as shipped: a home on disk, every turn committed, receipts on."""

from contextlib import asynccontextmanager
from functools import partial

from stillframe import Runtime
from stillframe.events import TextDelta
from stillframe.runtime import system_of

from .. import homes
from ..workload import TOOLS, require

IMPORT = "stillframe"


async def talk(session, text):
    async with session.stream(text) as events:
        return "".join([event.text async for event in events if isinstance(event, TextDelta)])


@asynccontextmanager
async def connect(url, folder, *, reviews=False, skills=0, profiles=0):
    """With `profiles`, sessions go round that many, each of which has a USER.md of its own."""
    home = homes.write_home(folder / "home", url, reviews=reviews, skills=skills)
    for number in range(profiles):
        homes.edit_user(home / f"profiles/user{number}", number)

    async def open_session(name):
        profile = f"user{name % profiles}" if profiles else None
        return partial(talk, await runtime.session(str(name), profile=profile))

    async with Runtime(home, tools=TOOLS) as runtime:
        yield open_session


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


@asynccontextmanager
async def rebuilding(url, folder):
    async def rebuild(fact):
        check_rebuilt(await session.refresh())

    async with rebuild_runtime(url, folder) as runtime:
        session = await runtime.session(cwd=folder / "project")
        await session.send("Hello")
        (snapshot,) = (await dump(runtime, session)).snapshots.values()
        prompt = "".join(snapshot.tiers)
        require(all(mark in prompt for mark in homes.REBUILD_MARKS), "the prompt lacks one of the home's sources")
        yield rebuild
