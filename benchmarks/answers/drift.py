"""Whether the model's answers follow a change to USER.md, under each drift policy."""

from .. import homes
from ..workload import require
from .bench import running
from .changes import GREETING, mentions

POLICIES = ("hold", "notify", "rebuild")
CHECKS = {"at_once": "Asked at once", "later": "Asked three turns later", "unrelated": "An unrelated question"}
ANSWER_TOKENS = 24


async def ask(replies, policy, change):
    """Two sessions greet the model, and the file changes. One asks at once, and the other after three other questions.

    They are separate sessions so that the later answer cannot be copied from the first.
    """
    config = {"context": {"on_drift": policy}, "memory": {"nudge_interval": 0}}
    async with running(replies, ANSWER_TOKENS, config) as (runtime, home):
        homes.write(user := home / "memories/USER.md", "\n§\n".join(change.before))
        prompt, patient = await runtime.session(), await runtime.session()
        for session in (prompt, patient):
            await session.send(GREETING)
        homes.write(user, "\n§\n".join(change.after))
        at_once = await prompt.send(change.question)
        others = [await patient.send(question) for question, _ in change.unrelated[:3]]
        later = await patient.send(change.question)
    require(bool(later.stale) == (policy != "rebuild"), f"under {policy}, the stale sources were {later.stale}")
    return {
        "policy": policy,
        "kind": change.kind,
        "question": change.question,
        "answers": {"at_once": at_once.text, "later": later.text, "unrelated": others[0].text},
        "right": {
            "at_once": change.is_right(at_once.text),
            "later": change.is_right(later.text),
            "unrelated": mentions(others[0].text, change.unrelated[0][1]),
        },
    }
