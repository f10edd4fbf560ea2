"""`forget`, judged by the bytes that are left in the home and the database, and by the next requests."""

import json
import sqlite3
import unicodedata
from contextlib import closing

import anyio
import pytest

from stillframe import Agent, File, Runtime, StoreError, SupersededError, TurnConflictError, UsageError
from stillframe.simulator import Simulator, serve
from stillframe.store import rewriting
from stillframe.testing import ScriptedModel, call
from tests.session.support import Shop, calling, meanwhile, said
from tests.support import postgres
from tests.support.files import write
from tests.support.provider import Fail, Say, calls, until

pytestmark = pytest.mark.usefixtures("each_store_once")

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'stillframe'"


@pytest.fixture
def traces(request, home):
    """Where a word is, in any letter case: the home's files with the database's log, and PostgreSQL's rows."""

    def find(word):
        found = [path.name for path in home.rglob("*") if path.is_file() and word.encode() in path.read_bytes().lower()]
        if request.node.callspec.params.get("start") == "postgres":
            url = request.getfixturevalue("url")
            for (table,) in postgres.sql(url, TABLES):
                found += [table] * (word in repr(postgres.sql(url, f"SELECT * FROM stillframe.{table}")).lower())
        return found

    return find


async def test_the_words_leave_every_record_and_all_other_text_stays(start, provider, traces, tmp_path):
    config = {"context": {"on_drift": "notify"}, "compression": {"protect_last_n": 2}, "agent": {"api_max_retries": 0}}
    async with start(config, **Shop().options) as runtime:
        memory = runtime.memory("alice")
        other = await runtime.session("other", profile="alice")
        await other.send("Nothing of the kind")
        unaffected = provider.last
        await memory.add("user", "Lives in Leeds. Allergic to Penicillin.")
        session = await runtime.session("s", profile="alice", instructions="Never offer penicillin.")
        provider.script(calling(("c1", "lookup", "PENICILLIN-7")), "No penicillin for you.")
        await session.send("x" * 50 + " penicillin and more " * 100, turn_id="t1")
        await memory.add("memory", "Asked about penicillin")
        await session.send("See the file", files=[File(b"drug,dose\npenicillin,5", "text/csv", "Penicillin.csv")])
        provider.script("They spoke of penicillin.", purpose="summary")
        await session.compress()
        await session.send("Rewound penicillin")
        await session.rewind()
        await session.fork("copy")
        provider.script(Fail(401, {"error": {"message": "no penicillin here"}}))
        with pytest.raises(Exception, match="no penicillin here"):
            await session.send("Failed penicillin " * 100)
        await memory.remove("user", "Allergic to Penicillin.")
        provider.script(calls(("session_search", {"query": "penicillin"})), "ok")
        await session.send("Search")

        before, planned = await session.history(), await runtime.forget("penicillin", profile="alice", dry_run=True)
        assert await session.history() == before and traces("penicillin")
        report = await runtime.forget("penicillin", profile="alice")
        assert (report.memory, report.sessions, report.elsewhere) == (["MEMORY.md"], ["s", "copy"], [])
        assert (planned.occurrences, planned.versions) == (report.occurrences, report.versions) != (0, 0)
        assert traces("penicillin") == []
        await runtime.export(tmp_path / "all.jsonl", profile="alice")
        assert "penicillin" not in (tmp_path / "all.jsonl").read_text().lower()
        assert all("penic" not in info.title for info in await runtime.sessions(profile="alice"))
        assert (await memory.history("user"))[0].text == "Lives in Leeds. Allergic to [forgotten]."
        assert len(after := await session.history()) == len(before)
        assert after[3].text == "No [forgotten] for you." and after[4].files[0].data == b"drug,dose\n[forgotten],5"
        assert (await session.send("x" * 50 + " penicillin and more " * 100, turn_id="t1")).text == after[3].text

        provider.requests.clear()
        provider.script(calls(("session_search", {"query": "allergic OR dose"})), "ok")
        async with session.stream("Go on") as events:
            assert [event.trigger async for event in events if event.type == "rebuilt"] == ["forget"]
        await session.rewind(3)
        await session.send("And on")
        assert all(b"penicillin" not in request.body.lower() for request in provider.requests)
        await other.send("Still nothing")
        assert provider.last.body.startswith(unaffected.body.removesuffix(b"]}"))


