"""Waiting calls, forks, agents, memory versions, saved settings and usage, as a release stored them."""

import pytest

from stillframe import TurnConflictError
from tests.session.support import said
from tests.store.formats.saving import FOLDER, load
from tests.store.formats.shop import BILL, shop
from tests.support.files import write


@pytest.mark.parametrize("sample", sorted(path.stem for path in FOLDER.glob("features-*.sql")))
@pytest.mark.parametrize("database_kind", ["sqlite", "postgres"])
async def test_all_of_it_is_there_and_goes_on(sample, database_kind, home, request):
    url = request.getfixturevalue("url") if database_kind == "postgres" else None
    load(sample, home, url)
    write(home / "profiles/ann/memories/USER.md", "Lives in Bergen")
    steps = '{"refunded": true}', "Thanks.", "Refunded.", "It is refunded.", "Hello."
    async with shop(home, url, *steps) as runtime:
        infos = {info.id: (info.title, info.parent) for info in await runtime.sessions(profile="ann")}
        assert infos["copy"] == ("one", "edited") and len(infos) == 5
        assert {row.agent: row.requests for row in await runtime.usage(by=["agent"])} == {
            None: 8,
            "lead": 1,
            "clerk": 1,
        }
        paused, late, edited, copy, team = [
            await runtime.session(name, profile="ann", create=False)
            for name in ("paused", "late", "edited", "copy", "team")
        ]

        assert (await paused.history())[0].files == (BILL,)
        assert (await paused.resolve((await paused.pending())[0].call_id, allow=True)).output.refunded is True
        assert (await late.resolve((await late.history())[1].tool_calls[0].id, allow=True)).text == "Done."
        assert (await late.resolve((await late.pending())[0].call_id, result="Yes")).text == "Thanks."
        assert (await team.resolve((await team.pending())[0].call_id, allow=True)).text == "It is refunded."
        assert runtime.refunds == ["A1", "C3"]

        assert (await said(edited), await said(copy)) == (["one", "three"], ["one", "two"])
        with pytest.raises(TurnConflictError, match="rewound"):
            await edited.send("two", turn_id="dropped")

        first, _ = await runtime.memory("ann").history("user")
        await runtime.memory("ann").revert("user", first.version)
        await edited.send("Where do I live?")  # the saved policy tells the model of the change
        assert "Lives in Oslo" in runtime.model.requests[-1].messages[-1]["content"]
