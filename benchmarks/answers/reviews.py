"""Whether a background review saves a conversation's lasting fact, and nothing from one that has none."""

import anyio

from stillframe import hooks
from stillframe.testing import ScriptedModel

from .bench import running, saved_text
from .changes import mentions

REPLY_TOKENS = 64


class OnlyReviews:
    """Script a conversation's replies, so that whatever is saved was saved by the review."""

    def __init__(self, replies, conversation):
        self.url, self._replies = replies.url, replies
        self._script = ScriptedModel(*(reply for _, reply in conversation.turns))

    def post(self, request):
        return (self._replies if request.purpose == "review" else self._script).post(request)


async def review(replies, conversation):
    ended = anyio.Event()

    @hooks.after_review
    async def note_the_end(_):
        ended.set()

    config = {"memory": {"nudge_interval": len(conversation.turns)}}
    async with running(OnlyReviews(replies, conversation), REPLY_TOKENS, config, hooks=[note_the_end]) as (
        runtime,
        home,
    ):
        session = await runtime.session()
        for said, _ in conversation.turns:
            await session.send(said)
        await ended.wait()
        saved = saved_text(home)
    right = mentions(saved, conversation.fact) if conversation.fact else not saved
    return {"fact": conversation.fact, "saved": saved, "right": right}
