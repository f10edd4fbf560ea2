"""Reading one page from a small session or profile, and from one a hundred times the size."""

import statistics

from stillframe import Message, Runtime

from .. import homes, mock
from ..workload import REPLY, message, require, together, wall_ms

PAGE = 20
READS = 50


async def paging(subject, folder, *, few=100, many=10_000):
    """A profile of each size has that many sessions, and one of them has that many messages and receipts."""
    figures = {}
    with mock.serving() as url:
        async with Runtime(homes.write_home(folder / "home", url)) as runtime:
            for size, count in {"few": few, "many": many}.items():
                for name, read in (await _readers(runtime, size, count)).items():
                    require(len(await read()) == min(PAGE, count // 2), f"a page of {name} is not full")
                    figures[f"{name}_{size}_ms"] = statistics.median([await wall_ms(read()) for _ in range(READS)])
    return figures


async def _readers(runtime, profile, count):
    """Fill a profile, and return a function for each kind of page, which reads from the middle."""
    for first in range(0, count, 500):
        await together(lambda name: runtime.session(str(name), profile=profile), range(count)[first : first + 500])
    middle = (await runtime.sessions(profile=profile))[count // 2 - 1]
    past = [each for n in range(count // 2) for each in (Message("user", message(0, n)), Message("assistant", REPLY))]
    imported = await runtime.session("imported", profile=profile, history=past)
    talked = await runtime.session("talked", profile=profile)
    for number in range(count):
        await talked.send(message(0, number))
        if number % PAGE == PAGE - 1:  # receipts outlive a rewind, which keeps the requests small
            await talked.rewind(PAGE)
    return {
        "history": lambda: imported.history(offset=count // 2, limit=PAGE),
        "receipts": lambda: talked.receipts(offset=count // 2, limit=PAGE),
        "sessions": lambda: runtime.sessions(profile=profile, limit=PAGE, after=middle),
    }
