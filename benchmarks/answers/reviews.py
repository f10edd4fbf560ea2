"""Whether a background review saves a conversation's lasting fact, and nothing from one that has none."""

from stillframe.testing import ScriptedModel

from ..workload import require
from .bench import running, saved_text
from .changes import mentions

REPLY_TOKENS = 64


class OnlyReviews:
    """Script a conversation's replies, so that whatever is saved was saved by the review."""

    def __init__(self, replies, conversation):
        self.url, self._replies, self.reviews = replies.url, replies, 0
        self._script = ScriptedModel(*(reply for _, reply in conversation.turns))

    def post(self, request):
        self.reviews += request.purpose == "review"
        return (self._replies if request.purpose == "review" else self._script).post(request)


async def review(replies, conversation):
    config = {"memory": {"nudge_interval": len(conversation.turns)}, "compression": {"protect_last_n": 0}}
    async with running(model := OnlyReviews(replies, conversation), REPLY_TOKENS, config) as (runtime, home):
        session = await runtime.session()
        for said, _ in conversation.turns:
            await session.send(said)
        await session.compress()  # which waits for the review
        saved = saved_text(home)
    require(model.reviews > 0, "no review was asked for")
    right = mentions(saved, conversation.fact) if conversation.fact else not saved
    return {"fact": conversation.fact, "saved": saved, "right": right}
