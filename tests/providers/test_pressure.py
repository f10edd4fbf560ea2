"""What profiles share on the way to a provider: the limit on open requests, the event loop, and a rate limit."""

import time
from collections import Counter, defaultdict
from itertools import pairwise

import anyio
import pytest

from stillframe import ProviderError
from stillframe.runtime import system_of
from tests.providers.wire import CHAT, Canned, hosted, saying
from tests.support.files import write
from tests.support.provider import Fail, until

WAIT = 0.03


async def test_a_sustained_storm_of_429s_costs_only_the_retries_and_leaves_each_session_whole(start, provider, long):
    """One key is refused throughout, while a profile with another key goes on talking."""
    count, rounds = (200, 20) if long else (12, 2)
    arrivals, calm = defaultdict(list), anyio.Event()

    def answer(request):
        if request.headers["authorization"] != "Bearer limited":
            return "ok"
        arrivals[request.messages[-1]["content"]].append(time.monotonic())
        return Fail(429, {"error": {"message": "Rate limit reached"}}, {"retry-after-ms": str(WAIT * 1000)})

    async def suffer(session):
        for number in range(rounds):
            with pytest.raises(ProviderError) as raised:
                await session.send(f"{session.id} {number}")
            assert (raised.value.status, raised.value.retryable, raised.value.retry_after) == (429, True, WAIT)

    async def talk(session):
        while not calm.is_set():
            assert (await session.send("Hello")).text == "ok"
            await anyio.sleep(WAIT)

    config = {"model": {"api_key": "limited", "max_concurrency": 8}, "memory": {"nudge_interval": 0}}
    async with start(config) as runtime:
        runtime.configure("other", {"model": {"api_key": "free"}})
        sessions, other = [await runtime.session() for _ in range(count)], await runtime.session(profile="other")
        for session in sessions:
            await session.send(session.id)
        before, provider.defaults["turn"] = list(provider.requests), answer
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(talk, other)
            async with anyio.create_task_group() as storm:
                for session in sessions:
                    storm.start_soon(suffer, session)
            calm.set()
        provider.defaults["turn"] = "ok"
        for session, first in zip(sessions, before, strict=True):
            await session.send("After")
            assert provider.last.extends(first) and len(provider.last.messages) == 3
            assert len(await session.receipts()) == 2 + rounds * 4
        assert len(await other.history()) > 2
    assert [len(times) for times in arrivals.values()] == [4] * count * rounds
    assert min(later - earlier for times in arrivals.values() for earlier, later in pairwise(times)) >= WAIT
    assert len({request.port for request in provider.requests}) <= 8


async def test_a_profile_that_sets_its_own_limit_keeps_it_and_changes_no_others(home):
    class Slow(Canned):
        async def answer(self, request):
            await gate.wait()
            return await super().answer(request)

    gate, model = anyio.Event(), Slow(saying(CHAT, "ok"))
    write(home / "config.yaml", "model: {max_concurrency: 3}")
    write(home / "profiles/filed/config.yaml", "model: {max_concurrency: 1}")
    names = ["shares", "shares-too", "high", "low", "filed"]
    async with hosted(model, {}, home=home, prompt_caching={"cold_wait": 0}) as runtime:
        runtime.configure("high", {"model": {"max_concurrency": 5}})
        runtime.configure("low", {"model": {"max_concurrency": 1}})
        async with anyio.create_task_group() as tasks:
            for name in names * 6:
                tasks.start_soon((await runtime.session(profile=name)).send, name)
            await until(lambda: system_of(runtime).peers.provider.statistics().running == 30)
            await anyio.wait_all_tasks_blocked()
            waiting = Counter(body["messages"][-1]["content"].removesuffix("-too") for body in model.bodies)
            gate.set()
    assert (waiting, len(model.requests)) == ({"shares": 3, "high": 5, "low": 1, "filed": 1}, 30)


async def test_a_burst_of_sends_starts_a_few_at_a_time_and_another_profile_does_not_wait_for_it():
    model = Canned(saying(CHAT, "ok"))
    async with hosted(model, {}, prompt_caching={"cold_wait": 0}) as runtime:
        sessions = [await runtime.session(profile="busy") for _ in range(300)]
        quiet = await runtime.session(profile="quiet")
        async with anyio.create_task_group() as tasks:
            for session in sessions:
                tasks.start_soon(session.send, "busy")
            await anyio.sleep(0)
            await anyio.sleep(0)  # on trio, the second pass has started them all
            await quiet.send("quiet")
    order = [body["messages"][-1]["content"] for body in model.bodies]
    assert len(order) == 301 and order.index("quiet") < 250
