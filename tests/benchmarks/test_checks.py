"""A subject that skips work gets no figure, and verdicts follow from the samples."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from benchmarks.results import CaseResult, Figure, judge
from benchmarks.rows import Target
from benchmarks.scenarios.turns import turns
from benchmarks.subjects import floor
from benchmarks.workload import REPLY, InvalidRun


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


def cases(**samples):
    return {label: CaseResult({}, {"ms": Figure.of(values)}) for label, values in samples.items()}


@pytest.mark.parametrize(("limit", "holds"), [(0.2, True), (0.19, False), (None, None)])
def test_a_ratio_is_to_the_lowest_median_and_its_range_is_over_the_repeats(limit, holds):
    measured = cases(ours=[1, 2, 9], slow=[1, 50, 60], best=[10, 8, 30])
    verdict = judge(Target("ours", "ms", ("slow", "best"), limit, aim=0.1), measured)
    assert (verdict.best, verdict.holds, verdict.aim_holds) == ("best", holds, False)
    assert (verdict.value.median, verdict.value.low, verdict.value.high) == (0.2, 0.1, 0.3)


def test_a_target_is_not_judged_if_one_of_its_peers_failed():
    measured = cases(ours=[1], slow=[50]) | {"best": CaseResult({}, error="crashed")}
    verdict = judge(Target("ours", "ms", ("slow", "best"), 0.2), measured)
    assert (verdict.value, verdict.holds) == (None, None)