async def test_running_turns_and_their_corrections_end_here_and_on_a_replica(start, provider, traces):
    async with start() as runtime, start() as replica:
        here, there, idle = (
            await runtime.session("here", profile="alice"),
            await replica.session("there", profile="alice"),
            await replica.session("idle", profile="alice"),
        )
        await idle.send("I take penicillin")

        async def superseded(call, *arguments):
            with pytest.raises(SupersededError):
                await call(*arguments)

        holds = [provider.hold("Penicillin is") for _ in range(2)]
        async with (
            meanwhile(here.send, "On penicillin") as replies,
            meanwhile(superseded, there.send, "More penicillin"),
        ):
            await until(lambda: len(provider.sent()) == 3)
            across = await runtime.session("here", profile="alice")
            async with meanwhile(across.steer, "I meant penicillin V") as steered:
                await anyio.sleep(0.05)
                await runtime.forget("penicillin", profile="alice")
                for hold in holds:
                    hold.set()
        assert replies[0].interrupted and steered[0].interrupted
        await idle.send("What do I take?")
        assert len(provider.sent()) == 4 and b"penicillin" not in provider.last.body
        assert traces("penicillin") == []


async def test_only_the_waiting_calls_that_held_the_words_are_cancelled(start, provider, traces):
    shop = Shop()
    async with start(**shop.options) as runtime:
        late, paused = [await runtime.session(name) for name in ("late", "paused")]
        provider.script(calling(("c1", "refund", "penicillin"), ("c2", "refund", "aspirin")), "ok")
        await late.send("Refund both")
        await late.send("Meanwhile")
        provider.script(calling(("c3", "refund", "A1")))
        await paused.send("Refund the penicillin", turn_id="t")
        assert (await runtime.forget("penicillin")).cancelled_calls == ["c1", "c3"]
        assert traces("penicillin") == await paused.pending() == []
        for session, call_id in ((late, "c1"), (paused, "c3")):
            with pytest.raises(TurnConflictError):
                await session.resolve(call_id, allow=True)
        assert (await paused.send("Refund the penicillin", turn_id="t")).interrupted
        await late.resolve("c2", allow=True)
        await paused.send("Hello")
        assert shop.refunds == [("aspirin", None)]


async def test_a_delegates_session_is_exported_and_forgotten_with_its_waiting_call(start, provider, traces, tmp_path):
    shop = Shop()
    agents = {"front": Agent(delegates=["billing"]), "billing": Agent(tools=shop.options["tools"])}
    async with start(agents=agents, hooks=shop.options["hooks"]) as runtime:
        session = await runtime.session("s", agent="front")
        provider.script(calls(("billing", {"task": "See to it"})), calling(("c1", "refund", "penicillin")))
        [waiting] = (await session.send("Refund my order")).pending
        await runtime.export(tmp_path / "all.jsonl")
        assert (tmp_path / "all.jsonl").read_text().count('"kind":"session"') == 2
        report = await runtime.forget("penicillin")
        assert (report.sessions, report.cancelled_calls) == (["s"], [waiting.call_id])
        with pytest.raises(TurnConflictError):
            await session.resolve(waiting.call_id, allow=True)
        await session.send("Hello")
    assert traces("penicillin") == shop.refunds == []


@pytest.mark.parametrize("purpose", ["review", "summary"])
async def test_a_side_branch_on_a_replica_cannot_bring_the_words_back(start, provider, traces, purpose):
    hold = provider.hold(purpose=purpose)
    saving = calls(("memory", {"action": "add", "content": "Takes penicillin"})).calls * (purpose == "review")
    provider.scripts[purpose][0] = Say("About penicillin", saving, hold=hold)
    config = {"memory": {"nudge_interval": 9 * (purpose == "review")}, "compression": {"protect_last_n": 0}}
    async with start() as runtime, start(config) as replica:
        session = await replica.session("s")
        for _ in range(3):
            await session.send("I take penicillin. " * 50)
        async with meanwhile(session.compress):
            await until(lambda: provider.sent(purpose))
            await runtime.forget("penicillin")
            hold.set()
        await session.send("Hello")
        await runtime.forget("something else")  # which empties the log again
    assert b"penicillin" not in provider.last.body
    assert traces("penicillin") == []


async def test_a_second_run_finishes_what_a_failure_left(start, traces, monkeypatch):
    async with start() as runtime:
        await runtime.memory().add("user", "Takes penicillin")
        for name in "abc":
            await (await runtime.session(name)).send("I take penicillin")
        rewrite, tries = rewriting.rewrite, iter([True, False])

        def failing(sql, *arguments):
            done = rewrite(sql, *arguments)
            if not next(tries):
                raise OSError("the disk is full")
            return done

        with monkeypatch.context() as patch, pytest.raises((StoreError, OSError), match="the disk is full"):
            patch.setattr(rewriting, "rewrite", failing)
            await runtime.forget("penicillin")
    async with start() as runtime:
        assert (await runtime.forget("penicillin")).sessions == ["b", "c"]
        assert traces("penicillin") == []


