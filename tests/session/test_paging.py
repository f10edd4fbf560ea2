"""Reading a part of a history, of its receipts, or of a profile's sessions."""

import pytest

from stillframe import UsageError
from stillframe.testing import ManualClock
from tests.session.support import Shop, calling


async def test_every_page_of_history_and_receipts_is_that_slice_of_the_whole(start, provider):
    provider.script("ok", "dropped", calling(*[(name, "lookup", name) for name in "abc"]))
    async with start(**Shop().options) as runtime:
        session = await runtime.session()
        for text in ("one", "two"):
            await session.send(text)
        await session.rewind()
        await session.send("three")
        for read, length in ((session.history, 8), (session.receipts, 4)):
            assert len(whole := await read()) == length
            for offset in range(-length - 1, length + 2):
                for limit in (0, 2, None):
                    assert await read(offset=offset, limit=limit) == whole[offset:][:limit]
        with pytest.raises(UsageError, match="limit"):
            await session.history(limit=-1)


async def test_pages_of_sessions_join_up_across_both_stores_and_equal_times(start):
    clock = ManualClock()
    async with start(clock=clock) as runtime:
        for number in range(7):
            await runtime.session(str(number))
            clock.advance(number % 2)
        runtime.configure(None, {"sessions": {"persist": False}})
        for name in ("2", "new"):
            await (await runtime.session(name)).send("  A first\nmessage " + "long " * 20)
        whole, paged = await runtime.sessions(), []
        while page := await runtime.sessions(limit=3, after=paged[-1] if paged else None):
            paged += page
    assert paged == whole and sorted(info.id for info in whole) == [*"0123456", "new"]
    assert [info.updated for info in whole] == sorted((info.updated for info in whole), reverse=True)
    assert {info.title for info in whole if not info.stored} == {"A first message " + "long " * 8 + "lon…"}
