"""Background reviews: a side branch on the cached prefix that may only write memory. It never enters history."""

import anyio
import orjson

from ..messages import Compare, Sources, View
from ..peers import forced_rebuild
from ..ports.hooks import ReviewEnd
from ..ports.store import Head, Setup
from ..values.context import Prompt
from ..values.errors import StillframeError
from ..values.events import Event, MemorySaved, Notice
from ..values.settings import Settings
from ..values.transcript import AssistantMessage, UserMessage
from .calls import ToolCalls, with_unique_ids
from .ownership import Owned, Ownership

MAX_REQUESTS = 4
MAX_NEWS = 50

_INSTRUCTION = (
    "[Memory review. The user will not see this or your answer.] Look back over the conversation for {wanted} "
    "Save each one that memory lacks with the memory tool, and correct entries that turned out to be wrong. "
    'Use no other tool. If there is nothing to save, answer "Nothing to save."'
)
_WITH_PROFILE = 'lasting facts about the user (target "user") and about their work and tools (target "memory").'
_WITHOUT_PROFILE = 'lasting facts about the work and its tools (target "memory"). Leave out personal facts.'


def reviews_allowed(settings: Settings, setup: Setup) -> bool:
    memory = settings.memory  # nobody is there to approve a background write
    return memory.memory_enabled and memory.nudge_interval > 0 and not memory.write_approval and not setup.transient


class Reviewer:
    __slots__ = ("_latest", "_news", "_ownership", "_reviewed", "_running")

    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self._news: list[Event] = []
        self._reviewed = 0  # a review has started on the messages before this one
        self._latest: anyio.Event | None = None  # set when that review ends
        self._running: list[anyio.CancelScope] = []

    def take_news(self) -> list[Event]:
        """What reviews saved or failed at since the last turn began."""
        news, self._news = self._news, []
        return news

    def cancel(self) -> None:
        self._reviewed = 0
        for scope in self._running:
            scope.cancel()

    async def review(self, view: View) -> list[str]:
        """Returns what was saved. Two can overlap, so that a slow one does not cost the one before a compression."""
        saved: list[str] = []
        if view.prompt.end <= self._reviewed or len(self._running) >= 2:
            if self._latest:  # compress() wants what it saves
                await self._latest.wait()
            return saved
        self._reviewed, self._latest = view.prompt.end, (ended := anyio.Event())
        with anyio.CancelScope() as scope:
            self._running.append(scope)
            try:
                await self._review(view, saved)
            except StillframeError as error:
                self._report(Notice("review", f"the memory review failed: {error}"))
            finally:
                self._running.remove(scope)
                ended.set()
        return [] if scope.cancel_called else saved

    async def announce(self, saved: list[str]) -> None:
        ownership = self._ownership
        end = ReviewEnd(session_id=ownership.key.id, profile=ownership.profile.name, saved=saved)
        for hook in ownership.peers.hooks["after_review"]:
            settings = await ownership.profile.settings()
            self._report_notice(await hook.call(end, object, settings.agent.hook_timeout))

    async def _review(self, view: View, saved: list[str]) -> None:
        ownership, context = self._ownership, view.prompt.context
        owned = Owned(view.lease, view.setup, Head(), context)
        prompt = view.prompt
        for _ in range(MAX_REQUESTS):
            sources = await ownership.peers.assembler(ownership.profile).ask(Compare(view.setup, context.snapshot))
            settings = sources.settings
            if not reviews_allowed(settings, view.setup) or forced_rebuild(context, settings):
                break
            if not context.snapshot.has_memory:
                break
            if not prompt.extra:
                wanted = _WITH_PROFILE if settings.memory.user_profile_enabled else _WITHOUT_PROFILE
                prompt = prompt.then(UserMessage(_INSTRUCTION.format(wanted=wanted)))
            message = await self._ask(prompt, view, sources)
            if not message.tool_calls:
                break
            calls = ToolCalls(ownership, owned, sources, message.tool_calls, self._report_notice, only="memory")
            await calls.run(deps=None)
            prompt = prompt.then(message, calls.results())
            for result in calls.results().results:
                if not result.is_error and (outcome := orjson.loads(result.text))["changed"]:
                    self._report(MemorySaved(outcome["file"], outcome["change"]))
                    saved.append(f"{outcome['file']}: {outcome['change']}")

    async def _ask(self, prompt: Prompt, view: View, sources: Sources) -> AssistantMessage:
        ownership = self._ownership
        completion = await ownership.peers.ask_aside(
            "review", prompt, view, sources.settings, ownership.profile, ownership.key.id
        )
        earlier = (m for m in prompt.extra if isinstance(m, AssistantMessage))
        used = prompt.context.call_ids | {call.id for message in earlier for call in message.tool_calls}
        return with_unique_ids(completion.message, used)

    def _report_notice(self, event: object) -> None:
        if isinstance(event, Notice):
            self._report(event)

    def _report(self, event: Event) -> None:
        self._news = [*self._news[1 - MAX_NEWS :], event]