async def test_a_damaged_session_is_named_and_stops_neither_forgetting_nor_an_export(on, home, tmp_path):
    async with on(None) as runtime:
        for name in "ab":
            await (await runtime.session(name)).send("I take penicillin")
        with closing(sqlite3.connect(home / "stillframe.db")) as database, database:
            database.execute("UPDATE messages_slots SET bytes = 5 WHERE session = 1")
        report = await runtime.forget("penicillin")
        assert report.sessions == ["b"] and "session 'a', which is damaged" in report.elsewhere[0]
        await runtime.export(path := tmp_path / "all.jsonl")
    assert "damaged record" in path.read_text() and "I take [forgotten]" in path.read_text()


async def test_sessions_in_ram_lose_the_words_here_and_their_conversation_elsewhere(on, home, provider):
    config = {"memory": {"memory_enabled": False}}
    async with on(None, config) as runtime, on(None, config) as replica:
        here, there = await runtime.session("s"), await replica.session("s")
        for session in (here, there):
            await session.send("I take penicillin daily")
        await runtime.forget("penicillin")
        await there.send("What do I take?")
        assert b"daily" not in provider.last.body and b"erased" in provider.last.body
        assert await said(here) == ["I take [forgotten] daily"]
    assert all(b"daily" not in path.read_bytes() for path in home.iterdir())


async def test_signed_reasoning_goes_and_the_provider_accepts_what_is_left(home):
    async with serve(Simulator()) as url:
        model = {"provider": "anthropic", "default": "claude-sonnet-5-5", "base_url": url, "api_key": "k"}
        async with Runtime(home, config={"model": {**model, "reasoning_effort": "high"}}) as runtime:

            async def reasoning():
                await runtime.export(home / "all.jsonl")
                return (home / "all.jsonl").read_text().count('"opaque"')

            session = await runtime.session()
            await session.send("I take penicillin")
            assert await reasoning() == 1
            await runtime.forget("penicillin")
            assert await reasoning() == 0
            assert [receipt.error for receipt in (await session.send("Hello")).receipts] == [None]


@pytest.mark.parametrize(
    ("words", "text", "left"),
    [
        ("Hauptstraße 5", "At HAUPTSTRASSE\n  5, second floor", "At [forgotten], second floor"),
        ("josé díaz", unicodedata.normalize("NFD", "To JOSÉ DÍAZ!"), "To [forgotten]!"),
        ("jose", "José met Jose", "José met [forgotten]"),
        ("İSTANBUL", "istanbul, Istanbul", "[forgotten], [forgotten]"),
        ("οδυσσευς", "ΟΔΥΣΣΕΥΣ!", "[forgotten]!"),
        ("東京", "私は東京に住む", "私は[forgotten]に住む"),
        ("a.b+c (x)", "A.B+C (X) and aXbbc x", "[forgotten] and aXbbc x"),
        ("nancy", r"C:\nancy\notes", r"C:\[forgotten]\notes"),
        ('Zoë "Z" Li😀', json.dumps([json.dumps('Zoë "Z"\nLi😀.')]), json.dumps([json.dumps("[forgotten].")])),
        ("4711 0815", '{"pin": "4711 0815", "n": 1}', '{"pin": "[forgotten]", "n": 1}'),
        ("47110815", '{"pin": 47110815, "n": 1}', '{"pin":"[forgotten]","n":1}'),
        ("forgot", "I forgot it", "I […] it"),
        ("user", "A user", "A [forgotten]"),
        ("echo", "An echo", "An [forgotten]"),
    ],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_words_are_found_however_they_are_written(words, text, left):
    def echo(text: str) -> str:
        return text

    async with Runtime(model=ScriptedModel(call("echo", text=text), text, "ok"), tools=[echo]) as runtime:
        session = await runtime.session()
        await session.send(text)
        await runtime.forget(words)
        asked, called, result, answer = await session.history()
        assert asked.text == result.text == answer.text == left
        assert called.tool_calls[0].name == "echo" and json.loads(called.tool_calls[0].arguments)["text"] != text
        assert (await session.send("Hello")).text == "ok"


async def test_too_little_is_refused_and_what_only_the_owner_can_change_is_listed(on, home):
    soul = write(home / "SOUL.md", "You sell Penicillin.")
    async with on(None) as runtime:
        for words in ("", "  ", "UK", "a b c", "....!", "東", None, "x" * 2001):
            with pytest.raises(UsageError, match="forget"):
                await runtime.forget(words)
        await runtime.session("penicillin-1")
        named, file = (await runtime.forget("penicillin")).elsewhere
        assert "session 'penicillin-1'" in named and file == str(soul)
