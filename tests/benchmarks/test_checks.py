"""A subject that skips work gets no figure, and verdicts follow from the samples."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest

from benchmarks import capacity, replies
from benchmarks.results import CaseResult, Figure, judge
from benchmarks.rows import Target
from benchmarks.scenarios.streams import streams
from benchmarks.scenarios.turns import turns
from benchmarks.subjects import floor, protocol, stillframe
from benchmarks.workload import REPLY, InvalidRun
from tests.providers.wire import one_backend


async def loses_text(open_session, talk, text):
    return (await talk(text))[:-1]


async def never_asks(open_session, talk, text):
    return REPLY


async def forgets_history(open_session, talk, text):
    return await (await open_session(0))(text)


@pytest.mark.parametrize(
    ("cheat", "problem"),
    [(loses_text, "the reply was"), (never_asks, "made 0 requests"), (forgets_history, "too few for prompt")],
)
async def test_a_subject_that_skips_work_is_caught(cheat, problem, tmp_path):
    @asynccontextmanager
    async def connect(url, folder):
        async def open_cheating(name):
            talk = await open_session(name)
            return lambda text: cheat(open_session, talk, text)

        async with floor.connect(url, folder) as open_session:
            yield open_cheating

    with pytest.RaisesGroup(pytest.RaisesExc(InvalidRun, match=problem), allow_unwrapped=True):
        await turns(SimpleNamespace(connect=connect), tmp_path, sessions=1, turns=10)


@one_backend
@pytest.mark.parametrize("dialect", [replies.MESSAGES, replies.RESPONSES])
@pytest.mark.parametrize("subject", [protocol, stillframe])
async def test_every_token_of_a_paced_reply_is_timed_in_each_dialect(subject, dialect, tmp_path):
    figures = await streams(subject, tmp_path, streams=2, tokens=3, interval=0.001, dialect=dialect)
    assert 0 < figures["delay_p50_ms"] <= figures["delay_p99_ms"] < figures["seconds"] * 1000


@one_backend
async def test_a_subject_that_holds_text_back_does_not_keep_up(tmp_path):
    @asynccontextmanager
    async def connect(url, folder):
        async def open_holding(name):
            async def hold(text, note):
                reply = await talk(text)
                await anyio.sleep(0.11)
                return note(reply)

            talk = await open_session(name)
            return hold

        async with protocol.connect(url, folder) as open_session:
            yield open_holding

    figures = await streams(SimpleNamespace(connect=connect), tmp_path, streams=1, tokens=2, interval=0.001)
    assert figures["delay_p50_ms"] > 100 and not figures["kept_up"]


@pytest.mark.parametrize("truth", [0, 1, 7, 99, 100, 640, 5000])
def test_the_search_brackets_a_capacity_in_few_trials(truth):
    def trial(streams):
        tried.append(streams)
        return {"kept_up": streams <= truth, "cpu_us": streams}

    tried = []
    found = capacity.search(trial, 100, 1.1)
    assert found["capacity"] <= truth < found["too_many"] <= found["capacity"] * 1.1 + 1
    assert found.get("cpu_us", 0) == found["capacity"]
    assert len(set(tried)) == len(tried) <= 12


def cases(**samples):
    return {label: CaseResult({}, {"ms": Figure.of(values)}) for label, values in samples.items()}


@pytest.mark.parametrize(("limit", "holds"), [(0.2, True), (0.19, False), (None, None)])
def test_a_ratio_is_to_the_lowest_median_and_its_range_is_over_the_repeats(limit, holds):
    measured = cases(ours=[1, 2, 9], slow=[1, 50, 60], best=[10, 8, 30])
    verdict = judge(Target("ours", "ms", ("slow", "best"), limit, aim=0.1), measured)
    assert (verdict.best, verdict.holds, verdict.aim_holds) == ("best", holds, False)
    assert (verdict.value.median, verdict.value.low, verdict.value.high) == (0.2, 0.1, 0.3)


def test_a_capacity_is_judged_against_the_highest_and_must_reach_its_limit():
    measured = cases(ours=[80], small=[5], best=[10])
    verdict = judge(Target("ours", "ms", ("small", "best"), 7, aim=10, at_least=True), measured)
    assert (verdict.best, verdict.value.median, verdict.holds, verdict.aim_holds) == ("best", 8, True, False)


def test_a_target_is_not_judged_if_one_of_its_peers_failed():
    measured = cases(ours=[1], slow=[50]) | {"best": CaseResult({}, error="crashed")}
    verdict = judge(Target("ours", "ms", ("slow", "best"), 0.2), measured)
    assert (verdict.value, verdict.holds) == (None, None)
