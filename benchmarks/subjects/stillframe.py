"""Stillframe as shipped: a home on disk, every turn committed, receipts on."""

from contextlib import asynccontextmanager
from functools import partial

from stillframe import Runtime
from stillframe.events import TextDelta

from .. import homes
from ..workload import TOOLS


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
