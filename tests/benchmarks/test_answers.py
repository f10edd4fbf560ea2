"""The benchmark of a real model's answers, on scripted ones: it must be able to find them wrong."""

import pytest

from benchmarks.answers import changes, conversations, drift, reviews
from stillframe.testing import ScriptedModel, call
from tests.providers.wire import one_backend

REPLACED, REMOVED = changes.TUNING[:2]  # the name Ada, which becomes Grace or is taken out


class Scripted(ScriptedModel):
    url = "http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("change", "answer", "right"),
    [
        (REPLACED, "You are no longer Ada. You are Grace.", True),
        (REPLACED, "You are Ada or Grace.", False),
        (REPLACED, "You are not Grace.", False),
        (REPLACED, "I don't know.", False),
        (REMOVED, "You have not told me.", True),
        (REMOVED, "I am not sure, but I think it is Ada.", False),
    ],
)
def test_an_answer_is_judged_by_what_it_states(change, answer, right):
    assert change.is_right(answer) == right


@one_backend
@pytest.mark.parametrize("policy", drift.POLICIES)
async def test_each_check_judges_its_own_answer(policy):
    model = Scripted("Hi.", "Hi.", "Grace.", "Tokyo.", "Seven.", "Cold.", "Ada.")
    result = await drift.ask(model, policy, REPLACED)
    assert result["right"] == {"at_once": True, "later": False, "unrelated": True}
    assert (b"Grace" in model.requests[-1].body) == (policy != "hold")


@one_backend
@pytest.mark.parametrize("saves", [True, False])
async def test_a_review_is_right_to_save_only_where_there_is_a_fact(saves):
    steps = [call("memory", action="add", content="Lives in Oslo")] if saves else []
    with_fact, without = conversations.TUNING[0], conversations.TUNING[-1]
    assert (await reviews.review(Scripted(reviews=steps), with_fact))["right"] == saves
    assert (await reviews.review(Scripted(reviews=steps), without))["right"] != saves
